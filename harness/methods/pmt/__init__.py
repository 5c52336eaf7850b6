"""PMT (Lu et al., AAAI 2023) as its released code trains it, on ViT-B/16."""

from dataclasses import dataclass

from harness.spec.method import Method, Released, Setup
from harness.spec.recipe import ParameterGroup, Recipe
lazy from harness.methods.network import Network
lazy from harness.methods.pmt.network import PMTNetwork

VIT = "google/vit-base-patch16-224@3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"
RENAMES = ((r"^base\.", "backbone."), (r"^bottleneck\.", "neck.norm."), (r"^classifier\.", "neck.classifier."))


@dataclass(frozen=True, kw_only=True)
class PMT(Method):
    name = "pmt"
    citation = (
        "Lu, Zou and Zhang. Learning Progressive Modality-shared Transformers for Effective Visible-Infrared "
        "Person Re-identification. AAAI, 2023."
    )
    revision = 1
    assumptions = (
        "PMT follows its released code. It draws an identity's images without replacement, and trains with AdamW.",
    )
    released = Released("PMT", RENAMES)
    # From scratch, a transformer needs five times a ResNet's steps. A narrower one pays for them.
    demo_changes = (
        ("image_height", 64), ("backbone_width", 4), ("epochs", 12), ("steps_per_epoch", 100),
        ("learning_rate", 0.003), ("backbone_rate_factor", 1), ("warmup_epochs", 3),
    )  # fmt: skip

    gray_epochs: int = 6

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(
            image_height=256,
            image_width=128,
            padding=0,
            with_replacement=False,
            epochs=36 if dataset == "regdb" else 24,
            optimizer="adamw",
            learning_rate=3e-4,
            backbone_rate_factor=1,
            parameter_groups=(ParameterGroup("backbone.patch_embed.* backbone.blocks.*", 0.5),),
            weight_decay=1e-4,
            schedule="timm-cosine",
            warmup_epochs=3,
            initial_rate_factor=0.01,
            final_rate_factor=0.01,
            backbone=VIT,
            backbone_blocks=(3, 3, 3, 3),
        )

    def build(self, setup: Setup) -> Network:
        return PMTNetwork(self, setup)

    def loss_weights(self) -> dict[str, float]:
        return {"dcl": 0.5, "msel": 0.5}
