"""AGW (Ye et al., TPAMI 2021) as its released code trains it: a control."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.base.errors import require
from harness.spec.method import Method, Setup
from harness.spec.recipe import Recipe

if TYPE_CHECKING:
    from harness.methods.network import Network


@dataclass(frozen=True, kw_only=True)
class AGW(Method):
    name = "agw"
    revision = 1
    assumptions = (
        "AGW follows its released code, whose non-local blocks have one inner channel, and whose triplet loss "
        "ignores distant negatives. Its test feature is the one after the neck.",
    )

    pooling_power: float = 3.0

    def __post_init__(self) -> None:
        require(self.pooling_power >= 1, "pooling_power must be at least 1.")

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(erase_probability=0.0)

    def build(self, setup: Setup) -> "Network":
        from harness.methods.agw.network import AGWNetwork

        return AGWNetwork(self, setup)
