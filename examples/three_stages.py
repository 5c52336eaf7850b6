"""A method that trains in three stages, from choosing its loss weight to its paper's table and figures.

python -m harness run staged/table2 --plugin examples/three_stages.py --row Ours --validate --set weight=0.1,0.5,2
python -m harness run staged --plugin examples/three_stages.py
python -m harness report --export paper

Stage 1 trains a baseline. Stage 2 freezes it, and teaches an adapter to take each image to its identity's prototype
in the other modality. Stage 3 tunes it all.
"""

from dataclasses import dataclass, replace

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

import harness
from harness import Batch, Claim, Column, Drawing, Picture, Recipe, Row, Scene, Setup, Table, TrainingSet

ADAM = Recipe(optimizer="adam", learning_rate=3.5e-4, backbone_rate_factor=1, max_gradient_norm=5)
RECIPES = {
    1: replace(ADAM, epochs=40, decay_epochs=(30,)),
    2: replace(ADAM, epochs=10, warmup_epochs=0, schedule="cosine", frozen="backbone.* neck.*"),
    3: replace(ADAM, epochs=20, warmup_epochs=2, schedule="cosine", learning_rate=1e-4, batches_per_step=2),
}
TEMPERATURE = 0.1


@dataclass(frozen=True)
class Staged(harness.Method):
    name = "staged"
    stage: int = 3
    adapts: bool = True  # else stage 3 follows stage 1
    weight: float = 0.5  # of the prototypes' term in stage 3

    def earlier_stage(self) -> Staged | None:
        """It passes on none of its switches, so all rows and weights share the earlier stages."""
        if self.stage == 1:
            return None
        return Staged(stage=2 if self.stage == 3 and self.adapts else 1)

    def recipe(self, dataset: str) -> Recipe:
        return RECIPES[self.stage]

    def loss_weights(self) -> dict[str, float]:
        return {"prototypes": self.weight} if self.stage == 3 else {}

    def build(self, setup: Setup) -> harness.Network:
        return StagedNetwork(self.stage, setup)


class StagedNetwork(harness.Network):
    prototypes: Tensor

    def __init__(self, stage: int, setup: Setup) -> None:
        super().__init__()
        self.stage = stage
        self.backbone = harness.TwoStreamResNet(setup)
        width = self.backbone.width
        self.neck = harness.Neck(width, setup.classes)
        self.adapter = nn.Linear(width, width, bias=False) if stage > 1 else None
        if self.adapter is not None:
            nn.init.zeros_(self.adapter.weight)
        self.register_buffer("prototypes", torch.zeros(2, setup.classes, width))  # by modality and identity

    def pooled(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        pooled = self.backbone(images, infrared).mean(dim=(2, 3)).float()
        return pooled if self.adapter is None else pooled + self.adapter(pooled).float()

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(self.pooled(images, infrared))

    def before_epoch(self, epoch: int, training_set: TrainingSet) -> None:
        if self.stage > 1:
            features = normalize(training_set.embed(self.embed))
            sums = torch.zeros_like(self.prototypes)
            sums.index_put_((training_set.infrared.long(), training_set.labels), features, accumulate=True)
            self.prototypes.copy_(normalize(sums, dim=2))

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        pooled = self.pooled(batch.images())
        terms = {}
        if self.stage != 2:
            terms["identity"] = self.neck.identity_loss(pooled, batch.labels)
            terms["triplet"] = harness.batch_hard_triplet(pooled, batch.labels, margin=0.3)
        if self.stage > 1:
            visible, infrared = normalize(self.neck(pooled)).chunk(2)
            similarities = torch.cat([visible @ self.prototypes[1].T, infrared @ self.prototypes[0].T])
            terms["prototypes"] = cross_entropy(similarities / TEMPERATURE, batch.labels)
        return terms


def draw_gaps(scene: Scene) -> Drawing:
    figure = Figure(figsize=(3.25, 2.2), layout="constrained")
    axes = figure.subplots()
    for row in scene.picture.rows:
        features, shots = scene.test_features(row)
        similarities = [
            features[[shot.person == person and shot.infrared for shot in shots]].mean(0)
            @ features[[shot.person == person and not shot.infrared for shot in shots]].mean(0)
            for person in {shot.person for shot in shots}
        ]
        axes.ecdf(similarities, label=row.label)
    axes.set(xlabel="Mean cosine between the modalities", ylabel="Share of identities")
    axes.legend()
    return Drawing(figure, "How close each test identity's two modalities lie.")


BASE = Row(r"\(\mathcal{L}_{id} + \mathcal{L}_{tri}\) alone", Staged(stage=1))
OURS = Row("Ours", Staged())
RANK_1 = Column("sysu", "all", "rank1")

COMPARISON = Table(
    id="staged/table1",
    title="Comparison on SYSU-MM01",
    kind="comparison",
    columns=harness.columns("sysu", "all indoor"),
    rows=(Row("AGW", harness.AGW()), Row("DEEN"), Row("DNS"), OURS),
)
ABLATION = Table(
    id="staged/table2",
    title="Ablation",
    columns=harness.columns("sysu", "all") + harness.costs("params_m gmacs"),
    rows=(BASE, Row("Without stage 2", Staged(adapts=False)), OURS),
    claims=(Claim("Stage 2 helps", "Ours", ("Without stage 2",), RANK_1),),
)
TSNE = Picture(id="staged/fig1", title="t-SNE", draw="distributions.tsne", dataset="sysu", rows=(BASE, OURS))
GAPS = Picture(id="staged/fig2", title="The gap", draw=draw_gaps, dataset="sysu", rows=TSNE.rows, shows_people=False)
