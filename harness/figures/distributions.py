"""How test features are distributed: t-SNE, and the distances within and between identities."""

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from harness.figures.grids import marker_legend, panels
from harness.figures.scene import MARKERS, Drawing, Scene

IDENTITIES = 10
MOST_IMAGES = 20
MOST_PER_MODALITY = 4_000


def flatten(vectors: np.ndarray, seed: int) -> np.ndarray:
    return TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=seed).fit_transform(vectors)


def tsne(scene: Scene) -> Drawing:
    identities = scene.test_identities(IDENTITIES, MOST_IMAGES)
    points = []
    for number, by_modality in enumerate(identities.values()):
        for modality, indices in by_modality.items():
            points += [(number, modality, index) for index in indices]
    labels, modalities, shots = map(np.array, zip(*points, strict=True))
    figure, axes = panels([row.label for row in scene.picture.rows])
    silhouettes = {}
    for cell, row in zip(axes, scene.picture.rows, strict=True):
        vectors = scene.features(row).unit(shots)
        silhouettes[row.label] = float(silhouette_score(vectors, labels, metric="cosine"))
        flat = flatten(vectors, scene.seed)
        for modality, marker in MARKERS.items():
            in_modality = modalities == modality
            x, y = flat[in_modality].T
            cell.scatter(x, y, c=labels[in_modality], cmap="tab10", vmin=0, vmax=9, marker=marker, s=26, alpha=0.8)
        cell.set(xticks=[], yticks=[])
    marker_legend(figure, MARKERS)
    return Drawing(
        figure,
        f"{len(identities)} seeded test people, a colour each, the same on both sides.",
        {"Silhouette score by person, on the features themselves (1 is best)": silhouettes},
    )


def distances(scene: Scene) -> Drawing:
    dataset = scene.dataset
    random = scene.random()
    test = dataset.by_modality(dataset.split(scene.trial).test)
    visible, infrared = (random.permutation(shots)[:MOST_PER_MODALITY] for shots in test.values())
    identities = np.unique([shot.person for shot in dataset.shots], return_inverse=True)[1]
    same = identities[visible, None] == identities[infrared]
    figure, axes = panels([row.label for row in scene.picture.rows], height=3.4)
    gaps = {}
    separations = {}
    for cell, row in zip(axes, scene.picture.rows, strict=True):
        features = scene.features(row)
        between = 1 - features.unit(visible) @ features.unit(infrared).T
        groups = {"Same person": between[same], "Different people": between[~same]}
        for (label, values), colour in zip(groups.items(), ("#0072b2", "#e69f00"), strict=True):
            cell.stairs(*np.histogram(values, bins=50, density=True), fill=True, alpha=0.6, color=colour, label=label)
            cell.axvline(float(values.mean()), color=colour, linestyle="--")
        near, far = groups.values()
        gaps[row.label] = float(far.mean() - near.mean())
        separations[row.label] = gaps[row.label] / float(np.sqrt((near.var() + far.var()) / 2))
        cell.set(xlabel="Cosine distance", yticks=[])
    for cell in axes[1:]:
        cell.sharex(axes[0])
    axes[0].autoscale()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return Drawing(
        figure,
        "Distances between visible and infrared test images. Dashed lines mark the means.",
        {"Gap between the mean distances": gaps, "That gap in pooled deviations": separations},
    )
