"""Builds a spec's network."""

from collections.abc import Mapping

import torch
from torch import Tensor

from harness.methods.network import Network, Setup
from harness.spec.run import RunSpec


def build_network(
    spec: RunSpec, classes: int, device: torch.device, pretrained: Mapping[str, Tensor] | None
) -> Network:
    """Initialised on the CPU from the seed, so it starts the same on every device. No generator is disturbed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        network = spec.method.build(Setup(spec.recipe, spec.dataset, classes, dict(pretrained) if pretrained else None))
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
