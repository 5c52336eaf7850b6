"""SSRL's network (its Figure 2): a ResNet for each modality, a third for both, and heads for each stripe."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, leaky_relu, normalize

from harness.data.augment import to_gray
from harness.methods.blocks import ResNet, widths
from harness.methods.losses import centres
from harness.methods.network import Batch, Compiler, Head, Network, Pass, Terms, in_fp32, side_by_side
from harness.methods.ssrl import SSRL
from harness.methods.ssrl.losses import hetero_centre_triplet, inter_class_separation, intra_class_aggregation
from harness.spec.dataset import MODALITIES
from harness.spec.method import Setup


def row_maxima(trunk: nn.Module, images: Tensor) -> Tensor:
    """Returns (N, rows, channels). It is apart from the stripes so that any number of them shares a compiled trunk."""
    return trunk(images).amax(dim=3).mT


def stripe_maxima(rows: Tensor, stripes: int) -> Tensor:
    """Adaptive max pooling to (N, stripes, channels), in a form whose backward pass fuses."""
    count = rows.shape[1]
    if count % stripes == 0:
        return rows.unflatten(1, (stripes, -1)).amax(dim=2)
    bands = (rows[:, n * count // stripes : math.ceil((n + 1) * count / stripes)] for n in range(stripes))
    return torch.stack([band.amax(dim=1) for band in bands], dim=1)


class StripeHeads(Head):
    """A linear layer and batch norm for each stripe, as one batched product: (N, stripes, before) to (.., after)."""

    def __init__(self, stripes: int, before: int, after: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(stripes, before, after).uniform_(-(before**-0.5), before**-0.5))
        self.norm = nn.BatchNorm1d(stripes * after)

    def forward(self, stripes: Tensor) -> Tensor:
        reduced = torch.einsum("nsi,sio->nso", stripes, self.weight).float()
        return self.norm(reduced.flatten(1)).view(reduced.shape)


class StripeClassifiers(Head):
    def __init__(self, stripes: int, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(stripes, width, classes).normal_(std=0.001))

    def forward(self, features: Tensor) -> Tensor:
        """(N, classes, stripes) logits."""
        return torch.einsum("nsi,sic->ncs", leaky_relu(features, 0.1), self.weight)


class SSRLNetwork(Network):
    def __init__(self, method: SSRL, setup: Setup) -> None:
        super().__init__()
        self.method = method
        branches = ["specific", "shared"] if method.branches == "both" else [method.branches]
        trunks: list[str] = []
        if "specific" in branches:
            trunks += MODALITIES
        if "shared" in branches:
            trunks.append("shared")
        before = widths(setup)[-1]
        width = before // 4
        classified = dict.fromkeys(branches, width)
        if method.branches == "both":
            classified["fused"] = 2 * width
        self.trunks = nn.ModuleDict({trunk: ResNet(setup) for trunk in trunks})
        self.heads = nn.ModuleDict({branch: StripeHeads(method.stripes, before, width) for branch in branches})
        self.classifiers = nn.ModuleDict(
            {name: StripeClassifiers(method.stripes, size, setup.classes) for name, size in classified.items()}
        )
        if method.auxiliary == "x":  # Li et al. 2020
            self.to_x = nn.Sequential(nn.Conv2d(3, 1, 1), nn.ReLU(), nn.Conv2d(1, 3, 1))

    def loss_terms(self, batch: Batch) -> Terms:
        return self.score([row_maxima(*route) for route in self.routes(batch)], batch)

    def passes(self, compile: Compiler | None = None) -> list[Pass]:
        if compile is None:
            return [self.loss_terms]
        routes = compile(self.routes)
        pool = compile(row_maxima)
        score = compile(self.score)
        return [lambda batch: score(side_by_side(pool, routes(batch)), batch)]

    def routes(self, batch: Batch) -> list[tuple[nn.Module, Tensor]]:
        """Each trunk with its images. The trunks are independent until the heads."""
        visible, infrared = batch.images().chunk(2)
        routes = []
        if "specific" in self.heads:
            if self.method.auxiliary == "x":
                visible = torch.cat([visible, self.to_x(visible)])
            elif self.method.auxiliary == "gray":
                visible = torch.cat([visible, batch.gray_images().chunk(2)[0]])
            routes += [(self.trunks["visible"], visible), (self.trunks["infrared"], infrared)]
        if "shared" in self.heads:
            routes.append((self.trunks["shared"], batch.gray_images()))  # infrared is gray already
        return routes

    def score(self, rows: list[Tensor], batch: Batch) -> Terms:
        method = self.method
        inputs = {"specific": torch.cat(rows[:2]), "shared": rows[-1]}
        features = {branch: head(stripe_maxima(inputs[branch], method.stripes)) for branch, head in self.heads.items()}
        modalities = 2 if method.auxiliary == "none" else 3
        labels = batch.labels.chunk(2)[0].repeat(modalities)[:, None].expand(-1, method.stripes)
        with in_fp32(labels):
            fused = torch.cat(list(features.values()), dim=2)
            classified = features | {"fused": fused}
            by_set = [cross_entropy(classify(classified[name]), labels) for name, classify in self.classifiers.items()]
            terms = {"identity": torch.stack(by_set).sum() * method.stripes}  # Eq. 4, summed over stripes

            seen = fused.relu() if method.hct_after_relu else fused
            scaled = normalize(seen, dim=2) if method.hct_unit_length else seen
            terms["hct"] = hetero_centre_triplet(centres(scaled, batch.people, modalities), margin=method.hct_margin)
            if method.ial or method.isl:
                four = torch.cat([centres(normalize(branch, dim=2), batch.people) for branch in features.values()])
            if method.ial:
                terms["ial"] = intra_class_aggregation(four, over_people=method.ial_over_people)
            if method.isl:
                terms["isl"] = inter_class_separation(four, margin=method.isl_margin, cos=method.isl_cos)
        return terms

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        features = []
        modality = "infrared" if infrared else "visible"
        for branch, head in self.heads.items():
            trunk = modality if branch == "specific" else branch
            seen = images if branch == "specific" else to_gray(images)
            stripes = stripe_maxima(row_maxima(self.trunks[trunk], seen), self.method.stripes)
            features.append(normalize(head(stripes), dim=2).flatten(1))
        return torch.cat(features, dim=1)

    def chance_loss(self, classes: int) -> float:
        return super().chance_loss(classes) * self.method.stripes * len(self.classifiers)

    def further_classifiers(self) -> list[nn.Module]:
        return list(self.classifiers.values())[1:]
