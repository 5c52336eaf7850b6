"""Whether masks look like people: shares by modality, and a contact sheet."""

from pathlib import Path

import numpy as np
from PIL import Image

from harness.base.errors import InputError
from harness.base.files import replacing
from harness.data.index import DatasetIndex

PLAUSIBLE_AREA = (0.15, 0.8)  # of the crop
PLAUSIBLE_HEIGHT = 0.6  # of the crop's rows
PLAUSIBLE_HEAD = 0.5  # of the top tenth; more has taken in the background
SPECK = 0.02  # of the crop; a smaller mask shows no shape
FILLED_SIDES = 0.9  # of the crop's left and right edges; a mask that fills more shows no shape
SHEET_COLUMNS = 10
SHEET_ROWS_PER_MODALITY = 2
Review = dict[str, dict[str, float]]


def review(dataset: DatasetIndex, masks: np.ndarray) -> Review:
    """Counts each modality's masks, and the shares that are blank and implausible (blank included)."""
    by_modality = {}
    for modality, shots in dataset.by_modality(dataset.trained_shots()).items():
        area = np.array([np.count_nonzero(masks[index]) for index in shots]) / masks[0].size
        height = np.array([masks[index].any(axis=(1, 2)).mean() for index in shots])
        head = np.array([masks[index, : masks.shape[1] // 10].mean() for index in shots]) / 255
        plausible = (area >= PLAUSIBLE_AREA[0]) & (area <= PLAUSIBLE_AREA[1])
        plausible &= (height >= PLAUSIBLE_HEIGHT) & (head <= PLAUSIBLE_HEAD)
        sides = np.array([masks[index][:, [0, -1]].mean() for index in shots]) / 255
        blank = (area < SPECK) | (sides > FILLED_SIDES)
        by_modality[modality] = {
            "masks": len(shots),
            "blank": float(blank.mean()),
            "implausible": float(1 - plausible.mean()),
        }
    return by_modality


def describe(reviewed: Review) -> str:
    return "; ".join(
        f"{modality} {shares['blank']:.0%} blank and {shares['implausible']:.0%} implausible of {shares['masks']:,}"
        for modality, shares in reviewed.items()
    )


def refuse_unusable(dataset: DatasetIndex, reviewed: Review) -> None:
    if any(shares["blank"] > 0.5 for shares in reviewed.values()):
        raise InputError(
            f"Most masks of one modality of {dataset.title} are blank, specks or inverted ({describe(reviewed)}), "
            "so the shape pass would learn nothing from it. "
            "Supply masks that are white on the person and black elsewhere with --masks."
        )


def write_contact_sheet(file: Path, dataset: DatasetIndex, images: np.ndarray, masks: np.ndarray) -> None:
    """Draws seeded examples of each modality, each beside its mask."""
    random = np.random.default_rng(0)
    rows = []
    for shots in dataset.by_modality(dataset.trained_shots()).values():
        picked = np.resize(random.permutation(shots), (SHEET_ROWS_PER_MODALITY, SHEET_COLUMNS))
        pairs = np.concatenate([images[picked], masks[picked].repeat(3, axis=-1)], axis=3)
        framed = np.pad(pairs, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=200)
        rows += [np.hstack(row) for row in framed]
    with replacing(file) as temporary:
        Image.fromarray(np.vstack(rows)).save(temporary)
