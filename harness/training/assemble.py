"""Builds a spec's network, and everything around it that a step needs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.data.dataset import Dataset
from harness.data.pixels import Pixels, fits
from harness.data.sampler import Sampler
from harness.methods.network import Network, Setup
from harness.spec import RunSpec
from harness.training.feed import Feed
from harness.training.step import Step, compute_dtype


class Assembly(NamedTuple):
    feed: Feed
    step: Step


def build_network(
    spec: RunSpec, classes: int, device: torch.device, pretrained: Mapping[str, Tensor] | None
) -> Network:
    """Initialised on the CPU from the seed, so it starts the same on every device."""
    torch.manual_seed(spec.seed)
    network = spec.method.build(Setup(spec.recipe, spec.dataset, classes, dict(pretrained) if pretrained else None))
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def assemble(
    spec: RunSpec,
    dataset: Dataset,
    images: np.ndarray,
    masks: np.ndarray | None,
    device: torch.device,
    *,
    pretrained: Mapping[str, Tensor] | None = None,
    dtype: torch.dtype | None = None,
) -> Assembly:
    resident = fits(device, images, masks)
    sampler = Sampler(dataset, spec.trial, spec.recipe)
    placed = None if masks is None else Pixels(masks, device, resident=resident)
    feed = Feed(sampler, Pixels(images, device, resident=resident), placed)
    network = build_network(spec, len(sampler.people), device, pretrained)
    dtype = dtype or compute_dtype(spec.precision, device)
    return Assembly(feed, Step(network, spec.recipe, spec.method.loss_weights(), feed.batch, dtype))
