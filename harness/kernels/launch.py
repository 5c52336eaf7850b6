"""Each kernel as a function on tensors.

On fake tensors they only allocate, which gives torch.compile its shapes.
"""

from math import gcd
from typing import Any

import torch
import triton
import triton.testing
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from harness.kernels import source
from harness.kernels.reference import EPS

IS_INTERPRETED = triton.knobs.runtime.interpret  # Triton then runs kernels in NumPy, with no GPU
WIDTH_STEP = 32  # every width must be a multiple of it
# Rows, columns and warps of a product's tile. Each shape takes whichever is fastest on the card.
TILES = ((128, 128, 8), (128, 128, 4), (64, 128, 4), (128, 64, 4), (64, 64, 4), (128, 256, 8), (128, 32, 4))
PASS_ROWS = 64
PASS_PROGRAMS = 528  # four for each of an H100's cores: enough to fill memory's queues, with few atomic sums
FOLD_ELEMENTS = 4096  # of a kernel, in one program
COMPILER_OPTIONS = {"enable_fp_fusion": True}  # Triton warns unless it is told


def tiles_for(tiles: list[triton.Config], arguments: dict[str, Any], **_: object) -> list[triton.Config]:
    dividing = [tile for tile in tiles if arguments["width"] % tile.kwargs["COLUMNS"] == 0]
    return dividing[:-1] or dividing  # the last is only for widths that no other divides


def _clear_sums(arguments: dict[str, Any], reset_only: bool = False) -> None:
    """The search runs a kernel many times, and each adds to them."""
    if arguments["sums"] is not None:
        arguments["sums"].zero_()


def _time_tile(call: Any, quantiles: tuple[float, ...]) -> Any:
    return 0.0 if IS_INTERPRETED else triton.testing.do_bench(call, warmup=2, rep=10, quantiles=quantiles)


searched_product = triton.autotune(
    [triton.Config({"ROWS": rows, "COLUMNS": columns}, num_warps=warps) for rows, columns, warps in TILES],
    key=["count", "width", "inner", "inner2", "b_down", "RELU"],
    prune_configs_by={"early_config_prune": tiles_for},
    pre_hook=_clear_sums,
    do_bench=_time_tile,
    cache_results=True,
)(source.product)


def start(kernel: Any, grid: Any, *arguments: object, **options: object) -> None:
    if not is_fake(next(argument for argument in arguments if isinstance(argument, Tensor))):
        kernel[grid](*arguments, **options, **COMPILER_OPTIONS)


def _start_pass(kernel: Any, x: Tensor, *arguments: object) -> None:
    """Each program goes down some columns of x."""
    count, width = x.shape
    columns = gcd(width, 64)
    grid = width // columns, min(triton.cdiv(count, PASS_ROWS), triton.cdiv(PASS_PROGRAMS, width // columns))
    start(kernel, grid, *arguments, count, width, ROWS=PASS_ROWS, COLUMNS=columns, num_warps=8)


def _start_on_kernel_rows(kernel: Any, weights: Tensor, *arguments: object) -> None:
    """Each program has whole rows of a convolution's kernel."""
    width, inner = weights.shape
    padded = triton.next_power_of_2(inner)
    rows = gcd(width, max(1, FOLD_ELEMENTS // padded))
    start(kernel, (width // rows,), *arguments, width, INNER=inner, PADDED=padded, ROWS=rows)


def _in_fp32(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def product(
    a: Tensor,
    b: Tensor,
    a2: Tensor | None = None,
    b2: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
    gate: Tensor | None = None,
    norm: Tensor | None = None,
    sums: Tensor | None = None,
) -> Tensor:
    count = len(a)
    inner, width = b.shape
    out = a.new_empty(count, width)
    inner2 = 0 if b2 is None else len(b2)
    strides2 = (0, 0) if b2 is None else b2.stride()

    def grid(tile: dict[str, int]) -> tuple[int]:
        return (triton.cdiv(count, tile["ROWS"]) * (width // tile["COLUMNS"]),)

    factors = a, b, inner, *b.stride(), a2, b2, inner2, *strides2
    after = bias, residual, gate, norm, sums
    start(searched_product, grid, out, *factors, *after, count, width, RELU=relu, STEP=gcd(inner, inner2, 64))
    return out


def column_sums(
    x: Tensor, sums: Tensor, *, gate: Tensor | None = None, norm: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    _start_pass(source.column_sums, x, out, x, gate, norm, sums)
    return sums


def normalise(
    x: Tensor, x_sums: Tensor, weight: Tensor, bias: Tensor, sums: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(x)
    norm = _in_fp32(x, 4, len(weight))
    _start_pass(source.normalise, x, out, norm, sums, x, x_sums, weight, bias, EPS)
    return out, norm


def normalise_backward(
    gradient: Tensor, gradient_sums: Tensor, x: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    gradients = torch.empty_like(x), torch.empty_like(norm[0]), torch.empty_like(norm[0])
    _start_pass(source.normalise_backward, x, *gradients, gradient, gradient_sums, x, norm, EPS)
    return gradients


def covariance(kernel: Tensor, gram: Tensor, x_sums: Tensor, count: int) -> tuple[Tensor, Tensor]:
    width, inner = kernel.shape
    out = _in_fp32(kernel, width, inner)
    means = _in_fp32(kernel, inner)
    rows = gcd(width, 64)
    step = gcd(inner, 64)
    grid = width // rows, inner // step
    start(source.covariance, grid, out, means, kernel, gram, x_sums, count, inner, ROWS=rows, STEP=step, num_stages=2)
    return out, means


def fold(
    kernel: Tensor, covariances: Tensor, means: Tensor, weight: Tensor, bias: Tensor, other_offset: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = torch.empty_like(kernel), torch.empty_like(bias), _in_fp32(kernel, 4, len(kernel))
    _start_on_kernel_rows(source.fold, kernel, *outputs, kernel, covariances, means, weight, bias, other_offset, EPS)
    return outputs


def fold_backward(
    outer: Tensor,
    gradient_sums: Tensor,
    kernel: Tensor,
    folded: Tensor,
    covariances: Tensor,
    means: Tensor,
    norm: Tensor,
    offset: Tensor,
    count: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    outputs = torch.empty_like(kernel), torch.empty_like(norm[0]), torch.empty_like(norm[0]), torch.empty_like(kernel)
    inputs = outer, gradient_sums, kernel, folded, covariances, means, norm
    _start_on_kernel_rows(source.fold_backward, kernel, *outputs, offset, *inputs, EPS, count)
    return outputs


def variance_backward(sloped: Tensor, kernel: Tensor, means: Tensor, offset: Tensor) -> Tensor:
    width, inner = kernel.shape
    out = kernel.new_empty(inner, inner)
    tile = gcd(inner, 64)
    grid = inner // tile, inner // tile
    start(
        source.variance_backward, grid, out, offset, sloped, kernel, means, width, inner, TILE=tile, STEP=gcd(width, 64)
    )
    return out
