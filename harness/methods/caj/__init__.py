"""CAJ (Ye et al., ICCV 2021) as its released code trains it. SSRL quotes it as ADP."""

from dataclasses import dataclass, replace

from harness.methods.agw import AGW
from harness.spec.method import Method, Setup
from harness.spec.recipe import Recipe
lazy from harness.methods.caj.network import CAJNetwork
lazy from harness.methods.network import Network


@dataclass(frozen=True, kw_only=True)
class CAJ(Method):
    name = "caj"
    revision = 1
    assumptions = (
        "CAJ follows its released code under its README's command, and is tested with flipped images.",
        "From ImageNet weights, CAJ's triplet term starts at its clamp and gives no gradient, as in its released code, "
        "whose users report runs that collapse and learn again.",
    )
    released = replace(AGW.released, title="CAJ")

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(epochs=100)

    def build(self, setup: Setup) -> Network:
        return CAJNetwork(self, setup)
