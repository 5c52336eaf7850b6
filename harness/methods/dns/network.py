"""DNS: features are shifted in space and over channels, then aligned and distilled across the modalities."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, normalize, softplus

from harness.data.augment import draw_augmentations, exchange_channels, retouch
from harness.methods.blocks import Neck, TwoStreamResNet, by_inner_product, generalised_mean
from harness.methods.dns import DNS
from harness.methods.losses import distances
from harness.methods.network import Batch, Network, in_fp32
from harness.spec.method import Setup

FILL = (0.4914, 0.4822, 0.4465)  # CIFAR-10's mean
POWER = 3
CIRCLE_SCALE = 64
CIRCLE_MARGIN = 0.45  # two of its logs print 0.5, which was then an option that nothing read
AVERAGING = 0.2


class SpaceShift(nn.Module):
    """HSS: gates for rows and columns, from a map that is shifted by where its own peaks lie."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(8, width // 32)
        self.squeeze = nn.Sequential(nn.Conv2d(width, inner, 1, bias=False), nn.BatchNorm2d(inner), nn.Hardswish())
        self.rows, self.columns = (nn.Conv2d(inner, width, 1, bias=False) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        down = maps.max(dim=3).values.softmax(dim=2)
        across = maps.max(dim=2).values.softmax(dim=2)
        height, width = maps.shape[2:]
        # The shift is the outer product of these two, and each sums to 1, so its means need no product.
        means = torch.cat([maps.mean(dim=3) + down / width, maps.mean(dim=2) + across / height], dim=2)
        rows, columns = self.squeeze(means[..., None]).split([height, width], dim=2)
        return maps * self.columns(columns.mT).sigmoid() * self.rows(rows).sigmoid()


def circle_loss(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The circle loss of Sun et al. 2020, between pairs."""
    cosines = normalize(features) @ normalize(features).T
    same = labels[:, None] == labels[None, :]
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positive = CIRCLE_SCALE * (1 + margin - cosines.detach()).relu() * (1 - margin - cosines)
    negative = CIRCLE_SCALE * (cosines.detach() + margin).relu() * (cosines - margin)
    pulled = positive.masked_fill(~same | itself, -torch.inf)
    pushed = negative.masked_fill(same, -torch.inf)
    return softplus(pulled.logsumexp(dim=1) + pushed.logsumexp(dim=1)).mean()


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Maximum mean discrepancy under five Gaussian kernels, whose widths double around the mean squared distance."""
    count = len(a)
    squares = distances(normalize(torch.cat([a, b]))).square()
    usual = squares.detach().sum() / (2 * count * (2 * count - 1))
    kernel = torch.stack([(-squares / (usual * 2.0**power)).exp() for power in range(-2, 3)]).sum(dim=0)
    return kernel[:count, :count].mean() + kernel[count:, count:].mean() - 2 * kernel[:count, count:].mean()


class DNSNetwork(Network):
    def __init__(self, method: DNS, setup: Setup) -> None:
        super().__init__()
        self.recipe = setup.recipe
        self.dataset = setup.dataset
        self.backbone = TwoStreamResNet(setup, specific_stages=2)
        width = self.backbone.width
        self.shifts = nn.ModuleList([SpaceShift(width // 2), SpaceShift(width)])
        widened = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.01)
        self.channel_shift = nn.Sequential(*widened, nn.Linear(4 * width, width), nn.Dropout(0.01))  # CSS
        self.neck = Neck(width, setup.classes).requires_grad_()
        self.classifiers = nn.ModuleDict(
            {modality: nn.Linear(width, setup.classes, bias=False) for modality in ("visible", "infrared")}
        )
        self.averaged = deepcopy(self.classifiers).requires_grad_(False)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """A channel for two in three visible images, and a box for torchvision's erasing, which LLCM goes without."""
        channels = random.integers(3 if self.dataset in ("regdb", "llcm") else 4, size=count)
        erase_probability = 0.0 if self.dataset == "llcm" else 0.5
        erasing = replace(self.recipe, erase_probability=erase_probability, erase_area=(0.02, 0.33))
        boxes = draw_augmentations(erasing, count, random, as_torchvision=True)
        return np.c_[np.where(random.random(count) < 2 / 3, channels, -1), boxes]

    def augmented(self, batch: Batch) -> Tensor:
        boxes = batch.redrawn(batch.draws[:, 1:])
        half = len(batch.labels) // 2
        images = batch.erase(retouch(batch.images(erasing=False), lambda plain: boxes.erase(plain, FILL)), FILL)
        return torch.cat([exchange_channels(images[:half], batch.draws[:half, 0]), images[half:]])

    def maps(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        maps = self.backbone.primitive(images, infrared)
        for stage, shift in zip(self.backbone.stages, self.shifts, strict=True):
            maps = shift(stage(maps))
        return maps

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        maps = self.maps(self.augmented(batch))
        pooled = generalised_mean(maps, POWER)
        mean = maps.float().mean(dim=(2, 3))
        shifted = self.channel_shift(mean + mean.softmax(dim=1)).float()
        with in_fp32(pooled):
            features = self.neck(pooled)
            halves = (pooled.chunk(2), shifted.chunk(2))
            across = mmd(*halves[0]) + mmd(*halves[1])
            within = torch.stack([mmd(*pair) for pair in zip(*halves, strict=True)]).sum()
            return {
                "identity": cross_entropy(self.neck.classifier(features), batch.labels),
                "circle": circle_loss(features, batch.labels, CIRCLE_MARGIN) / len(features),
                "alignment": 0.45 * across + 0.05 * within,
                "distillation": self.distillation(features, batch.labels) + self.distillation(shifted, batch.labels),
            }

    def distillation(self, features: Tensor, labels: Tensor) -> Tensor:
        """Each modality's classifier is drawn to the other's moving average."""
        visible, infrared = features.chunk(2)
        logits = torch.cat([self.classifiers["visible"](visible), self.classifiers["infrared"](infrared)])
        targets = torch.cat([self.averaged["infrared"](visible), self.averaged["visible"](infrared)]).detach()
        apart = kl_div(targets.log_softmax(dim=1), logits.log_softmax(dim=1), reduction="batchmean", log_target=True)
        return apart + 0.5 * cross_entropy(logits, labels)

    def after_update(self, batch: Batch) -> None:
        for averaged, trained in zip(self.averaged.parameters(), self.classifiers.parameters(), strict=True):
            averaged.lerp_(trained, AVERAGING)

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        pooled = generalised_mean(self.maps(torch.cat([images, images.flip(3)]), infrared), POWER)
        return by_inner_product(normalize(self.neck(pooled)).unflatten(0, (2, -1)).mean(dim=0), 1, infrared)
