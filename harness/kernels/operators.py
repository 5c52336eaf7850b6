"""A chain of bottlenecks, and a projection added to a map, as operators that torch.compile does not look into.

A chain is consecutive blocks, of which only the first may have a stride or a convolution in its shortcut. Operators
take flat lists: `parameters` has the three of each `Layer`, for each block's three layers and then for that shortcut.
Each forward operator returns its output, the batch's statistics, and what else its backward one needs.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.kernels import launch
from harness.kernels.layers import (
    Folded,
    Layer,
    Normalised,
    Size,
    Zeros,
    convolved,
    convolved_backward,
    folded,
    folded_backward,
    maps_of,
    normalised,
    outer,
    rows_of,
    size_after,
    strided,
)
from harness.methods.network import in_fp32


class Block(NamedTuple):
    reduce: Layer  # 1x1, narrow
    mix: Layer  # 3x3, narrow
    expand: Layer  # 1x1, folded


class Kept(NamedTuple):
    """What a block keeps for its backward pass, besides its input."""

    reduce: Normalised
    mix: Normalised
    expand: Folded


def _operator(function: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """torch.compile gets its shapes by running the same code on fake tensors."""

    @wraps(function)
    def without_autocast(first: Tensor, *others: Any) -> list[Tensor]:
        with in_fp32(first):
            return function(first, *others)

    operator = torch.library.custom_op(f"harness::{function.__name__}", without_autocast, mutates_args=())
    operator.register_fake(without_autocast)
    return operator


def _take[T: (Layer, Normalised, Folded)](kind: type[T], tensors: Iterator[Tensor]) -> T:
    return kind(*islice(tensors, len(kind._fields)))


def _chain_of(parameters: list[Tensor]) -> tuple[list[Block], Layer | None, Zeros]:
    """Returns its blocks, its shortcut, and accumulators enough for one pass."""
    flat = iter(parameters)
    layers = [_take(Layer, flat) for _ in parameters[::3]]
    blocks = [Block(*layers[start : start + 3]) for start in range(0, len(layers) - 2, 3)]
    shortcut = layers[-1] if len(layers) % 3 else None
    return blocks, shortcut, Zeros(layers)


def _flat(layers: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in layer]


def _statistics(layers: Sequence[Normalised | Folded]) -> Tensor:
    """Joins the means and the variances of all their channels, as (2, channels)."""
    return torch.cat([layer.norm[:2] for layer in layers], dim=1)


@_operator
def chain_forward(x: Tensor, parameters: list[Tensor], size: Size, stride: int) -> list[Tensor]:
    blocks, shortcut, zeros = _chain_of(parameters)
    kept: list[Normalised | Folded] = []
    kept_of_shortcut = []
    outputs = []
    for number, block in enumerate(blocks):
        reduced_sums, mixed_sums, hidden_sums = (zeros.sums(len(block.mix.weight)) for _ in range(3))
        reduced = launch.product(x, block.reduce.kernel.T, sums=reduced_sums)
        reduce = normalised(reduced, reduced_sums, block.reduce)
        mixed = convolved(reduce.after, size, block.mix.kernel, stride)
        mix = normalised(mixed, launch.column_sums(mixed, mixed_sums), block.mix, hidden_sums)
        expand, offset = folded(mix.after, hidden_sums, block.expand)
        if number == 0 and shortcut:
            skipped = rows_of(strided(x, size, stride))
            skip, offset = folded(skipped, launch.column_sums(skipped, zeros.sums(x.shape[1])), shortcut, offset)
            x = launch.product(mix.after, expand.kernel.T, skipped, skip.kernel.T, bias=offset, relu=True)
            kept_of_shortcut.append(skip)
        else:
            x = launch.product(mix.after, expand.kernel.T, bias=offset, residual=x, relu=True)
        kept += [reduce, mix, expand]
        outputs.append(x)
        size = size_after(size, stride)
        stride = 1
    kept += kept_of_shortcut
    return [outputs[-1], _statistics(kept), *outputs[:-1], *_flat(kept)]


@_operator
def chain_backward(
    gradient: Tensor, x: Tensor, parameters: list[Tensor], size: Size, stride: int, out: Tensor, saved: list[Tensor]
) -> list[Tensor]:
    """Returns the gradient of x, then of each parameter."""
    blocks, shortcut, zeros = _chain_of(parameters)
    flat = iter(saved)
    inputs = [x, *islice(flat, len(blocks) - 1)]
    kept = [Kept(_take(Normalised, flat), _take(Normalised, flat), _take(Folded, flat)) for _ in blocks]

    # `d_sum` is the gradient of a block's branch plus its shortcut, which is what its last ReLU takes.
    d_sum = torch.empty_like(out)
    sums = launch.column_sums(gradient, zeros.sums(out.shape[1]), gate=out, out=d_sum)
    gradients: list[Layer] = []
    for number in reversed(range(len(blocks))):
        block = blocks[number]
        geometry = (size, stride) if number == 0 else (size_after(size, stride), 1)
        d_reduced, of_block = _branch_backward(d_sum, sums, inputs[number], block, kept[number], *geometry, zeros)
        gradients[:0] = of_block
        if number > 0:  # the block before ends in a ReLU, so this product also goes back through that
            sums = zeros.sums(out.shape[1])
            d_sum = launch.product(d_reduced, block.reduce.kernel, residual=d_sum, gate=inputs[number], sums=sums)

    d_skipped = d_sum
    if shortcut:
        skipped = rows_of(strided(x, size, stride))
        d_skipped, of_shortcut = folded_backward(d_sum, sums, skipped, shortcut, _take(Folded, flat), zeros)
        gradients.append(of_shortcut)
    if stride == 1:
        d_x = launch.product(d_reduced, blocks[0].reduce.kernel, residual=d_skipped)
    else:
        d_x = launch.product(d_reduced, blocks[0].reduce.kernel)
        strided(d_x, size, stride).add_(maps_of(d_skipped, size_after(size, stride)))
    return [d_x, *_flat(gradients)]


def _branch_backward(
    gradient: Tensor, gradient_sums: Tensor, x: Tensor, block: Block, kept: Kept, size: Size, stride: int, zeros: Zeros
) -> tuple[Tensor, Block]:
    """Returns the gradients of its first convolution's output, and of its layers."""
    reduce, mix, expand = kept
    reduced_sums, mixed_sums = (zeros.sums(len(block.mix.weight)) for _ in range(2))
    d_hidden, of_expand = folded_backward(
        gradient, gradient_sums, mix.after, block.expand, expand, zeros, gate=mix.before, norm=mix.norm, sums=mixed_sums
    )
    d_mixed, *of_mix_norm = launch.normalise_backward(d_hidden, mixed_sums, mix.before, mix.norm)
    d_hidden, d_mix_kernel = convolved_backward(d_mixed, reduce.after, size, block.mix.kernel, stride)
    launch.column_sums(d_hidden, reduced_sums, gate=reduce.before, norm=reduce.norm)
    d_reduced, *of_reduce_norm = launch.normalise_backward(d_hidden, reduced_sums, reduce.before, reduce.norm)
    d_reduce_kernel = outer(d_reduced, x).to(x.dtype)
    return d_reduced, Block(Layer(d_reduce_kernel, *of_reduce_norm), Layer(d_mix_kernel, *of_mix_norm), of_expand)


