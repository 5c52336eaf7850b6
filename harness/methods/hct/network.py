"""HCT: six stripes, and a triplet loss between each identity's centres in the two modalities."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from harness.base.errors import InputError
from harness.methods.blocks import TwoStreamResNet, generalised_mean
from harness.methods.hct import HCT
from harness.methods.losses import batch_hard_triplet, centres
from harness.methods.network import Batch, Network, in_fp32
from harness.spec.method import Setup

STRIPES = 6


class HCTNetwork(Network):
    def __init__(self, method: HCT, setup: Setup) -> None:
        super().__init__()
        if setup.recipe.image_height % (16 * STRIPES):
            raise InputError(f"HCT's {STRIPES} stripes need an image_height that is a multiple of {16 * STRIPES}.")
        self.margin = method.margin
        is_regdb = setup.dataset == "regdb"
        self.power = 10 if is_regdb else 3
        self.stripe_weight = 2 if is_regdb else 1
        self.smoothing = 0.1 if is_regdb else 0.0
        self.backbone = TwoStreamResNet(setup, specific_stages=1)
        self.reductions = nn.ModuleList()
        self.classifiers = nn.ModuleList()
        width = self.backbone.width // 8
        for _ in range(STRIPES):
            reduction = nn.Conv2d(self.backbone.width, width, 1)
            classifier = nn.Linear(width, setup.classes)
            nn.init.kaiming_normal_(reduction.weight)
            nn.init.normal_(classifier.weight, std=0.001)
            nn.init.zeros_(classifier.bias)
            self.reductions.append(nn.Sequential(reduction, nn.BatchNorm2d(width), nn.ReLU()))
            self.classifiers.append(classifier)

    def stripes(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        """Returns features of shape (N, STRIPES, width)."""
        pooled = generalised_mean(self.backbone(images, infrared).unflatten(2, (STRIPES, -1)), self.power)
        reduced = [reduce(pooled[:, :, n, None, None]) for n, reduce in enumerate(self.reductions)]
        return torch.stack(reduced, dim=1).flatten(2).float()

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        stripes = self.stripes(batch.images())
        with in_fp32(stripes):
            logits = torch.cat([classify(stripes[:, n]) for n, classify in enumerate(self.classifiers)])
        middles = centres(stripes, batch.people).flatten(0, 1)
        labels = torch.arange(batch.people, device=stripes.device).repeat(2)
        of_stripes = batch_hard_triplet(middles.transpose(0, 1), labels, margin=self.margin).sum()
        return {
            "identity": STRIPES * cross_entropy(logits, batch.labels.repeat(STRIPES), label_smoothing=self.smoothing),
            "hct": batch_hard_triplet(middles.flatten(1), labels, margin=self.margin) + self.stripe_weight * of_stripes,
        }

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.stripes(images, infrared).flatten(1)

    def chance_loss(self, classes: int) -> float:
        return STRIPES * math.log(classes)
