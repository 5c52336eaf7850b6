"""CAJ: AGW's network, with a channel-exchanged copy of each visible image, and a squared triplet loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from harness.data.augment import draw_augmentations, exchange_channels
from harness.methods.agw import AGW
from harness.methods.blocks import Neck, TwoStreamResNet, generalised_mean
from harness.methods.caj import CAJ
from harness.methods.losses import weighted_triplet_gaps
from harness.methods.network import Batch, Network
from harness.spec.method import Setup

FILL = (0.4914, 0.4822, 0.4465)  # CIFAR-10's mean, written after normalising
POWER = 3
LARGEST_SQUARE = 88


class CAJNetwork(Network):
    backbone: TwoStreamResNet
    neck: Neck

    def __init__(self, method: CAJ, setup: Setup) -> None:
        super().__init__()
        self.recipe = setup.recipe
        for name, part in AGW().build(setup).named_children():
            self.add_module(name, part)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """A channel for a visible image's copy, one for an infrared image, and the copy's own crop, flip and box."""
        of_infrared = random.choice([0, 1, 2, 3, -1], count, p=[1 / 4, 1 / 4, 1 / 4, 1 / 8, 1 / 8])
        return np.c_[random.integers(3, size=count), of_infrared, draw_augmentations(self.recipe, count, random)]

    def augmented(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The visible images followed by their copies, and the infrared ones."""
        again = batch.redrawn(batch.draws[:, 2:])
        half = len(batch.labels) // 2
        first, second = (view.erase(view.images(erasing=False), FILL) for view in (batch, again))
        copies = exchange_channels(second[:half], batch.draws[:half, 0])
        return torch.cat([first[:half], copies]), exchange_channels(first[half:], batch.draws[half:, 1])

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        visible, infrared = self.augmented(batch)
        primitive = torch.cat([self.backbone.primitive(visible, False), self.backbone.primitive(infrared, True)])
        pooled = generalised_mean(self.backbone.stages(primitive), POWER)
        labels = batch.labels[: len(infrared)].repeat(3)
        gaps = weighted_triplet_gaps(pooled, labels)
        return {
            "identity": self.neck.identity_loss(pooled, labels),
            "triplet": softplus(gaps.sign() * gaps.square().clamp(max=LARGEST_SQUARE)).mean(),
        }

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        pooled = generalised_mean(self.backbone(torch.cat([images, images.flip(3)]), infrared), POWER)
        return normalize(self.neck(pooled)).unflatten(0, (2, -1)).sum(dim=0)
