"""The papers' sketches of feature space, drawn from real test features before and after training."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from torch.nn.functional import normalize

from harness.figures.grids import marker_legend, panels
from harness.figures.scene import MARKERS, Drawing, Scene
from harness.methods.network import Network
from harness.spec.dataset import MODALITIES

IDENTITIES = 5
IMAGES = 6
PROJECTED = "Five seeded test people, a colour each, on the first two principal components of each panel."


def embeddings(scene: Scene) -> dict[str, torch.Tensor]:
    """Returns unit features of shape (modalities, identities, images, D), before and after training."""
    row = scene.picture.rows[0]
    identities = scene.test_identities(IDENTITIES, IMAGES).values()

    @torch.no_grad()
    def embedded(network: Network, modality: str) -> torch.Tensor:
        shots = []
        for by_modality in identities:
            shots += np.resize(by_modality[modality], IMAGES).tolist()
        features = network.embed(scene.inputs(row, shots), modality == "infrared")
        return normalize(features).cpu().unflatten(0, (-1, IMAGES))

    networks = {"Before training": scene.untrained_network(row), "After training": scene.network(row)}
    return {when: torch.stack([embedded(network, m) for m in MODALITIES]) for when, network in networks.items()}


def scatter(
    features: dict[str, torch.Tensor], markers: dict[str, str], annotate: Callable[[Axes, np.ndarray], None]
) -> Figure:
    """`annotate` gets the projected points, (kinds, identities, images, 2)."""
    figure, axes = panels(list(features))
    for cell, vectors in zip(axes, features.values(), strict=True):
        flat = PCA(2, svd_solver="full").fit_transform(vectors.flatten(0, 2).flatten(1).numpy())
        points = flat.reshape(*vectors.shape[:3], 2)
        for kind, marker in enumerate(markers.values()):
            for identity in range(points.shape[1]):
                x, y = points[kind, identity].T
                cell.scatter(x, y, color=f"C{identity}", marker=marker, s=22, alpha=0.6, linewidths=0)
        annotate(cell, points)
        cell.set(xticks=[], yticks=[])
    marker_legend(figure, markers)
    return figure


def join_own_centres(cell: Axes, points: np.ndarray) -> None:
    for identity, centres in enumerate(points.mean(axis=2).swapaxes(0, 1)):
        for pair in combinations(centres, 2):
            cell.plot(*np.transpose(pair), color=f"C{identity}", linewidth=1.2)


def modality_gap(scene: Scene) -> Drawing:
    features = embeddings(scene)
    ratios = {}
    for when, vectors in features.items():
        visible, infrared = vectors.mean(dim=2)
        between_identities = torch.cat([torch.pdist(visible), torch.pdist(infrared)]).mean()
        ratios[when] = float((visible - infrared).norm(dim=1).mean() / between_identities)
    return Drawing(
        scatter(features, MARKERS, join_own_centres),
        f"{PROJECTED} A line joins each person's visible and infrared centres.",
        {"Distance between a person's two modalities, over that between people in one modality": ratios},
    )


def join_identities(cell: Axes, points: np.ndarray) -> None:
    centres = points.mean(axis=(0, 2))
    for pair in combinations(centres, 2):
        cell.plot(*np.transpose(pair), color="0.5", linewidth=0.8, linestyle=":")
    x, y = centres.T
    cell.scatter(x, y, color=[f"C{n}" for n in range(len(centres))], marker="*", s=220, edgecolors="black", zorder=3)


def separation(scene: Scene) -> Drawing:
    features = embeddings(scene)
    apart = {when: float(torch.pdist(vectors.mean(dim=(0, 2))).mean()) for when, vectors in features.items()}
    caption = f"{PROJECTED} Stars are the people's centres."
    return Drawing(
        scatter(features, MARKERS, join_identities), caption, {"Mean distance between people's centres": apart}
    )
