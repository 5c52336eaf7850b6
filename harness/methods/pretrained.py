"""Loading weights, which either succeeds in full or is refused."""

from pathlib import Path

import torch
from torch import Tensor
from torchvision.models import resnet50

from harness.base.errors import InputError
from harness.runtime.tensor_files import check_layers, read_tensors

HUB_MODEL = "timm/resnet50.tv_in1k"  # torchvision's IMAGENET1K_V1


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
