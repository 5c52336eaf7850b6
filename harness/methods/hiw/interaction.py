"""Third-order primitive feature interaction (TPFI), Eq. 1 to 5."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, scaled_dot_product_attention

from harness.methods.blocks import STAGE_STRIDES, silent_projection, widths
from harness.spec.method import Setup


def both(first: nn.Conv2d, second: nn.Conv2d, source: Tensor) -> tuple[Tensor, ...]:
    """Two like convolutions as one, so that the source is read once, and its gradient written once."""
    bias = None if first.bias is None or second.bias is None else torch.cat([first.bias, second.bias])
    return conv2d(source, torch.cat([first.weight, second.weight]), bias, first.stride).chunk(2, dim=1)


class Term(nn.Module):
    """It ends in a batch norm, which cancels any constant. Biases that only add one are left out: each costs a pass."""

    project: nn.Sequential

    def attended(self, high: Tensor, source: Tensor) -> Tensor:
        """The source's values, mixed by their similarity with `high`."""
        raise NotImplementedError

    def forward(self, high: Tensor, source: Tensor) -> Tensor:
        return self.project(self.attended(high, source))

    def drop_biases(self, *layers: nn.Module) -> None:
        for layer in (*layers, self.project[0]):
            layer.register_parameter("bias", None)
        self.register_load_state_dict_pre_hook(_fold_stored_biases)


def _fold_stored_biases(term: Term, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Weights of format 1 have those biases, and a running mean that includes them."""
    shift = stored.pop(f"{prefix}project.0.bias", None)
    if shift is None:
        return
    if stored.pop(f"{prefix}keys.bias", None) is not None:
        shift = shift + stored[f"{prefix}project.0.weight"].flatten(1) @ stored.pop(f"{prefix}values.bias")
    stored[f"{prefix}project.1.running_mean"] = stored[f"{prefix}project.1.running_mean"] - shift


class ChannelTerm(Term):
    """Eq. 1 and 2. The source gives the values and the rows of the similarity matrix."""

    def __init__(self, source: int, high: int, stride: int) -> None:
        super().__init__()
        self.rows = nn.Conv2d(source, source, 1, stride)
        self.values = nn.Conv2d(source, source, 1, stride)
        self.columns = nn.Conv2d(high, source, 1)
        self.project = silent_projection(source, high)
        self.drop_biases()

    def attended(self, high: Tensor, source: Tensor) -> Tensor:
        rows, values = (part.flatten(2) for part in both(self.rows, self.values, source))
        similarity = (rows / math.sqrt(rows.shape[2]) @ self.columns(high).flatten(2).mT).softmax(dim=-1)
        mixed = values.mT @ similarity.mT  # transposed, so that the result is channels-last
        return mixed.mT.unflatten(2, high.shape[2:])


class PositionTerm(Term):
    """A term of Eq. 5. The source's positions are folded into its channels to match the output's size."""

    def __init__(self, source: int, high: int, stride: int) -> None:
        super().__init__()
        inner = source // 2
        self.queries = nn.Conv2d(high, inner, 1)
        # Folding and then a 1x1 convolution is one convolution whose kernel equals its stride.
        self.keys = nn.Conv2d(source, inner, stride, stride)
        self.values = nn.Conv2d(source, inner, stride, stride)
        self.project = silent_projection(inner, high)
        self.drop_biases(self.keys, self.values)  # a softmax ignores a shift, and its weights sum to 1

    def attended(self, high: Tensor, source: Tensor) -> Tensor:
        parts = self.queries(high), *both(self.keys, self.values, source)
        queries, keys, values = (part.flatten(2).mT.contiguous()[:, None] for part in parts)
        mixed = scaled_dot_product_attention(queries, keys, values)
        return mixed[:, 0].mT.unflatten(2, high.shape[2:])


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
            high = self.with_terms(high, [(term, sources[name]) for name, term in terms.items()])
        return high

    def with_terms(self, high: Tensor, terms: list[tuple[nn.Module, Tensor]]) -> Tensor:
        return sum([term(high, source) for term, source in terms], start=high)
