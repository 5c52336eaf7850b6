"""Builds a spec's network."""

from collections.abc import Mapping

import torch
from torch import Tensor

from harness.base.errors import InputError
from harness.methods.network import Network
from harness.spec.dataset import Sizes, whole_dataset
from harness.spec.method import Method, Setup
from harness.spec.run import RunSpec


def network_for(method: Method, setup: Setup) -> Network:
    network = method.build(setup)
    if not isinstance(network, Network):
        raise InputError(f"{type(method).__name__}.build must return a harness.Network, not {type(network).__name__}.")
    return network


def build_network(
    spec: RunSpec, sizes: Sizes, device: torch.device, pretrained: Mapping[str, Tensor] | None
) -> Network:
    """Initialises it on the CPU from the seed, so it starts the same on every device. No generator is disturbed."""
    dataset = whole_dataset(spec.dataset)
    setup = Setup(spec.recipe, dataset, sizes.classes, dict(pretrained) if pretrained else None, *sizes[1:])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        network = network_for(spec.method, setup)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
