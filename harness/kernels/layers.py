"""A convolution and its batch norm in training, forward and backward.

A *narrow* layer writes its convolution's output, and normalises that. A *folded* one puts the norm into its kernel
first, and so never writes the map before the norm.

Maps are matrices with a row for each position. Inductor would take any tensor of four dimensions for (N, C, H, W), and
copy it to change its layout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from harness.kernels import launch

Size = list[int]  # a map's height and width


class Layer(NamedTuple):
    """A convolution's kernel, and its norm's weight and bias; or their gradients."""

    kernel: Tensor  # a matrix, if it is 1x1
    weight: Tensor
    bias: Tensor


class Normalised(NamedTuple):
    """What a narrow layer keeps for its backward pass."""

    before: Tensor  # its norm
    after: Tensor  # its ReLU
    norm: Tensor


class Folded(NamedTuple):
    """What a folded layer keeps for its backward pass."""

    kernel: Tensor  # with the norm's scale in it
    covariances: Tensor  # of each output with each input
    means: Tensor  # of the inputs
    norm: Tensor


class Zeros:
    """Hands out the accumulators of some layers from one buffer, so that one launch clears them all."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.left = layers[0].weight.new_zeros(sum(4 * sum(layer.kernel.shape[:2]) for layer in layers))

    def vector(self, width: int) -> Tensor:
        taken = self.left[:width]
        self.left = self.left[width:]
        return taken

    def sums(self, width: int) -> Tensor:
        return self.vector(2 * width).view(2, width)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """Computes a.T @ b over all positions, in fp32."""
    if a.is_cuda:  # only there can a product of halves be kept in fp32
        return torch.mm(a.T, b, out_dtype=torch.float32)
    return a.T.float() @ b.float()


def normalised(before: Tensor, before_sums: Tensor, layer: Layer, after_sums: Tensor | None = None) -> Normalised:
    return Normalised(before, *launch.normalise(before, before_sums, layer.weight, layer.bias, after_sums))


def folded(x: Tensor, x_sums: Tensor, layer: Layer, other_offset: Tensor | None = None) -> tuple[Folded, Tensor]:
    """Also returns the offset, for which the layer gives x @ kernel.T + offset."""
    covariances, means = launch.covariance(layer.kernel, outer(x, x), x_sums, len(x))
    kernel, offset, norm = launch.fold(layer.kernel, covariances, means, layer.weight, layer.bias, other_offset)
    return Folded(kernel, covariances, means, norm), offset


def folded_backward(
    gradient: Tensor,
    gradient_sums: Tensor,
    x: Tensor,
    layer: Layer,
    kept: Folded,
    zeros: Zeros,
    *,
    gate: Tensor | None = None,
    norm: Tensor | None = None,
    sums: Tensor | None = None,
) -> tuple[Tensor, Layer]:
    """Returns the gradients of x and of the layer. With a `gate`, that of x goes on through the ReLU that made it."""
    offset = zeros.vector(x.shape[1])
    d_kernel, d_weight, d_bias, sloped = launch.fold_backward(
        outer(gradient, x), gradient_sums, layer.kernel, *kept, offset, len(x)
    )
    through_variance = launch.variance_backward(sloped, layer.kernel, kept.means, offset)
    d_x = launch.product(gradient, kept.kernel, x, through_variance, bias=offset, gate=gate, norm=norm, sums=sums)
    return d_x, Layer(d_kernel, d_weight, d_bias)


def rows_of(maps: Tensor) -> Tensor:
    """Turns (N, C, H, W) into (N * H * W, C). It copies nothing if the maps are channels-last."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2).contiguous()


def maps_of(rows: Tensor, size: Size) -> Tensor:
    return rows.view(-1, *size, rows.shape[1]).permute(0, 3, 1, 2)


def size_after(size: Size, stride: int) -> Size:
    return [(side + stride - 1) // stride for side in size]


def strided(x: Tensor, size: Size, stride: int) -> Tensor:
    """Gives the positions that a 1x1 convolution of this stride reads, as maps that are a view of x."""
    return maps_of(x, size)[:, :, ::stride, ::stride]


def convolved(x: Tensor, size: Size, kernel: Tensor, stride: int, bias: Tensor | None = None) -> Tensor:
    """Runs a 3x3 convolution, which stays cuDNN's."""
    return rows_of(torch.conv2d(maps_of(x, size), kernel, bias, stride, 1))


def convolved_backward(gradient: Tensor, x: Tensor, size: Size, kernel: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    d_x, d_kernel, _ = torch.ops.aten.convolution_backward(
        maps_of(gradient, size_after(size, stride)), maps_of(x, size), kernel, bias_sizes=None, stride=[stride, stride],
        padding=[1, 1], dilation=[1, 1], transposed=False, output_padding=[0, 0], groups=1,
        output_mask=[True, True, False],
    )  # fmt: skip
    return rows_of(d_x), d_kernel.contiguous(memory_format=torch.channels_last)
