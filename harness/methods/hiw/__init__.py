"""HIW-Net: high-order interaction and wavelet convolution network (doi 10.1038/s41598-025-14978-x)."""

from dataclasses import dataclass, replace
from typing import Literal

from harness.base.errors import require
from harness.methods.deen import DEEN
from harness.spec.method import Reading, Setup
from harness.spec.recipe import Recipe
lazy from harness.methods.hiw.network import HIWNetwork
lazy from harness.methods.network import Network


@dataclass(frozen=True, kw_only=True)
class HIW(DEEN):
    name = "hiw"
    citation = (
        "HIW-Net: High order Interaction and Wavelet Convolution Network for visible infrared person "
        "reidentification. doi:10.1038/s41598-025-14978-x"
    )
    revision = 1
    released = None  # type: ignore[assignment]
    assumptions = (  # type: ignore[assignment]
        "What HIW-Net leaves out is taken from DEEN's released code: 384x144 images, 6 identities with 4 images of "
        "each modality, random gray, and erased areas of 0.2 to 0.8 on SYSU-MM01.",
        "HIW-Net's baseline is its own network without interaction, wtDFM or shapes, rather than AGW.",
        "Each interaction term has a scaled softmax, and ends in a batch norm that starts at zero.",
        "The wavelet convolution has one Haar level. wtDFM has two branches, stacked with its input along the batch.",
        "The triplet, orthogonality and CPM losses follow DEEN's code and weights, not Eq. 8 to 12 as printed.",
        "Silhouettes share their image's crop, flip and erasure, and do not update batch norm's running statistics.",
        "The paper's masks were not released. Each run names the source of its own.",
        "HIW-Net's test feature is the three views before and after the neck, each averaged with the flipped image's.",
    )
    readings = (
        Reading("cross-modality-triplet", "Cross-modality positives only", (("triplet_positives", "cross-modality"),)),
        Reading(
            "losses-as-printed",
            "Eq. 9 to 12 as printed",
            (("branch_losses", "printed"), ("cpm_weight", 1.0), ("orthogonality_weight", 1.0)),
        ),
        Reading("shapes-update-norms", "Shapes update batch norm", (("shape_updates_norms", True),)),
    )

    # From scratch, wtDFM's generated views need about three times the baseline's steps. Smaller images pay for them.
    demo_changes = (
        ("image_height", 64), ("gray_probability", 1.0), ("epochs", 20), ("steps_per_epoch", 40),
        ("optimizer", "adamw"), ("learning_rate", 0.01), ("backbone_rate_factor", 0.6), ("weight_decay", 0.05),
        ("schedule", "cosine"), ("schedule_by", "step"), ("warmup_epochs", 2),
    )  # fmt: skip

    interaction: Literal["tpfi", "input", "none"] = "tpfi"  # "input": without the primitive feature, as in Figure 6b
    wtdfm: bool = True
    kernels: tuple[int, int] = (3, 5)  # Eq. 6
    wavelet_levels: int = 1  # assumed
    shape: bool = True
    shape_weight: float = 0.1  # 1 - lambda, Eq. 15
    shape_updates_norms: bool = False  # assumed

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(0 < size <= 31 and size % 2 for size in self.kernels), "kernels must be two odd sizes up to 31.")
        require(1 <= self.wavelet_levels <= 5, "wavelet_levels must be from 1 to 5.")
        require(0 <= self.shape_weight <= 1, "shape_weight must be between 0 and 1.")

    def recipe(self, dataset: str) -> Recipe:
        return replace(super().recipe(dataset), decay_epochs=(20, 80, 120))

    def build(self, setup: Setup) -> Network:
        return HIWNetwork(self, setup)

    def loss_weights(self) -> dict[str, float]:
        weights = super().loss_weights()
        if not self.wtdfm:
            del weights["cpm"], weights["orthogonality"]
        if not self.shape:
            return weights
        on_images = {term: (1 - self.shape_weight) * weight for term, weight in weights.items()}
        on_shapes = {f"shape_{term}": self.shape_weight * weight for term, weight in weights.items()}
        return on_images | on_shapes

    def departures(self) -> list[str]:
        departures = []
        if self.triplet_positives == "any":
            departures.append("the triplet loss takes positives of either modality")
        if self.wtdfm and self.branch_losses == "released":
            departures.append("CPM and orthogonality follow DEEN's code, not Eq. 9 to 12")
        return departures

    def idle_fields(self) -> set[str]:
        idle = set()
        if not self.shape:
            idle |= {"shape_weight", "shape_updates_norms"}
        if not self.wtdfm:
            idle |= {"kernels", "wavelet_levels", "cpm_margin", "cpm_weight", "orthogonality_weight", "branch_losses"}
        return idle

    @property
    def needs_masks(self) -> bool:
        return self.shape
