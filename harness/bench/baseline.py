"""The field's way: per-image PIL transforms in a DataLoader, an eager fp32 step, and a loop over queries."""

import math
import random
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms import functional as transforms

from harness.base.processes import cpu_count
from harness.data.augment import ERASE_ASPECT, ERASE_ATTEMPTS, IMAGENET_MEAN, IMAGENET_STD, to_gray
from harness.data.sampler import Sampler
from harness.methods.network import Network
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec

LOADER_WORKERS = 4


def draw_one(recipe: Recipe, chance: random.Random) -> list[int]:
    """Draws one image's augmentation, in the order of `augment.AUGMENTATIONS`."""
    height, width = recipe.image_height, recipe.image_width
    shift = [chance.randint(-recipe.padding, recipe.padding) for _ in range(2)]
    drawn = [*shift, chance.random() < 0.5, chance.random() < recipe.gray_probability]
    if chance.random() < recipe.erase_probability:
        for _ in range(ERASE_ATTEMPTS):
            area = chance.uniform(*recipe.erase_area) * height * width
            aspect = chance.uniform(*ERASE_ASPECT)
            h, w = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if h < height and w < width:
                return [*drawn, chance.randint(0, height - h), chance.randint(0, width - w), h, w]
    return [*drawn, 0, 0, 0, 0]


def transform_one(pixels: np.ndarray, augmentations: list[int], padding: int) -> Tensor:
    down, right, flip, gray, top, left, height, width = augmentations
    image = transforms.pad(Image.fromarray(pixels.squeeze()).convert("RGB"), padding)
    image = transforms.crop(image, padding + down, padding + right, *pixels.shape[:2])
    if flip:
        image = transforms.hflip(image)
    if gray:
        image = transforms.rgb_to_grayscale(image, 3)
    tensor = transforms.normalize(transforms.to_tensor(image), IMAGENET_MEAN, IMAGENET_STD)
    tensor[:, top : top + height, left : left + width] = torch.tensor(IMAGENET_MEAN)[:, None, None]
    return tensor


class PerImage(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, masks: np.ndarray | None, recipe: Recipe) -> None:
        self.arrays = [images] if masks is None else [images, masks]
        self.recipe = recipe
        self.chance = random.Random(0)

    def __getitem__(self, item: tuple[int, int]) -> tuple[Any, ...]:
        shot, label = item
        augmentations = draw_one(self.recipe, self.chance)
        return label, *(transform_one(array[shot], augmentations, self.recipe.padding) for array in self.arrays)


class LoadedBatch(NamedTuple):
    """Stands in for a Batch, with its images already transformed.

    A method's own augmentations run on the device, and its second draws are skipped, which flatters the baseline.
    """

    people: int
    labels: Tensor
    transformed: list[Tensor]
    draws: Tensor
    epoch: Tensor

    def images(self, *, erasing: bool = True) -> Tensor:
        return self.transformed[0]

    def gray_images(self, *, erasing: bool = True) -> Tensor:
        return to_gray(self.transformed[0])

    def erase(self, images: Tensor, fill: object = None) -> Tensor:
        return images

    def redrawn(self, augmentations: Tensor) -> LoadedBatch:
        return self

    def shapes(self) -> Tensor:
        return self.transformed[1]


def _plain_optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    learning_rate = recipe.learning_rate_at(0) * recipe.backbone_rate_factor
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            network.parameters(),
            learning_rate,
            momentum=recipe.momentum,
            weight_decay=recipe.weight_decay,
            nesterov=recipe.nesterov,
        )
    return torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=recipe.weight_decay)


def plain_step(
    spec: RunSpec, network: Network, sampler: Sampler, images: np.ndarray, masks: np.ndarray | None
) -> Callable[[], float]:
    recipe = spec.recipe
    weights = spec.method.loss_weights()
    device = next(network.parameters()).device
    network.to(memory_format=torch.contiguous_format).train()
    optimizer = _plain_optimizer(network, recipe)
    chance = np.random.default_rng(0)

    def batches() -> Iterator[list]:
        for epoch in count():
            yield from np.stack(sampler.epoch(np.random.default_rng(epoch)), axis=2).tolist()

    workers = min(LOADER_WORKERS, cpu_count())
    loaded = chain(DataLoader(PerImage(images, masks, recipe), batch_sampler=batches(), num_workers=workers))

    def step() -> float:
        labels, *transformed = (tensor.to(device) for tensor in next(loaded))
        draws = torch.from_numpy(network.draw(len(labels), chance)).to(transformed[0])
        batch: Any = LoadedBatch(recipe.people_per_batch, labels, transformed, draws, labels.new_zeros(()))
        optimizer.zero_grad()
        total = 0.0
        for one_pass in network.passes():
            loss = torch.stack([weights.get(name, 1.0) * term for name, term in one_pass(batch).items()]).sum()
            loss.backward()
            total += loss.item()
        optimizer.step()
        with torch.no_grad():
            network.after_update(batch)
        return total

    return step


def score_by_loop(
    similarity: np.ndarray,
    ignored: np.ndarray,
    query_identities: np.ndarray,
    gallery_identities: np.ndarray,
    *,
    by_identity: bool,
) -> list[float]:
    """Scores Rank-1, Rank-10, mAP and mINP in percent, a query at a time."""
    scores = []
    for order, skipped, identity in zip(np.argsort(-similarity, axis=1), ignored, query_identities, strict=True):
        ranked = gallery_identities[order[~skipped[order]]]
        places = np.flatnonzero(ranked == identity) + 1
        if len(places):
            distinct = ranked[np.sort(np.unique(ranked, return_index=True)[1])] if by_identity else ranked
            first = np.flatnonzero(distinct == identity)[0] + 1
            precision = np.arange(1, len(places) + 1) / places
            scores.append((first <= 1, first <= 10, precision.mean(), precision[-1]))
    return (100 * np.mean(scores, axis=0)).tolist()