@_operator
def projection_forward(x: Tensor, onto: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """Computes onto + batch_norm(x @ kernel.T)."""
    layer = Layer(*parameters)
    kept, offset = folded(x, launch.column_sums(x, Zeros([layer]).sums(x.shape[1])), layer)
    return [launch.product(x, kept.kernel.T, bias=offset, residual=onto), _statistics([kept]), *kept]


@_operator
def projection_backward(gradient: Tensor, x: Tensor, parameters: list[Tensor], saved: list[Tensor]) -> list[Tensor]:
    layer = Layer(*parameters)
    zeros = Zeros([layer])
    sums = launch.column_sums(gradient, zeros.sums(gradient.shape[1]))
    d_x, of_layer = folded_backward(gradient, sums, x, layer, Folded(*saved), zeros)
    return [d_x, *of_layer]


class Chain(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, size: Size, stride: int, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        out, statistics, *saved = chain_forward(x, list(parameters), size, stride)
        context.size = size
        context.stride = stride
        context.count = len(parameters)
        context.save_for_backward(x, out, *parameters, *saved)
        context.mark_non_differentiable(statistics)
        return out, statistics

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, out, *rest = context.saved_tensors
        parameters = rest[: context.count]
        saved = rest[context.count :]
        d_x, *gradients = chain_backward(gradient.contiguous(), x, parameters, context.size, context.stride, out, saved)
        return d_x, None, None, *gradients


class AddedProjection(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, onto: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        out, statistics, *saved = projection_forward(x, onto, list(parameters))
        context.save_for_backward(x, *parameters, *saved)
        context.mark_non_differentiable(statistics)
        return out, statistics

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        x, *rest = context.saved_tensors
        d_x, *gradients = projection_backward(gradient.contiguous(), x, rest[:3], rest[3:])
        return d_x, gradient, *gradients
