"""What the trainer and the evaluator need from a method's network."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.base.errors import require, some
from harness.data.augment import AUGMENTATIONS, IMAGENET_MEAN, augment, erase, grayed
from harness.spec.recipe import Recipe

Terms = dict[str, Tensor]
Draw = Callable[[int, np.random.Generator], np.ndarray]
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


class Batch(NamedTuple):
    """2 * P * K images, ordered by modality (visible first), then identity, then image."""

    pixels: Tensor  # uint8 (N, H, W, 3), not yet augmented
    masks: Tensor | None  # uint8 (N, H, W, 1)
    augmentations: Tensor  # the augmentation drawn for each image
    labels: Tensor  # (N,)
    people: int  # P
    indices: Tensor  # (N,) each image's place in the training set
    cameras: Tensor  # (N,)
    epoch: Tensor  # a scalar; a Python number would be frozen into a captured graph
    draws: Tensor  # (N, D) what `Network.draw` drew for each image

    def images(self, *, erasing: bool = True) -> Tensor:
        """The augmented and normalised images, (N, 3, H, W)."""
        return augment(self.pixels, self.augmentations, erasing=erasing)

    def gray_images(self, *, erasing: bool = True) -> Tensor:
        return augment(self.pixels, grayed(self.augmentations), erasing=erasing)

    def erase(self, images: Tensor, fill: Sequence[float] = IMAGENET_MEAN) -> Tensor:
        """Fills each image's erased box."""
        return erase(images, self.augmentations, fill)

    def redrawn(self, augmentations: Tensor) -> Batch:
        """The same images, under other draws of `draw_augmentations`."""
        return self._replace(augmentations=augmentations.long())

    def shapes(self) -> Tensor:
        """White-on-black silhouettes, with the crop, flip and erasure of their images."""
        assert self.masks is not None, "a method that uses shapes must set needs_masks"
        return augment(self.masks, self.augmentations[:, : len(AUGMENTATIONS)])


def no_draws(count: int, random: np.random.Generator) -> np.ndarray:
    return np.zeros((count, 0))


def blank_batch(recipe: Recipe, device: torch.device | str, *, masks: bool, draw: Draw = no_draws) -> Batch:
    def integers(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.int64, device=device)

    count = recipe.batch_size
    size = (recipe.image_height, recipe.image_width)
    return Batch(
        pixels=torch.zeros((count, *size, 3), dtype=torch.uint8, device=device),
        masks=torch.zeros((count, *size, 1), dtype=torch.uint8, device=device) if masks else None,
        augmentations=integers(count, len(AUGMENTATIONS) + (recipe.channel_exchange_probability > 0)),
        labels=integers(count),
        people=recipe.people_per_batch,
        indices=integers(count),
        cameras=integers(count),
        epoch=integers(),
        draws=torch.zeros(draw(count, np.random.default_rng(0)).shape, device=device),
    )


class TrainingSet(NamedTuple):
    """All N training images, in the order of `Batch.indices`."""

    labels: Tensor
    cameras: Tensor
    infrared: Tensor  # bool
    # Gives (N, D) features in fp32, of images with no augmentation. It takes `Network.embed`, or another like it.
    embed: Callable[[Callable[[Tensor, bool], Tensor]], Tensor]


Pass = Callable[[Batch], Terms]


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler of a step that is captured without being compiled."""
    return function


class Network(nn.Module):
    def loss_terms(self, batch: Batch) -> Terms:
        """Unweighted scalar losses by name. The one called "identity" is watched for a collapse."""
        raise NotImplementedError

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        """(N, D) test features of normalised images of one modality, to be compared by cosine."""
        raise NotImplementedError

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(count, D) numbers for its own augmentations, drawn on the host for the images of whole batches."""
        return no_draws(count, random)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Takes an earlier stage's weights. Layers that are new here stay as they were built."""
        shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        without_a_place = [name for name, tensor in weights.items() if shapes.get(name) != tensor.shape]
        require(
            not without_a_place,
            f"{type(self).__name__} has no place for its earlier stage's {some(without_a_place)}. Give it those "
            "layers, or override start_from to rename them or leave them out.",
        )
        self.load_state_dict(weights, strict=False)

    def before_epoch(self, epoch: int, training_set: TrainingSet) -> None:
        """Runs in evaluation mode, with no gradients. It suits prototypes and pseudo-labels, kept in buffers."""

    def after_update(self, batch: Batch) -> None:
        """Runs after each optimizer step, with no gradients. It suits an averaged teacher or a memory bank."""

    def passes(self, compile: Compiler | None = None) -> list[Pass]:
        """A step's forward passes. Each is differentiated before the next, so only one is in memory at a time.

        Override it to add a pass, or to compile in parts. `compile` is given for the compiled step.
        """
        return [compile(self.loss_terms) if compile else self.loss_terms]

    def chance_loss(self, classes: int) -> float:
        """The identity term of a model that guesses."""
        return math.log(classes)

    def further_classifiers(self) -> list[nn.Module]:
        """Returns all but the first set of classifiers, where it has several for the same features."""
        return []


class Head(nn.Module):
    """Marks necks and classifiers: they train at the full learning rate, and everything else at the backbone's."""


def in_fp32(like: Tensor) -> torch.autocast:
    """A context in which mixed precision is off."""
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


def side_by_side(function: Callable[[Any, Tensor], Tensor], calls: list[tuple[nn.Module, Tensor]]) -> list[Tensor]:
    """Independent calls, each on its own CUDA stream, so that their small kernels overlap."""
    device = calls[0][1].device
    if device.type != "cuda":
        return [function(*call) for call in calls]
    main = torch.cuda.current_stream(device)
    streams = [_stream(device, index) for index in range(len(calls))]
    outputs = []
    for stream, (module, images) in zip(streams, calls, strict=True):
        stream.wait_stream(main)
        images.record_stream(stream)
        with torch.cuda.stream(stream):
            outputs.append(function(module, images))
    for stream, output in zip(streams, outputs, strict=True):
        main.wait_stream(stream)
        output.record_stream(main)
    return outputs


@cache
def _stream(device: torch.device, index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
