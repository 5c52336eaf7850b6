"""PMT: one transformer for both modalities, trained first on gray images and then on coloured ones."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from harness.base.errors import InputError
from harness.data.augment import retouch
from harness.methods.blocks import Neck
from harness.methods.losses import batch_hard_triplet, centres, distances
from harness.methods.network import Batch, Network, in_fp32
from harness.methods.pmt import PMT
from harness.methods.pmt.vit import ViT
from harness.spec.method import Setup

MARGIN = 0.1
BLUR_RADIUS = 10


def jittered(gray: Tensor, brightness: Tensor, contrast: Tensor, contrast_first: Tensor) -> Tensor:
    before = torch.where(contrast_first > 0, 1, brightness)
    after = torch.where(contrast_first > 0, brightness, 1)
    gray = (gray * before).clamp(0, 1)
    gray = torch.lerp(gray.mean(dim=(2, 3), keepdim=True), gray, contrast).clamp(0, 1)
    return (gray * after).clamp(0, 1)


def blurred(gray: Tensor, sigma: Tensor) -> Tensor:
    """Each image is a channel of one depthwise convolution, so that it has its own sigma."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=gray.device)
    kernels = (-((offsets / sigma) ** 2) / 2).softmax(dim=-1)
    images = gray.transpose(0, 1)
    with in_fp32(gray):
        images = conv2d(pad(images, [BLUR_RADIUS] * 4, "reflect"), kernels, groups=len(gray))
        return conv2d(images, kernels.mT, groups=len(gray)).transpose(0, 1)


def dcl(features: Tensor, labels: Tensor, identities: int) -> Tensor:
    """The distance from an identity's centre to its images, over that to others' which are nearer than the mean."""
    apart = distances(torch.cat([centres(features, identities).mean(dim=0), features]))[:identities, identities:]
    same = labels.view(2, identities, -1)[0, :, :1] == labels
    near = ~same & (apart < (apart * ~same).sum(dim=1, keepdim=True) / (~same).sum(dim=1, keepdim=True))
    return (apart * same).sum() / same.sum() / ((apart * near).sum(dim=1) / near.sum(dim=1).clamp(min=1)).mean()


def msel(features: Tensor, labels: Tensor, identities: int) -> Tensor:
    """An image should be as far from its identity's other images in the other modality as in its own."""
    places = torch.arange(len(labels), device=labels.device)
    count = len(labels) // identities // 2
    apart = distances(features) * ((labels[:, None] == labels) & (places[:, None] != places))
    is_infrared = places >= len(labels) // 2
    across = is_infrared[:, None] != is_infrared
    return ((apart * across).sum(dim=1) / count - (apart * ~across).sum(dim=1) / (count - 1)).square().mean()


class PMTNetwork(Network):
    def __init__(self, method: PMT, setup: Setup) -> None:
        super().__init__()
        if setup.recipe.images_per_person < 2:
            raise InputError(
                "PMT compares an identity's images within a modality, so images_per_person must be above 1."
            )
        self.gray_epochs = method.gray_epochs
        self.backbone = ViT(setup)
        self.neck = Neck(self.backbone.width, setup.classes)
        nn.init.ones_(self.neck.norm.weight)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draws whether an infrared image is blurred, and how far; else its brightness, contrast and their order."""
        coins = random.integers(2, size=(2, count))
        factors = random.uniform(0.7, 1.3, (count, 2))
        return np.c_[coins[0], random.uniform(0.1, 3, count), factors, coins[1]]

    def augmented(self, batch: Batch) -> Tensor:
        images = batch.images(erasing=False)
        half = len(batch.labels) // 2
        visible = torch.where(batch.epoch < self.gray_epochs, batch.gray_images(erasing=False), images)[:half]
        blurs, sigma, *jitter = batch.draws[half:, :, None, None, None].unbind(1)

        def change(plain: Tensor) -> Tensor:
            return torch.where(blurs > 0, blurred(plain[:, :1], sigma), jittered(plain[:, :1], *jitter))

        return batch.erase(torch.cat([visible, retouch(images[half:], change)]))

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        features = self.backbone(self.augmented(batch)).float()
        labels = batch.labels
        is_coloured = batch.epoch >= self.gray_epochs
        within = batch_hard_triplet(features.unflatten(0, (2, -1)), labels.chunk(2)[0], margin=MARGIN).sum()
        return {
            "identity": 2 * self.neck.identity_loss(features, labels),  # a mean for each modality
            "triplet": torch.where(is_coloured, batch_hard_triplet(features, labels, margin=MARGIN), within),
            "dcl": is_coloured * dcl(features, labels, batch.people),
            "msel": is_coloured * msel(features, labels, batch.people),
        }

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(self.backbone(images))

    def chance_loss(self, classes: int) -> float:
        return 2 * math.log(classes)
