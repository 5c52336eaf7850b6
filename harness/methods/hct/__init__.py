"""HCT (Liu et al., TMM 2020) as its released code trains it: the code that SSRL builds on."""

from dataclasses import dataclass

from harness.spec.method import Method, Released, Setup
from harness.spec.recipe import ParameterGroup, Recipe
lazy from harness.methods.hct.network import HCTNetwork
lazy from harness.methods.network import Network

RENAMES = (
    (r"^visible_module\.visible\.", "backbone.stems.visible."),
    (r"^thermal_module\.thermal\.", "backbone.stems.infrared."),
    *((rf"^base_resnet\.base\.layer{n}\.", f"backbone.stages.{n - 1}.") for n in (2, 3, 4)),
    (r"^local_conv_list\.", "reductions."),
    (r"^fc_list\.", "classifiers."),
)


@dataclass(frozen=True, kw_only=True)
class HCT(Method):
    name = "hct"
    citation = (
        "Liu, Tan and Zhou. Parameter Sharing Exploration and Hetero-Center Triplet Loss for Visible-Thermal "
        "Person Re-Identification. IEEE Transactions on Multimedia, 2020."
    )
    revision = 1
    assumptions = (
        "HCT follows its released code: its defaults on RegDB, and its README's settings for SYSU-MM01 elsewhere.",
    )
    released = Released("HCT", RENAMES)
    # From scratch, its seven triplet terms shrink every feature to nothing unless the classifiers learn first.
    demo_changes = (
        ("optimizer", "adamw"), ("learning_rate", 0.002), ("backbone_rate_factor", 2), ("warmup_epochs", 3),
        ("parameter_groups", (ParameterGroup("classifiers.*", 20),)), ("steps_per_epoch", 50),
    )  # fmt: skip

    margin: float = 0.3

    def recipe(self, dataset: str) -> Recipe:
        identities, images = (8, 4) if dataset == "regdb" else (6, 8)
        heads = (ParameterGroup("reductions.* classifiers.*", 1),)
        return Recipe(
            erase_probability=0,
            people_per_batch=identities,
            images_per_person=images,
            epochs=61,
            parameter_groups=heads,
        )

    def build(self, setup: Setup) -> Network:
        return HCTNetwork(self, setup)
