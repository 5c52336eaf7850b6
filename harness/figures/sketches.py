"""The papers' sketches of feature space, drawn from real test features before and after training."""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from torch.nn.functional import normalize

from harness.data.index import MODALITIES
from harness.figures.scene import MARKERS, Drawing, Scene, marker_legend, panels
from harness.methods.network import Network
from harness.methods.ssrl.losses import inter_class_separation, intra_class_aggregation

PEOPLE, IMAGES = 5, 6
KINDS = dict(zip((f"{b}, {m}" for b, m in product(("specific", "shared"), MODALITIES)), "o^sD", strict=True))
PROJECTED = "Five seeded test people, a colour each, on the first two principal components of each panel."


def _embeddings(scene: Scene) -> dict[str, torch.Tensor]:
    """Before and after training: (modalities, people, images, D) unit features."""
    row, people = scene.picture.rows[0], scene.test_people(PEOPLE, IMAGES).values()

    @torch.no_grad()
    def embedded(network: Network, modality: str) -> torch.Tensor:
        shots = [index for own in people for index in np.resize(own[modality], IMAGES).tolist()]
        features = network.embed(scene.inputs(row, shots), modality == "infrared")
        return normalize(features).cpu().unflatten(0, (-1, IMAGES))

    networks = {"Before training": scene.untrained_network(row), "After training": scene.network(row)}
    return {when: torch.stack([embedded(network, m) for m in MODALITIES]) for when, network in networks.items()}


def _by_branch(scene: Scene) -> dict[str, torch.Tensor]:
    """SSRL's features as (4 kinds, people, images, stripes, width), each stripe at unit length."""
    stripes = getattr(scene.specs[scene.picture.rows[0].label].method, "stripes", 1)
    return {
        when: normalize(features.unflatten(3, (2, stripes, -1)).movedim(3, 0).flatten(0, 1), dim=-1)
        for when, features in _embeddings(scene).items()
    }


def _scatter(
    features: dict[str, torch.Tensor], markers: dict[str, str], annotate: Callable[[Axes, np.ndarray], None]
) -> Figure:
    """`annotate` gets the projected points, (kinds, people, images, 2)."""
    figure, axes = panels(list(features))
    for cell, vectors in zip(axes, features.values(), strict=True):
        flat = PCA(2, svd_solver="full").fit_transform(vectors.flatten(0, 2).flatten(1).numpy())
        points = flat.reshape(*vectors.shape[:3], 2)
        for (kind, marker), person in product(enumerate(markers.values()), range(points.shape[1])):
            x, y = points[kind, person].T
            cell.scatter(x, y, color=f"C{person}", marker=marker, s=22, alpha=0.6, linewidths=0)
        annotate(cell, points)
        cell.set(xticks=[], yticks=[])
    marker_legend(figure, markers)
    return figure


def _join_own_centres(cell: Axes, points: np.ndarray) -> None:
    for person, centres in enumerate(points.mean(axis=2).swapaxes(0, 1)):
        for pair in combinations(centres, 2):
            cell.plot(*np.transpose(pair), color=f"C{person}", linewidth=1.2)


def aggregation(scene: Scene) -> Drawing:
    features = _by_branch(scene)
    losses = {when: float(intra_class_aggregation(f.mean(dim=2), over_people="mean")) for when, f in features.items()}
    caption = f"{PROJECTED} Lines join a person's four centres, which IAL pulls together."
    return Drawing(_scatter(features, KINDS, _join_own_centres), caption, {"IAL loss on these people": losses})


def separation(scene: Scene) -> Drawing:
    def join_people(cell: Axes, points: np.ndarray) -> None:
        centres = points.mean(axis=(0, 2))
        for pair in combinations(centres, 2):
            cell.plot(*np.transpose(pair), color="0.5", linewidth=0.8, linestyle=":")
        x, y = centres.T
        cell.scatter(
            x, y, color=[f"C{n}" for n in range(len(centres))], marker="*", s=220, edgecolors="black", zorder=3
        )

    features = _by_branch(scene)
    margin = getattr(scene.specs[scene.picture.rows[0].label].method, "isl_margin", 0.0)
    losses = {
        when: float(inter_class_separation(f.mean(dim=2), margin=margin, cos="distance"))
        for when, f in features.items()
    }
    caption = f"{PROJECTED} Stars are the people's centres, which ISL pushes apart."
    return Drawing(_scatter(features, KINDS, join_people), caption, {"ISL loss on these people": losses})


def modality_gap(scene: Scene) -> Drawing:
    features, ratios = _embeddings(scene), {}
    for when, vectors in features.items():
        visible, infrared = vectors.mean(dim=2)
        between_people = torch.cat([torch.pdist(visible), torch.pdist(infrared)]).mean()
        ratios[when] = float((visible - infrared).norm(dim=1).mean() / between_people)
    return Drawing(
        _scatter(features, MARKERS, _join_own_centres),
        f"{PROJECTED} A line joins each person's visible and infrared centres.",
        {"Distance between a person's two modalities, over that between people in one modality": ratios},
    )
