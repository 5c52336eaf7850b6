"""Plain modules' weights, run through the kernels: in training, and with running statistics for embedding."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from harness.kernels import launch
from harness.kernels.layers import convolved, maps_of, rows_of, size_after, strided
from harness.kernels.operators import AddedProjection, Chain
from harness.kernels.reference import EPS

Pair = tuple[nn.Conv2d, nn.BatchNorm2d]


class Affine(NamedTuple):
    """A convolution with its norm's running statistics folded in."""

    kernel: Tensor
    offset: Tensor


def pairs_of(blocks: list[Bottleneck]) -> list[Pair]:
    """Lists them in the order that the operators take them."""
    pairs = []
    for block in blocks:
        pairs += [(block.conv1, block.bn1), (block.conv2, block.bn2), (block.conv3, block.bn3)]
    if (shortcut := blocks[0].downsample) is not None:
        pairs.append((shortcut[0], shortcut[1]))
    return pairs


def train_chain(blocks: list[Bottleneck], maps: Tensor) -> Tensor:
    pairs = pairs_of(blocks)
    x = rows_of(maps)
    size = list(maps.shape[2:])
    stride = blocks[0].conv2.stride[0]
    out, statistics = Chain.apply(x, size, stride, *_parameters(pairs, x.dtype))
    _remember(pairs, statistics, [len(x)] + [len(out)] * (len(pairs) - 1))
    return maps_of(out, size_after(size, stride))


def train_projection(pair: Pair, maps: Tensor, onto: Tensor) -> Tensor:
    out, statistics = AddedProjection.apply(rows_of(maps), rows_of(onto), *_parameters([pair], maps.dtype))
    _remember([pair], statistics, [len(out)])
    return maps_of(out, list(maps.shape[2:]))


def embed_chain(blocks: list[Bottleneck], maps: Tensor) -> Tensor:
    layers = _with_running_statistics(pairs_of(blocks), maps.dtype)
    x = rows_of(maps)
    size = list(maps.shape[2:])
    for number, block in enumerate(blocks):
        reduce, mix, expand = layers[3 * number : 3 * number + 3]
        stride = block.conv2.stride[0]
        hidden = launch.product(x, reduce.kernel.T, bias=reduce.offset, relu=True)
        hidden = convolved(hidden, size, mix.kernel, stride, mix.offset.to(x.dtype)).relu_()
        if block.downsample is None:
            x = launch.product(hidden, expand.kernel.T, bias=expand.offset, residual=x, relu=True)
        else:
            skipped = rows_of(strided(x, size, stride))
            skip = layers[-1]
            offset = expand.offset + skip.offset
            x = launch.product(hidden, expand.kernel.T, skipped, skip.kernel.T, bias=offset, relu=True)
        size = size_after(size, stride)
    return maps_of(x, size)


def embed_projection(pair: Pair, maps: Tensor, onto: Tensor) -> Tensor:
    (layer,) = _with_running_statistics([pair], maps.dtype)
    out = launch.product(rows_of(maps), layer.kernel.T, bias=layer.offset, residual=rows_of(onto))
    return maps_of(out, list(maps.shape[2:]))


def _as_matrix_if_1x1(kernel: Tensor) -> Tensor:
    return kernel.flatten(1).contiguous() if kernel.shape[2:] == (1, 1) else kernel


def _parameters(pairs: list[Pair], dtype: torch.dtype) -> list[Tensor]:
    parameters = []
    for convolution, norm in pairs:
        parameters += [_as_matrix_if_1x1(convolution.weight.to(dtype)), norm.weight, norm.bias]
    return parameters


@torch.no_grad()
def _remember(pairs: list[Pair], statistics: Tensor, counts: list[int]) -> None:
    """Updates the running statistics, which take the unbiased variance. `counts` are each norm's positions."""
    running = []
    kept_shares = []
    news = []
    new_shares = []
    by_norm = statistics.split([norm.num_features for _, norm in pairs], dim=1)
    for (_, norm), of_batch, count in zip(pairs, by_norm, counts, strict=True):
        if norm.track_running_stats:
            assert norm.momentum is not None and norm.running_mean is not None and norm.running_var is not None
            running += [norm.running_mean, norm.running_var]
            kept_shares += [1 - norm.momentum] * 2
            news += [of_batch[0], of_batch[1]]
            new_shares += [norm.momentum, norm.momentum * count / (count - 1)]
    if running:
        torch._foreach_mul_(running, kept_shares)
        torch._foreach_add_(running, torch._foreach_mul(news, new_shares))


def _with_running_statistics(pairs: list[Pair], dtype: torch.dtype) -> list[Affine]:
    """They are worked out on every call, so that a captured graph always uses the present weights."""
    weights, biases, means, variances = (
        [getattr(norm, name) for _, norm in pairs] for name in ("weight", "bias", "running_mean", "running_var")
    )
    scales = torch._foreach_div(weights, torch._foreach_sqrt(torch._foreach_add(variances, EPS)))
    offsets = torch._foreach_addcmul(biases, means, scales, -1)
    layers = []
    for (convolution, _), scale, offset in zip(pairs, scales, offsets, strict=True):
        kernel = torch.empty_like(convolution.weight, dtype=dtype)
        torch.mul(convolution.weight, scale[:, None, None, None], out=kernel)
        layers.append(Affine(_as_matrix_if_1x1(kernel), offset))
    return layers
