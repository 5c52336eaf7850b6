"""What each function of launch.py computes, in plain torch and fp32. A card's kernels are checked against these."""

import torch
from torch import Tensor

EPS = 1e-5  # torch's default for a batch norm


def _summed(x: Tensor) -> Tensor:
    return x.sum(dim=0, dtype=torch.float32)


def _through_relu(gradient: Tensor, gate: Tensor, norm: Tensor | None) -> Tensor:
    if norm is None:
        return torch.where(gate > 0, gradient, 0)
    _, _, scale, shift = norm.double()  # the sign of the exact result, which a fused multiply-add has too
    return torch.where(gate.double() * scale + shift > 0, gradient, 0)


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
    total = a.float() @ b.float()
    if a2 is not None and b2 is not None:
        total += a2.float() @ b2.float()
    for term in (bias, residual):
        if term is not None:
            total += term
    if relu:
        total.relu_()
    if gate is not None:
        total = _through_relu(total, gate, norm)
    out = total.to(a.dtype)
    if sums is not None:
        column_sums(out, sums, gate=gate, norm=norm)
    return out


def column_sums(
    x: Tensor, sums: Tensor, *, gate: Tensor | None = None, norm: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    if gate is not None:
        x = _through_relu(x, gate, norm)
    if out is not None:
        out.copy_(x)
    sums[0] += _summed(x)
    if gate is None:
        sums[1] += _summed(x.float().square())
    elif norm is not None:
        sums[1] += _summed(x * (gate - norm[0]))
    return sums


def normalise(
    x: Tensor, x_sums: Tensor, weight: Tensor, bias: Tensor, sums: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    mean, mean_square = x_sums / len(x)
    variance = (mean_square - mean.square()).relu()
    scale = weight * (variance + EPS).rsqrt()
    shift = bias - mean * scale
    out = (x * scale + shift).relu().to(x.dtype)
    if sums is not None:
        sums[0] += _summed(out)
    return out, torch.stack([mean, variance, scale, shift])


def normalise_backward(
    gradient: Tensor, gradient_sums: Tensor, x: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance, scale, _ = norm
    inverse = (variance + EPS).rsqrt()
    d_bias = gradient_sums[0].clone()
    d_weight = gradient_sums[1] * inverse
    through_statistics = (d_bias + d_weight * (x - mean) * inverse) / len(x)
    d_x = scale * (_through_relu(gradient, x, norm) - through_statistics)
    return d_x.to(x.dtype), d_weight, d_bias


def covariance(kernel: Tensor, gram: Tensor, x_sums: Tensor, count: int) -> tuple[Tensor, Tensor]:
    means = x_sums[0] / count
    return kernel.float() @ (gram / count - means.outer(means)), means


def fold(
    kernel: Tensor, covariances: Tensor, means: Tensor, weight: Tensor, bias: Tensor, other_offset: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    variance = (kernel * covariances).sum(dim=1).relu()
    scale = weight * (variance + EPS).rsqrt()
    folded = (kernel * scale[:, None]).to(kernel.dtype)
    shift = bias - folded.float() @ means
    offset = shift if other_offset is None else shift + other_offset
    return folded, offset, torch.stack([kernel.float() @ means, variance, scale, shift])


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
    _, variance, scale, _ = norm
    inverse = (variance + EPS).rsqrt()
    d_bias = gradient_sums[0].clone()
    centred = outer - d_bias.outer(means)
    d_weight = (centred * kernel).sum(dim=1) * inverse
    d_kernel = scale[:, None] * (centred - (d_weight * inverse)[:, None] * covariances)
    sloped = -(scale * inverse * d_weight / count)[:, None] * kernel
    offset -= d_bias / count @ folded.float()
    return d_kernel.to(kernel.dtype), d_weight, d_bias, sloped.to(kernel.dtype)


def variance_backward(sloped: Tensor, kernel: Tensor, means: Tensor, offset: Tensor) -> Tensor:
    out = (sloped.float().T @ kernel.float()).to(kernel.dtype)
    offset -= means @ out.float()
    return out
