"""Third-order primitive feature interaction (TPFI), Eq. 1 to 5."""

import math

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from harness.methods.blocks import STAGE_STRIDES, silent_projection, widths
from harness.methods.network import Setup


class ChannelTerm(nn.Module):
    """Eq. 1 and 2. The source gives the values and the rows of the similarity matrix."""

    def __init__(self, source: int, high: int, stride: int) -> None:
        super().__init__()
        self.rows, self.values = nn.Conv2d(source, source, 1, stride), nn.Conv2d(source, source, 1, stride)
        self.columns = nn.Conv2d(high, source, 1)
        self.project = silent_projection(source, high)

    def forward(self, high: Tensor, source: Tensor) -> Tensor:
        rows, columns, values = self.rows(source).flatten(2), self.columns(high).flatten(2), self.values(source)
        similarity = (rows / math.sqrt(rows.shape[2]) @ columns.mT).softmax(dim=-1)
        mixed = values.flatten(2).mT @ similarity.mT  # transposed, so that the result is channels-last
        return self.project(mixed.mT.unflatten(2, values.shape[2:]))


class PositionTerm(nn.Module):
    """A term of Eq. 5. The source's positions are folded into its channels to match the output's size."""

    def __init__(self, source: int, high: int, stride: int) -> None:
        super().__init__()
        inner = source // 2
        self.queries = nn.Conv2d(high, inner, 1)
        # Folding and then a 1x1 convolution is one convolution whose kernel equals its stride.
        self.keys, self.values = nn.Conv2d(source, inner, stride, stride), nn.Conv2d(source, inner, stride, stride)
        self.project = silent_projection(inner, high)

    def forward(self, high: Tensor, source: Tensor) -> Tensor:
        parts = self.queries(high), self.keys(source), self.values(source)
        queries, keys, values = (part.flatten(2).mT.contiguous()[:, None] for part in parts)
        mixed = scaled_dot_product_attention(queries, keys, values)
        return self.project(mixed[:, 0].mT.unflatten(2, high.shape[2:]))


class Interaction(nn.Module):
    def __init__(self, setup: Setup, stage: int, *, with_primitive: bool) -> None:
        super().__init__()
        low, high = widths(setup)[stage : stage + 2]
        sources = {"input": (low, high, STAGE_STRIDES[stage])}
        if with_primitive and stage > 0:  # the first stage's input is the primitive feature
            sources["primitive"] = (widths(setup)[0], high, math.prod(STAGE_STRIDES[: stage + 1]))
        self.channels = nn.ModuleDict({name: ChannelTerm(*sizes) for name, sizes in sources.items()})
        self.positions = nn.ModuleDict({name: PositionTerm(*sizes) for name, sizes in sources.items()})

    def forward(self, high: Tensor, low: Tensor, primitive: Tensor) -> Tensor:
        sources = {"input": low, "primitive": primitive}
        for terms in (self.channels, self.positions):  # Eq. 4, then Eq. 5
            high = sum([term(high, sources[name]) for name, term in terms.items()], start=high)
        return high
