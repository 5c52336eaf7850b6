"""Figures made of example images: grayscale conversion, masks and retrieval."""

import numpy as np

from harness.data.augment import LUMA
from harness.data.masks.sources import describe_source, mask_source
from harness.evaluation.scoring import all_scorers
from harness.figures.grids import image_grid, show_ranking
from harness.figures.scene import Drawing, Scene, example_masks, pick_examples

QUERIES = 3
RANKS = 10


def grayscale(scene: Scene) -> Drawing:
    identities = list(scene.test_identities(40, 1).values())
    visible = scene.images([shots["visible"][0] for shots in identities]).astype(float)
    infrared = scene.images([shots["infrared"][0] for shots in identities]).astype(float)
    gray = (visible @ LUMA)[..., None].repeat(3, axis=-1)
    pairs = np.triu_indices(len(identities), 1)

    def standardised_distances(images: np.ndarray) -> np.ndarray:
        coarse = images.reshape(len(images), 8, -1, 3).mean(axis=2).reshape(len(images), -1)
        between = np.linalg.norm(coarse[:, None] - coarse, axis=2)[pairs]
        return (between - between.mean()) / (between.std() or 1)

    contrast = standardised_distances(visible) - standardised_distances(infrared)
    groups = {
        "Seeded examples": list(range(min(4, len(identities)))),
        "Alike in infrared": [side[contrast.argmax()] for side in pairs],
        "Alike in visible": [side[contrast.argmin()] for side in pairs],
    }
    shown = []
    for title, group in groups.items():
        for place, identity in enumerate(group):
            shown.append((title if place == 0 else "", identity))
    figure, axes = image_grid(3, len(shown))
    for row, (label, images) in enumerate({"Visible": visible, "Gray": gray, "Infrared": infrared}.items()):
        axes[row, 0].set_ylabel(label)
        for column, (title, identity) in enumerate(shown):
            axes[row, column].imshow(images[identity].astype(np.uint8))
            if row == 0 and title:
                axes[row, column].set_title(title, loc="left", fontsize=9).set_in_layout(False)
    figure.suptitle(" ")
    gaps = {"Visible": float(np.abs(visible - infrared).mean()), "Gray": float(np.abs(gray - infrared).mean())}
    return Drawing(
        figure,
        f"Test people as visible, gray and infrared images. The two pairs are those among {len(identities)} seeded "
        "people whose coarse pixels are most alike in one modality and least in the other.",
        {"Mean pixel distance to the same person's infrared image, of 255": gaps},
    )


def masks(scene: Scene) -> Drawing:
    examples = pick_examples(scene.sources, scene.dataset, scene.seed)
    in_use = example_masks(scene.sources, scene.dataset, examples, str(scene.device))
    images = dict(zip(in_use, scene.images(list(in_use)), strict=True))
    plain = {index: threshold_mask(image) for index, image in images.items()}
    shown = [index for picked in examples.values() for index in picked[:5]]
    figure, axes = image_grid(3, len(shown))
    rows = {"Image": images, "Masks in use": in_use, "Otsu's threshold,\nin place of SCHP": plain}
    for cells, (label, by_shot) in zip(axes, rows.items(), strict=True):
        cells[0].set_ylabel(label)
        for cell, index in zip(cells, shown, strict=True):
            cell.imshow(by_shot[index], cmap="gray", vmin=0, vmax=1)
    overlap = {}
    for modality, picked in examples.items():
        overlaps = [_intersection_over_union(in_use[index], plain[index]) for index in picked]
        overlap[modality.capitalize()] = float(np.mean(overlaps))
    source = describe_source(mask_source(scene.sources, scene.dataset.name))
    return Drawing(
        figure,
        f"The masks in use ({source}) beside Otsu's threshold on brightness. The threshold stands in for the human "
        "parser SCHP, which is not run, so this says nothing of SCHP's masks. The paper's own were not released.",
        {"Intersection over union of the two": overlap},
    )


def _intersection_over_union(first: np.ndarray, second: np.ndarray) -> float:
    return (first & second).sum() / max(1, (first | second).sum())


def threshold_mask(image: np.ndarray) -> np.ndarray:
    """Otsu's threshold. The person is the side of it that holds less of the image's left and right edges."""
    gray = (image @ LUMA).astype(int)
    counts = np.bincount(gray.ravel(), minlength=256).astype(float)
    below = counts.cumsum()
    mass = (counts * np.arange(256)).cumsum()
    separation = (mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    bright = gray > separation.argmax()
    return ~bright if bright[:, [0, -1]].mean() > 0.5 else bright


def retrieval(scene: Scene) -> Drawing:
    dataset = scene.dataset
    rows = scene.picture.rows
    scorers = all_scorers(dataset, scene.trial)
    scorer = next(scorers[name] for name in dataset.declared.main_protocols if name in scorers)
    queries = scene.random().permutation(scorer.searches[0].queries)[:QUERIES]
    figure, axes = image_grid(len(queries), len(rows) * (RANKS + 1), margin=0.3)
    right = dict.fromkeys((row.label for row in rows), 0.0)
    overall = {}
    for row, block in zip(rows, np.split(axes, len(rows), axis=1), strict=True):
        features = scene.features(row)
        block[0, 0].set_title(row.label, loc="left", fontweight="bold", fontsize=10).set_in_layout(False)
        for cells, query, nearest in zip(block, queries, scorer.nearest(features, queries, RANKS), strict=True):
            hits = [dataset.shots[index].person == dataset.shots[query].person for index in nearest]
            show_ranking(cells, scene.images([query, *nearest]), hits)
            right[row.label] += sum(hits)
        overall[row.label] = scorer(features).rank1
    figure.suptitle(" ")
    return Drawing(
        figure,
        f"The ten nearest images for three seeded queries ({scorer.protocol.title}), in the first gallery draw. "
        "A green frame and a tick mark the same person.",
        {"True matches shown": right, "Rank-1 over all queries": overall},
    )
