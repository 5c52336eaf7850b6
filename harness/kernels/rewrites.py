"""Other forms of two plain modules, which need no kernel of ours and give the same result."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from harness.methods.hiw.wavelet import WaveletConvolution, haar, inverse_haar


def summed_wavelets(wavelets: list[WaveletConvolution], maps: Tensor) -> Tensor:
    """Each is linear in its kernels, at every level, so their sum is one wavelet convolution with summed kernels."""
    biases = [wavelet.plain.bias.float() for wavelet in wavelets if wavelet.plain.bias is not None]
    plain = _depthwise(maps, [wavelet.plain.weight for wavelet in wavelets])
    return plain + _from_level(wavelets, maps, 0) + torch.stack(biases).sum(dim=0)[:, None, None].to(plain.dtype)


def _from_level(wavelets: list[WaveletConvolution], maps: Tensor, level: int) -> Tensor:
    bands = haar(maps)
    width = maps.shape[1]
    filtered = _depthwise(bands, [_band_kernel(wavelet, level) for wavelet in wavelets])
    if level + 1 < len(wavelets[0].on_bands):
        low = filtered[:, :width] + _from_level(wavelets, bands[:, :width], level + 1)
        filtered = torch.cat([low, filtered[:, width:]], dim=1)
    return inverse_haar(filtered, maps.shape[2:])


def _band_kernel(wavelet: WaveletConvolution, level: int) -> Tensor:
    return cast(nn.Conv2d, wavelet.on_bands[level]).weight * wavelet.band_scales[level, ..., None]


def _depthwise(maps: Tensor, kernels: list[Tensor]) -> Tensor:
    """Convolves with the sum of square kernels of odd sizes."""
    size = max([kernel.shape[-1] for kernel in kernels])
    summed = torch.stack([pad(kernel.float(), [(size - kernel.shape[-1]) // 2] * 4) for kernel in kernels]).sum(dim=0)
    return conv2d(maps, summed.to(maps.dtype), padding=size // 2, groups=len(summed))


def stem_on_cells(stem: nn.Conv2d, images: Tensor) -> Tensor:
    """A 7x7 convolution of stride 2 on 3 channels is a 4x4 one of stride 1 on their 2x2 cells."""
    return conv2d(_cells(pad(images, (4, 2, 4, 2))), _cells(pad(stem.weight, (1, 0, 1, 0))), stem.bias)


def _cells(maps: Tensor) -> Tensor:
    """Turns (N, 3, H, W) into (N, 16, H / 2, W / 2), of which the last four channels are zero."""
    cells = maps.permute(0, 2, 3, 1).unflatten(1, (-1, 2)).unflatten(3, (-1, 2)).transpose(2, 3).flatten(3)
    return pad(cells, (0, 4)).permute(0, 3, 1, 2)
