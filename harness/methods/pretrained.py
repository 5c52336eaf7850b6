"""Loading weights, which either succeeds in full or is refused."""

from pathlib import Path

import torch
from torch import Tensor
from torchvision.models import resnet50

from harness.base.errors import require, some
from harness.data.sources import Sources
from harness.runtime.hub import hub_weights
from harness.runtime.tensor_files import check_layers, read_tensors
from harness.spec.run import RunSpec

HUB_MODEL = "timm/resnet50.tv_in1k"  # torchvision's IMAGENET1K_V1
HUB_REVISION = "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"
WRAPPERS = ("state_dict", "model", "net")  # the keys under which training scripts save the weights
FIRST_BLOCK = "layer1.0.conv1.weight"  # whatever comes before it, such as `module.`, comes before every name


def load_pretrained(spec: RunSpec, sources: Sources) -> dict[str, Tensor] | None:
    if not spec.weights:
        return None
    if spec.recipe.backbone:
        return _unwrapped(sources.backbone_file(spec.recipe.backbone))
    return load_resnet50(sources.weights)


def load_resnet50(file: Path | None) -> dict[str, Tensor]:
    file = file or hub_resnet50()
    weights = _unwrapped(file)
    with torch.device("meta"):
        expected = {name: value for name, value in resnet50().state_dict().items() if not name.startswith("fc.")}
    check_layers(weights, expected, f"{file} is not torchvision's ResNet-50")
    return weights


def _unwrapped(file: Path) -> dict[str, Tensor]:
    stored = read_tensors(file)
    named = next((stored[key] for key in WRAPPERS if isinstance(stored.get(key), dict)), stored)
    prefixes = [name.removesuffix(FIRST_BLOCK) for name in named if str(name).endswith(FIRST_BLOCK)]
    require(len(prefixes) < 2, f"{file} holds several ResNets, under {some(prefixes)}. Save one of them alone.")
    prefix = prefixes[0] if prefixes else ""
    return {str(name).removeprefix(prefix): value for name, value in named.items()}


def hub_resnet50() -> Path:
    advice = f"Or get model.safetensors from huggingface.co/{HUB_MODEL}, and name it with --weights."
    return hub_weights(HUB_MODEL, HUB_REVISION, advice)
