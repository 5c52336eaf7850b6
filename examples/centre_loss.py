"""A method of your own, in a table beside SSRL: python -m harness run mine/table1 --plugin examples/centre_loss.py"""

from dataclasses import dataclass

from torch import Tensor

import harness
from harness import Batch, Claim, Column, Method, Network, Recipe, Row, Setup, Table, columns
from harness.methods.ssrl import SSRL


@dataclass(frozen=True)
class CentrePull(Method):
    name = "centre-pull"
    pull_weight: float = 0.5  # each field is a switch for rows and for --set

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(epochs=60)

    def build(self, setup: Setup) -> Network:
        return CentrePullNetwork(setup)

    def loss_weights(self) -> dict[str, float]:
        return {"pull": self.pull_weight}


class CentrePullNetwork(Network):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.backbone = harness.TwoStreamResNet(setup)
        self.neck = harness.Neck(self.backbone.width, setup.classes)

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        pooled = self.backbone(batch.images()).mean(dim=(2, 3)).float()
        visible, infrared = harness.centres(pooled, batch.people)
        pull = (visible - infrared).square().mean()
        return {"identity": self.neck.identity_loss(pooled, batch.labels), "pull": pull}

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(self.backbone(images, infrared).mean(dim=(2, 3)))


TABLE = Table(
    id="mine/table1",
    title="Pulling the modalities' centres together",
    columns=columns("sysu", "all indoor", "rank1 map"),
    rows=(Row("Identity loss", CentrePull(pull_weight=0)), Row("With the pull", CentrePull()), Row("SSRL", SSRL())),
    claims=(Claim("The pull helps", "With the pull", ("Identity loss",), Column("sysu", "all", "rank1")),),
)
