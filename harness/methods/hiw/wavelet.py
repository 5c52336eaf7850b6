"""Wavelet convolution (Finder et al., ECCV 2024) and the wtDFM module built on it, Eq. 6."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


def _butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """The orthonormal 2x2 Haar transform, which is its own inverse."""
    top = (a + b) / 2
    top_step = (a - b) / 2
    bottom = (c + d) / 2
    bottom_step = (c - d) / 2
    return [top + bottom, top - bottom, top_step + bottom_step, top_step - bottom_step]


def haar(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N, 4C, H/2, W/2): the low band, then three of detail. Odd sizes are padded with zeros."""
    even = pad(maps.permute(0, 2, 3, 1), (0, 0, 0, maps.shape[3] % 2, 0, maps.shape[2] % 2))  # stays channels-last
    corners = [corner for row in even.unflatten(1, (-1, 2)).unbind(2) for corner in row.unflatten(2, (-1, 2)).unbind(3)]
    return torch.cat(_butterfly(*corners), dim=3).permute(0, 3, 1, 2)


def inverse_haar(bands: Tensor, size: tuple[int, ...]) -> Tensor:
    a, b, c, d = _butterfly(*bands.permute(0, 2, 3, 1).chunk(4, dim=3))
    rows = [torch.stack(pair, dim=3).flatten(2, 3) for pair in ((a, b), (c, d))]
    return torch.stack(rows, dim=2).flatten(1, 2)[:, : size[0], : size[1]].permute(0, 3, 1, 2)


class WaveletConvolution(nn.Module):
    def __init__(self, width: int, kernel: int, levels: int) -> None:
        super().__init__()
        bands = 4 * width
        self.plain = nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)
        self.on_bands = nn.ModuleList(
            nn.Conv2d(bands, bands, kernel, padding=kernel // 2, groups=bands, bias=False) for _ in range(levels)
        )
        self.band_scales = nn.Parameter(torch.full((levels, bands, 1, 1), 0.1))

    def forward(self, maps: Tensor) -> Tensor:
        return self.plain(maps) + self._from_level(maps, 0)

    def _from_level(self, maps: Tensor, level: int) -> Tensor:
        bands = haar(maps)
        width = maps.shape[1]
        filtered = self.on_bands[level](bands)
        filtered = filtered * self.band_scales[level].to(filtered.dtype)
        if level + 1 < len(self.on_bands):
            low = filtered[:, :width] + self._from_level(bands[:, :width], level + 1)
            filtered = torch.cat([low, filtered[:, width:]], dim=1)
        return inverse_haar(filtered, maps.shape[2:])


class WaveletBranch(nn.Module):
    """One of wtDFM's two branches, Eq. 6."""

    def __init__(self, width: int, kernels: tuple[int, int], levels: int) -> None:
        super().__init__()
        self.wavelets = nn.ModuleList(WaveletConvolution(width, kernel, levels) for kernel in kernels)
        self.project = nn.Conv2d(width, width, 1)
        nn.init.kaiming_normal_(self.project.weight)

    def filtered(self, maps: Tensor) -> Tensor:
        return self.wavelets[0](maps) + self.wavelets[1](maps)

    def forward(self, maps: Tensor) -> Tensor:
        return self.project((self.filtered(maps) + maps).relu())


class WtDFM(nn.Module):
    """Its input and two generated views, stacked along the batch."""

    def __init__(self, width: int, kernels: tuple[int, int], levels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(WaveletBranch(width, kernels, levels) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps, *(branch(maps) for branch in self.branches)])
