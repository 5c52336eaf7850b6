"""SSRL: specific and shared representations learning (doi 10.1007/s44267-023-00032-9)."""

from dataclasses import dataclass
from typing import Literal

from harness.base.errors import require
from harness.spec.method import Method, Reading, Setup
from harness.spec.recipe import Recipe
lazy from harness.methods.network import Network
lazy from harness.methods.ssrl.network import SSRLNetwork


@dataclass(frozen=True, kw_only=True)
class SSRL(Method):
    name = "ssrl"
    citation = "SSRL, the specific and shared representations learning model. doi:10.1007/s44267-023-00032-9"
    revision = 1
    assumptions = (
        "SSRL's full recipe is the HCT paper's: 60 epochs, with the learning rate divided by ten at 20 and 50.",
        "Each stripe has its own head, a 512-wide linear layer and batch norm; its classifier follows a "
        "LeakyReLU(0.1). This reading gives the 54.53M parameters of the paper's baseline.",
        "The identity loss is summed over stripes.",
        "HCT sees each image's stripes at unit length.",
        "IAL is averaged over identities and stripes, although Eq. 6 prints a sum.",
        "ISL reads 'cos' in Eq. 7 as a distance, with margin 0.3.",
        "Table 5's X and gray images pass through the visible network, in training only.",
        "SSRL's test feature is every stripe of every branch at unit length, with no flip.",
    )
    readings = (
        Reading("hct-unscaled", "HCT on unscaled features", (("hct_unit_length", False),)),
        Reading("hct-as-cited", "HCT as its cited code has it", (("hct_unit_length", False), ("hct_after_relu", True))),
        Reading("ial-summed", "IAL summed over people", (("ial_over_people", "sum"),)),
        Reading("isl-margin-0", "ISL with margin 0", (("isl_margin", 0.0),), wakes="isl"),
        Reading("isl-similarity", "ISL with cos as similarity", (("isl_cos", "similarity"),)),
    )
    demo_changes = (("epochs", 20), ("decay_epochs", (15,)))  # from scratch, rows with ISL need twice the steps

    branches: Literal["both", "specific", "shared"] = "both"  # Sec. 3.2
    auxiliary: Literal["none", "x", "gray"] = "none"  # Table 5
    ial: bool = True  # Sec. 3.3
    ial_weight: float = 1.0  # lambda 2, Eq. 8
    isl: bool = True  # Sec. 3.4
    isl_weight: float = 2.0  # lambda 3
    hct_weight: float = 1.0  # lambda 1
    stripes: int = 6  # p, Sec. 3.1

    # Assumed, where the paper is silent or its equations give a dead model.
    hct_margin: float = 0.3
    hct_unit_length: bool = True
    hct_after_relu: bool = False
    ial_over_people: Literal["mean", "sum"] = "mean"
    isl_margin: float = 0.3
    isl_cos: Literal["distance", "similarity"] = "distance"

    def __post_init__(self) -> None:
        require(self.branches == "both" or not (self.ial or self.isl), "IAL and ISL need both branches.")
        require(self.branches == "specific" or self.auxiliary == "none", "auxiliary needs branches=specific.")
        require(1 <= self.stripes <= 64, "stripes must be from 1 to 64.")
        require(min(self.hct_weight, self.ial_weight, self.isl_weight) >= 0, "A loss weight cannot be negative.")

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(people_per_batch=8, images_per_person=2, epochs=60)  # Sec. 4.2; the epochs are assumed

    def build(self, setup: Setup) -> Network:
        return SSRLNetwork(self, setup)

    def loss_weights(self) -> dict[str, float]:
        weights = {"hct": self.hct_weight}
        if self.ial:
            weights["ial"] = self.ial_weight
        if self.isl:
            weights["isl"] = self.isl_weight
        return weights

    def departures(self) -> list[str]:
        departures = []
        if self.hct_unit_length:
            departures.append("HCT sees unit-length stripes")
        if self.ial and self.ial_over_people == "mean":
            # The factor is a batch's identities, and perhaps its stripes too.
            departures.append(f"IAL is averaged, and so 8 to {8 * self.stripes} times weaker than Eq. 6")
        return departures

    def idle_fields(self) -> set[str]:
        idle = set()
        if not self.ial:
            idle |= {"ial_weight", "ial_over_people"}
        if not self.isl:
            idle |= {"isl_weight", "isl_margin", "isl_cos"}
        return idle
