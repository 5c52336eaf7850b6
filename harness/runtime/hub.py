"""Files of pretrained models, each at one revision, so that no later upload changes a result."""

from pathlib import Path

from harness.base.errors import InputError


def hub_file(model: str, revision: str, name: str, otherwise: str) -> Path:
    """It asks the network only for a file that is not in the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the hub client has no common base for its errors
        raise InputError(
            f"Cannot download {model} ({type(error).__name__}). Download it first where there is a network and the "
            f"same home folder or HF_HOME, such as a login node: `python -m harness doctor` or `plan` does. {otherwise}"
        ) from error
