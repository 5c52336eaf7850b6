"""DEEN's own blocks: multistage feature aggregation and diverse embedding expansion."""

import torch
from torch import Tensor, nn

from harness.methods.blocks import STAGE_STRIDES, by_inner_product, linear_attention, silent_projection, widths
from harness.methods.deen import DEEN
from harness.methods.deen.skeleton import Skeleton
from harness.methods.network import in_fp32
from harness.spec.method import Setup


class ChannelAggregation(nn.Module):
    def __init__(self, low: int, high: int, stride: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(high, low, 1)
        # The released code strides the values after mixing channels. Striding first gives the same for less.
        self.key = nn.Conv2d(low, low, 1, stride)
        self.value = nn.Conv2d(low, low, 1, stride)
        self.project = silent_projection(low, high)

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        queries = self.query(high).flatten(2)
        keys = self.key(low).flatten(2)
        values = self.value(low)
        with in_fp32(high):  # a sum over thousands of positions can pass fp16's range
            mixed = queries.float() @ keys.float().mT / keys.shape[1] @ values.float().flatten(2)
        return high + self.project(mixed.view(values.shape))


class PositionAggregation(nn.Module):
    def __init__(self, low: int, high: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(high, low // 2, 1)
        self.key = nn.Conv2d(low, low // 2, 1)
        self.value = nn.Conv2d(low, low // 2, 1)
        self.project = silent_projection(low // 2, high)

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        # As released, each half-width map is reshaped to full width: its top and bottom halves become channels.
        folded = (len(low), low.shape[1], -1)
        queries = self.query(high)
        mixed = linear_attention(
            queries.reshape(folded), self.key(low).reshape(folded), self.value(low).reshape(folded)
        )
        return high + self.project(mixed.reshape(queries.shape))


class Aggregation(nn.Module):
    def __init__(self, setup: Setup, stage: int) -> None:
        super().__init__()
        low, high = widths(setup)[stage : stage + 2]
        self.channels = ChannelAggregation(low, high, STAGE_STRIDES[stage])
        self.positions = PositionAggregation(low, high)

    def forward(self, high: Tensor, low: Tensor, primitive: Tensor) -> Tensor:
        return self.positions(self.channels(high, low), low)


class DilatedBranch(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        dilated = [nn.Conv2d(width, width // 4, 3, padding=step, dilation=step, bias=False) for step in (1, 2, 3)]
        self.dilated = nn.ModuleList(dilated)
        self.project = nn.Conv2d(width // 4, width, 1)
        for convolution in (*dilated, self.project):
            nn.init.kaiming_normal_(convolution.weight)

    def forward(self, maps: Tensor) -> Tensor:
        first, second, third = (convolution(maps) for convolution in self.dilated)
        return self.project(((first + second + third) / 3).relu())


class Expansion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList([DilatedBranch(width), DilatedBranch(width)])
        self.dropout = nn.Dropout(0.01)

    def forward(self, maps: Tensor) -> Tensor:
        return self.dropout(torch.cat([maps, *(branch(maps) for branch in self.branches)]))


class DEENNetwork(Skeleton):
    def __init__(self, method: DEEN, setup: Setup) -> None:
        super().__init__(method, setup, lambda stage: Aggregation(setup, stage), Expansion)

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        parts = self.flip_averaged(images, infrared)
        return by_inner_product(parts.flatten(1), parts.shape[1], infrared)
