"""A method with a current recipe, from its ablation to its paper's tables and figures.

python -m harness run teacher --plugin examples/mean_teacher.py
python -m harness report --export paper

Features from other code are a row too, if a folder `outside` beside this file has them for SYSU-MM01, a file a seed.
"""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

import harness
from harness import Batch, Claim, Column, Imported, ParameterGroup, Picture, Recipe, Row, Setup, Table, columns


@dataclass(frozen=True)
class MeanTeacher(harness.Method):
    name = "mean-teacher"
    exchange: bool = True
    teacher: bool = True
    decay: float = 0.999

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(
            epochs=60,
            optimizer="adamw",
            learning_rate=7e-4,
            backbone_rate_factor=0.25,
            weight_decay=0.05,
            parameter_groups=(ParameterGroup("*.bias *.bn?.weight neck.norm.*", weight_decay=0),),
            schedule="cosine",
            schedule_by="step",
            warmup_epochs=5,
            channel_exchange_probability=0.5 if self.exchange else 0,
        )

    def build(self, setup: Setup) -> harness.Network:
        return MeanTeacherNetwork(self, setup)


class MeanTeacherNetwork(harness.Network):
    updates: Tensor

    def __init__(self, method: MeanTeacher, setup: Setup) -> None:
        super().__init__()
        self.decay, self.backbone = method.decay, harness.TwoStreamResNet(setup)
        self.neck = harness.Neck(self.backbone.width, setup.classes)
        self.teacher = deepcopy(self.backbone).requires_grad_(False) if method.teacher else None
        self.register_buffer("updates", torch.zeros(()))  # a buffer, so that it is captured and resumed

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        pooled = pool(self.backbone, batch.images())
        terms = {
            "identity": self.neck.identity_loss(pooled, batch.labels),
            "triplet": harness.batch_hard_triplet(pooled, batch.labels, margin=0.3),
        }
        if self.teacher is not None:
            terms["consistency"] = 1 - cosine_similarity(pooled, pool(self.teacher, batch.gray_images())).mean()
        return terms

    def after_update(self, batch: Batch) -> None:
        if self.teacher is not None:
            self.updates += 1
            share = (10 / (self.updates + 10)).clamp(min=1 - self.decay)  # the first weights are soon forgotten
            for averaged, trained in zip(self.teacher.parameters(), self.backbone.parameters(), strict=True):
                averaged.lerp_(trained, share)

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(pool(self.backbone, images, infrared))


def pool(backbone: nn.Module, images: Tensor, infrared: bool | None = None) -> Tensor:
    return backbone(images, infrared).mean(dim=(2, 3)).float()


BASE, OURS = MeanTeacher(exchange=False, teacher=False), MeanTeacher()
RANK_1 = Column("sysu", "all", "rank1")

COMPARISON = Table(
    id="teacher/table1",
    title="Comparison on SYSU-MM01",
    columns=columns("sysu", "all indoor all-reranked"),
    compares_methods=True,
    rows=(
        Row("PMT"),
        Row("DEEN", harness.DEEN()),
        Row("SSRL", harness.SSRL()),
        Row("Our old code", Imported("sysu", tuple(sorted(Path(__file__).parent.glob("outside/*"))))),
        Row("Mean teacher", OURS),
    ),
    claims=(Claim("It beats its rivals", "Mean teacher", ("DEEN", "SSRL"), RANK_1),),
)
ABLATION = Table(
    id="teacher/table2",
    title="Ablation",
    columns=columns("sysu", "all"),
    ticks=("Exchange", "Teacher"),
    rows=(
        Row("Base", BASE),
        Row("Base+Exchange", MeanTeacher(teacher=False)),
        Row("Base+Teacher", MeanTeacher(exchange=False)),
        Row("Base+Exchange+Teacher", OURS),
    ),
    claims=(Claim("The teacher helps", "Base+Exchange+Teacher", ("Base+Exchange",), RANK_1, ("consistency",)),),
)
BOTH = (Row("Base", BASE), Row("Mean teacher", OURS))
TSNE = Picture(id="teacher/fig1", title="t-SNE", draw="distributions.tsne", dataset="sysu", rows=BOTH)
RANK_10 = Picture(id="teacher/fig2", title="Rank-10 lists", draw="examples.retrieval", dataset="sysu", rows=BOTH)
