"""DEEN (Zhang and Wang, CVPR 2023) as its released code trains it: a control, and the skeleton of HIW-Net."""

from dataclasses import dataclass
from typing import Literal

from harness.base.errors import require
from harness.methods.agw import BASELINE_NAMES, BASELINE_UNUSED
from harness.spec.method import Method, Released, Setup
from harness.spec.recipe import Recipe
lazy from harness.methods.deen.network import DEENNetwork
lazy from harness.methods.network import Network

RENAMES = (
    *BASELINE_NAMES,
    *((rf"^MFA{n}\.", f"interactions.{n - 1}.") for n in (1, 2, 3)),
    *((rf"^DEE\.FC{b}{d}\.", f"expansion.branches.{b - 1}.dilated.{d - 1}.") for b in (1, 2) for d in (1, 2, 3)),
    *((rf"^DEE\.FC{b}\.", f"expansion.branches.{b - 1}.project.") for b in (1, 2)),
    (r"\.CNL\.", ".channels."),
    (r"\.PNL\.", ".positions."),
)


@dataclass(frozen=True, kw_only=True)
class DEEN(Method):
    name = "deen"
    citation = (
        "Zhang and Wang. Diverse Embedding Expansion Network and Low-Light Cross-Modality Benchmark for "
        "Visible-Infrared Person Re-identification. CVPR, 2023."
    )
    revision = 1
    assumptions = ("DEEN follows its released code, in which the learning rate stays at 0.001 from epoch 80.",)
    released = Released("DEEN", RENAMES, rf"{BASELINE_UNUSED}|base_resnet\.base\.layer4")

    triplet_margin: float = 0.3
    triplet_positives: Literal["any", "cross-modality"] = "any"
    cpm_margin: float = 0.2
    cpm_weight: float = 0.8
    orthogonality_weight: float = 0.01
    branch_losses: Literal["released", "printed"] = "released"  # DEEN's code, or the papers' equations

    def __post_init__(self) -> None:
        require(min(self.cpm_weight, self.orthogonality_weight) >= 0, "A loss weight cannot be negative.")

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(
            image_height=384,
            gray_probability=0.5,
            erase_area=(0.2, 0.8) if dataset == "sysu" else (0.02, 0.4),
            people_per_batch=6,
            epochs=150,
            decay_epochs=(20, 80),
        )

    def build(self, setup: Setup) -> Network:
        return DEENNetwork(self, setup)

    def loss_weights(self) -> dict[str, float]:
        return {"identity": 1.0, "triplet": 1.0, "cpm": self.cpm_weight, "orthogonality": self.orthogonality_weight}
