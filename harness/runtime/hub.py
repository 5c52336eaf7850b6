"""Files of pretrained models, each at one revision, so that no later upload changes a result."""

import shlex
from pathlib import Path

lazy import huggingface_hub

from harness.base.errors import InputError

WEIGHTS_FILE = "model.safetensors"


def hub_weights(model: str, revision: str, otherwise: str, beside: tuple[str, ...] = ()) -> Path:
    """Returns the model's model.safetensors, with other files `beside` it.

    It asks the network only for what is not in the cache.
    """

    def fetch(name: str) -> Path:
        cached = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))

    try:
        for name in beside:
            fetch(name)
        return fetch(WEIGHTS_FILE)
    except Exception as error:  # the hub client has no common base for its errors
        command = shlex.join(["hf", "download", model, *beside, WEIGHTS_FILE, "--revision", revision])
        raise InputError(
            f"Cannot download {model} ({type(error).__name__}). Download it first where there is a network and the "
            f"same home folder or HF_HOME, such as a login node: `{command}`. {otherwise}"
        ) from error
