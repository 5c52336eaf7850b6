"""Loading weights, which either succeeds in full or is refused."""

import pickle
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import resnet50

from harness.errors import InputError, some

HUB_MODEL = "timm/resnet50.tv_in1k"  # torchvision's IMAGENET1K_V1


@cache
def load_resnet50(file: Path | None) -> dict[str, Tensor]:
    file = file or _from_hub()
    weights = read_tensors(file)
    with torch.device("meta"):
        expected = {name: value for name, value in resnet50().state_dict().items() if not name.startswith("fc.")}
    check_layers(weights, expected, f"{file} is not torchvision's ResNet-50")
    return weights


def _from_hub() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(HUB_MODEL, "model.safetensors")
        return Path(cached if isinstance(cached, str) else hf_hub_download(HUB_MODEL, "model.safetensors"))
    except Exception as error:  # the hub client has no common base for its errors
        raise InputError(
            f"Cannot download the pretrained ResNet-50 ({type(error).__name__}). Get model.safetensors from "
            f"huggingface.co/{HUB_MODEL} on another machine, and name it with --weights."
        ) from error


def read_tensors(file: Path) -> dict:
    """Runs no code from the file."""
    try:
        stored = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(
            f"Cannot read weights from {file}: it is missing, cut off, or holds more than tensors "
            f"({type(error).__name__}). Check the path, or get the file again."
        ) from error
    if not isinstance(stored, dict):
        raise InputError(f"{file} holds no named weights.")
    return stored


def check_layers(found: Mapping[str, Tensor], expected: Mapping[str, Tensor], problem: str) -> None:
    wrong = [
        name
        for name, value in expected.items()
        if not name.endswith("num_batches_tracked") and getattr(found.get(name), "shape", None) != value.shape
    ]
    if wrong:
        raise InputError(f"{problem}. These layers are missing or have another shape: {some(wrong)}.")
