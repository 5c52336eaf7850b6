"""DNS (Jiang et al., ECCV 2024) as its released code trains it: the strongest known rival of HIW-Net."""

from dataclasses import dataclass

from harness.spec.method import Method, Released, Setup
from harness.spec.recipe import ParameterGroup, Recipe
lazy from harness.methods.dns.network import DNSNetwork
lazy from harness.methods.network import Network

RENAMES = (
    (r"^visible\.visible\.", "backbone.stems.visible."),
    (r"^thermal\.thermal\.", "backbone.stems.infrared."),
    *((rf"^base\.base\.layer{n}\.", f"backbone.stages.{n - 1}.") for n in (3, 4)),
    *((rf"^base\.HSS{n}\.", f"shifts.{n - 3}.") for n in (3, 4)),
    (r"\.channel_attention\.", ".squeeze."),
    (r"\.conv_h\.", ".rows."),
    (r"\.conv_w\.", ".columns."),
    (r"^CSS\.mlp\.", "channel_shift."),
    (r"^bottleneck\.", "neck.norm."),
    (r"^classifier\.", "neck.classifier."),
    (r"^DD\.(\w+)_classifier\.", r"classifiers.\1."),
    (r"^DD\.(\w+)_classifier_\.", r"averaged.\1."),
)
# Its linked checkpoints have three whole ResNets.
UNUSED = r"(visible\.visible|thermal\.thermal)\.layer[34]|base\.base\.(conv1|bn1|layer[12])"


@dataclass(frozen=True, kw_only=True)
class DNS(Method):
    name = "dns"
    revision = 2
    assumptions = (
        "DNS follows its released code, with the learning rate that its released logs show for each dataset. "
        "Other datasets get SYSU-MM01's.",
    )
    released = Released("DNS", RENAMES, UNUSED)

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(
            erase_probability=0 if dataset == "regdb" else 0.5,
            people_per_batch=6,
            epochs=100,
            learning_rate=0.1 if dataset == "regdb" else 0.2,
            parameter_groups=(
                ParameterGroup("backbone.stages.2.*", 0.2),
                ParameterGroup("backbone.stages.3.*", 0.25),
                ParameterGroup("classifiers.*", 1),
            ),
            schedule="triangular",
            schedule_by="step",
            warmup_epochs=16,
            initial_rate_factor=1e-4,
        )

    def build(self, setup: Setup) -> Network:
        return DNSNetwork(self, setup)

    def loss_weights(self) -> dict[str, float]:
        return {"alignment": 0.2}
