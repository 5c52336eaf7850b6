"""Builds a spec's network, and everything around it that a step needs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.data.index import DatasetIndex
from harness.data.pixels import Pixels, fits
from harness.data.sampler import Sampler
from harness.methods.build import build_network
from harness.runtime.precision import compute_dtype
from harness.spec.method import earlier_stages
from harness.spec.run import RunSpec
from harness.training.feed import Feed
from harness.training.step import Step


class Assembly(NamedTuple):
    feed: Feed
    step: Step


def assemble(
    spec: RunSpec,
    dataset: DatasetIndex,
    images: np.ndarray,
    masks: np.ndarray | None,
    device: torch.device,
    *,
    pretrained: Mapping[str, Tensor] | None = None,
    earlier_weights: dict[str, Tensor] | None = None,
    dtype: torch.dtype | None = None,
    is_brief: bool = False,
) -> Assembly:
    resident = not is_brief and fits(device, images, masks)
    sampler = Sampler(dataset, spec.trial, spec.recipe)
    placed_masks = None if masks is None else Pixels(masks, device, resident=resident)
    network = build_network(spec, sampler.sizes, device, pretrained)
    if earlier_weights:
        network.start_from(earlier_weights)
    placed_images = Pixels(images, device, resident=resident)
    feed = Feed(sampler, placed_images, placed_masks, network.draw, len(earlier_stages(spec.method)))
    dtype = dtype or compute_dtype(spec.precision, device)
    return Assembly(feed, Step(network, spec.recipe, spec.method.loss_weights(), feed.batches, dtype))
