"""AGW (Ye et al., TPAMI 2021) as its released code trains it: a control."""

from dataclasses import dataclass

from harness.base.errors import require
from harness.spec.method import Method, Released, Setup
from harness.spec.recipe import Recipe
lazy from harness.methods.agw.network import AGWNetwork
lazy from harness.methods.network import Network

# The names in the field's baseline, on which most released code is built.
BASELINE_UNUSED = r"(visible_module\.visible|thermal_module\.thermal)\.layer|base_resnet\.base\.(conv1|bn1)"
BASELINE_NAMES = (
    (r"^visible_module\.visible\.", "backbone.stems.visible."),
    (r"^thermal_module\.thermal\.", "backbone.stems.infrared."),
    *((rf"^base_resnet\.base\.layer{n}\.", f"backbone.stages.{n - 1}.") for n in (1, 2, 3, 4)),
    (r"\.theta\.", ".query."),
    (r"\.phi\.", ".key."),
    (r"\.g\.(0\.)?", ".value."),
    (r"\.W\.", ".project."),
    (r"^bottleneck\.", "neck.norm."),
    (r"^classifier\.", "neck.classifier."),
)
RELEASED = Released(
    "AGW",
    (
        *BASELINE_NAMES,
        (r"(stages\.(1\.[23]|2\.[345]))\.", r"\1.0."),
        *((rf"^NL_2\.{n}\.", f"backbone.stages.1.{n + 2}.1.") for n in range(2)),
        *((rf"^NL_3\.{n}\.", f"backbone.stages.2.{n + 3}.1.") for n in range(3)),
    ),
    BASELINE_UNUSED,
)


@dataclass(frozen=True, kw_only=True)
class AGW(Method):
    name = "agw"
    citation = (
        "Ye, Shen, Lin, Xiang, Shao and Hoi. Deep Learning for Person Re-identification: A Survey and Outlook. "
        "TPAMI, 2021."
    )
    revision = 1
    assumptions = (
        "AGW follows its released code, whose non-local blocks have one inner channel, and whose triplet loss "
        "ignores distant negatives. Its test feature is the one after the neck.",
    )
    released = RELEASED

    pooling_power: float = 3.0

    def __post_init__(self) -> None:
        require(self.pooling_power >= 1, "pooling_power must be at least 1.")

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(erase_probability=0.0)

    def build(self, setup: Setup) -> Network:
        return AGWNetwork(self, setup)
