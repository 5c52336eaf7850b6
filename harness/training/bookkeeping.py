"""Work that a plain step does a layer at a time, done here in a few calls or not at all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from harness.kernels import Swap
from harness.methods.blocks import batch_norms

# A module's table of parameters or buffers, a name in it, and what to put there.
StandIn = tuple[dict[str, Any], str, Tensor | None]


@contextmanager
def standing_in(stand_ins: Sequence[StandIn]) -> Iterator[None]:
    """They stand in only for the block, so that stored weights and evaluation see the network as it was built."""
    originals = [table[name] for table, name, _ in stand_ins]
    for table, name, stand_in in stand_ins:
        table[name] = stand_in
    try:
        yield
    finally:
        for (table, name, _), original in zip(stand_ins, originals, strict=True):
            table[name] = original


@contextmanager
def swapped(swaps: Sequence[Swap]) -> Iterator[None]:
    """Gives modules other classes for the block. torch.compile tells classes apart, so each way keeps its own code."""
    plain = [type(module) for module, _ in swaps]
    for module, kind in swaps:
        module.__class__ = kind
    try:
        yield
    finally:
        for (module, _), kind in zip(swaps, plain, strict=True):
            module.__class__ = kind


def without_batch_counters(network: nn.Module) -> list[StandIn]:
    """A batch norm with a momentum never reads its counter, and each increment is a kernel."""
    counting = [norm for norm in batch_norms(network) if norm.momentum is not None]
    return [(norm._buffers, "num_batches_tracked", None) for norm in counting]


def _trained_convolution_weights(network: nn.Module) -> list[tuple[dict[str, Any], str, Tensor]]:
    """Gives each after its module's table of parameters, and its name in that."""
    places: list[tuple[dict[str, Any], str, Tensor]] = []
    for layer in network.modules():
        if type(layer) is nn.Conv2d:
            for name, weight in layer.named_parameters(recurse=False):
                if weight.requires_grad:
                    places.append((layer._parameters, name, weight))
    return places


class HalfWeights:
    """The convolutions' weights in half precision: the values that autocast would make, all cast in one call."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        places = [] if dtype == torch.float32 else _trained_convolution_weights(network)
        self.copies: dict[Tensor, Tensor] = {weight: nn.Parameter(weight.detach().to(dtype)) for *_, weight in places}
        self.stand_ins: list[StandIn] = [(table, name, self.copies[weight]) for table, name, weight in places]

    @torch.no_grad()
    def refresh(self) -> None:
        if self.copies:
            torch._foreach_copy_(list(self.copies.values()), list(self.copies))

    def take_gradients(self) -> dict[Tensor, Tensor]:
        """Returns them in fp32, by the weight that each copy stands for."""
        half = take_gradients(list(self.copies.values()))
        full = {weight: torch.empty_like(weight) for weight, copy in self.copies.items() if copy in half}
        if full:
            torch._foreach_copy_(list(full.values()), list(half.values()))
        return full


def take_gradients(parameters: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Leaves none behind, or the next backward pass would add to each with a kernel of its own."""
    gradients = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
    for parameter in gradients:
        parameter.grad = None
    return gradients


def add_gradients(sums: dict[Tensor, Tensor], gradients: dict[Tensor, Tensor]) -> None:
    if again := [parameter for parameter in gradients if parameter in sums]:
        torch._foreach_add_([sums[parameter] for parameter in again], [gradients[parameter] for parameter in again])
    sums |= {parameter: gradient for parameter, gradient in gradients.items() if parameter not in sums}
