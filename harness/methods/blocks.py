"""Blocks that the methods share: ResNet-50 in parts, and the batch-norm neck."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from harness.base.errors import require
from harness.methods.network import Head, in_fp32
from harness.runtime.tensor_files import check_layers
from harness.spec.dataset import MODALITIES
from harness.spec.method import Setup

STAGE_STRIDES = (1, 2, 2, 1)  # re-identification keeps stage 4 at full resolution


def widths(setup: Setup) -> list[int]:
    """The channels after the stem, and after each of the four stages."""
    width = setup.recipe.backbone_width
    return [width, *(width * Bottleneck.expansion * 2**stage for stage in range(4))]


def stem(setup: Setup) -> nn.Sequential:
    width = widths(setup)[0]
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(width),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    return _initialised(nn.Sequential(layers), setup, prefix="")


def stages(setup: Setup, count: int = 4) -> nn.Sequential:
    built = nn.Sequential()
    for index, stride in enumerate(STAGE_STRIDES[:count]):
        before, after = widths(setup)[index : index + 2]
        inner = after // Bottleneck.expansion
        shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        rest = (Bottleneck(after, inner) for _ in range(setup.recipe.backbone_blocks[index] - 1))
        stage = nn.Sequential(Bottleneck(before, inner, stride, shortcut), *rest)
        built.append(_initialised(stage, setup, prefix=f"layer{index + 1}."))
    return built


def _initialised(part: nn.Sequential, setup: Setup, prefix: str) -> nn.Sequential:
    if setup.pretrained is None:
        for layer in part.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    else:
        pretrained = {
            name.removeprefix(prefix): value for name, value in setup.pretrained.items() if name.startswith(prefix)
        }
        wanted = {name: value for name, value in part.state_dict().items() if not name.endswith("num_batches_tracked")}
        problem = (
            f"The backbone is no bottleneck ResNet of backbone_width and backbone_blocks, at {prefix or 'its stem.'}"
        )
        check_layers(pretrained, wanted, problem.rstrip("."))
        if prefix:
            require(f"{len(part)}.conv1.weight" not in pretrained, f"{problem} It has more blocks.")
        part.load_state_dict({name: pretrained[name] for name in wanted})
    return part


class ResNet(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.stem = stem(setup)
        self.stages = stages(setup)

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(self.stem(images))


class TwoStreamResNet(nn.Module):
    """A stem for each modality, which takes in its own copy of the first `specific_stages`, then shared stages."""

    def __init__(self, setup: Setup, stage_count: int = 4, specific_stages: int = 0) -> None:
        super().__init__()
        self.stems = nn.ModuleDict({modality: stem(setup) for modality in MODALITIES})
        self.stages = stages(setup, stage_count)[specific_stages:]
        for modality_stem in self.stems.values():
            for number, stage in enumerate(stages(setup, specific_stages), start=1):
                modality_stem.add_module(f"layer{number}", stage)
        self.width = widths(setup)[stage_count]

    def primitive(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        """The stems' output. With `infrared` None, the images are a training batch: half visible, half infrared."""
        if infrared is not None:
            return self.stems["infrared" if infrared else "visible"](images)
        return torch.cat([self.stems[m](half) for m, half in zip(MODALITIES, images.chunk(2), strict=True)])

    def forward(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        """Returns maps of shape (N, width, H / 16, W / 16)."""
        return self.stages(self.primitive(images, infrared))


class Neck(Head):
    """Batch norm with no shift (Luo et al. 2019), and the identity classifier that follows it."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)
        self.norm.bias.requires_grad_(False)
        self.classifier = nn.Linear(width, classes, bias=False)
        nn.init.normal_(self.norm.weight, 1.0, 0.01)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.norm(pooled.float())

    def identity_loss(self, pooled: Tensor, labels: Tensor) -> Tensor:
        with in_fp32(pooled):
            return nn.functional.cross_entropy(self.classifier(self(pooled)), labels)


def generalised_mean(maps: Tensor, power: float) -> Tensor:
    """Pools over the last two dimensions, in fp32."""
    return (maps.float().pow(power).mean(dim=(-2, -1)) + 1e-12).pow(1 / power)


def by_inner_product(features: Tensor, longest_square: float, infrared: bool) -> Tensor:
    """Extends features whose lengths vary, for a method that ranks by their inner products.

    A last coordinate, a different one for each modality, makes all lengths equal and changes no inner product across
    modalities, so cosines rank exactly as those do.
    """
    slack = (longest_square - features.square().sum(dim=1, keepdim=True)).clamp(min=0).sqrt()
    return torch.cat([features, nn.functional.pad(slack, (1, 0) if infrared else (0, 1))], dim=1)


def silent_projection(before: int, after: int, convolution: type[nn.Conv2d] = nn.Conv2d) -> nn.Sequential:
    """A 1x1 convolution and a batch norm that starts at zero, so that a new model equals the pretrained one."""
    norm = nn.BatchNorm2d(after)
    nn.init.zeros_(norm.weight)
    return nn.Sequential(convolution(before, after, 1), norm)


def linear_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention over positions, divided by their count instead of a softmax. All are (N, channels, positions).

    With no softmax the products can be regrouped, and the positions-by-positions matrix is never formed.
    """
    with in_fp32(queries):  # these sums can pass fp16's range
        return values.float() @ keys.float().mT / keys.shape[-1] @ queries.float()


def batch_norms(network: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]


@contextmanager
def running_statistics_frozen(network: nn.Module) -> Iterator[None]:
    """Batch norm still uses each batch's own statistics, but does not remember them."""
    norms = batch_norms(network)
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True
