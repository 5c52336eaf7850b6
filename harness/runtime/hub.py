"""Files of pretrained models, each at one revision, so that no later upload changes a result."""

import shlex
from pathlib import Path

from harness.base.errors import InputError


def hub_weights(model: str, revision: str, otherwise: str, beside: tuple[str, ...] = ()) -> Path:
    """Its model.safetensors, with other files `beside` it. It asks the network only for what is not in the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(name: str) -> Path:
        cached = try_to_load_from_cache(model, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, name, revision=revision))

    names = (*beside, "model.safetensors")
    try:
        return [fetch(name) for name in names][-1]
    except Exception as error:  # the hub client has no common base for its errors
        command = shlex.join(["hf", "download", model, *names, "--revision", revision])
        raise InputError(
            f"Cannot download {model} ({type(error).__name__}). Download it first where there is a network and the "
            f"same home folder or HF_HOME, such as a login node: `{command}`. {otherwise}"
        ) from error
