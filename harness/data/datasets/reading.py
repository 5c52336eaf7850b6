"""SYSU-MM01, RegDB and LLCM, read as they are distributed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import InputError, MissingData, some
from harness.base.folders import Folder
from harness.data.index import DatasetIndex, Split
from harness.spec.dataset import Shot
from harness.spec.protocol import DATASET_TITLES

Trials = dict[int, tuple[list[Shot], list[Shot]]]  # training and test shots
SYSU_INFRARED_CAMERAS = (3, 6)


def read_sysu(tree: Folder, trials: range) -> Trials:
    def shots(people: list[str]) -> list[Shot]:
        return [
            Shot(path, person, str(camera), camera in SYSU_INFRARED_CAMERAS)
            for person in people
            for camera in range(1, 7)
            for path in tree.images(f"cam{camera}/{person}")
        ]

    train = tree.listed_people("exp/train_id.txt") + tree.listed_people("exp/val_id.txt")
    return {1: (shots(train), shots(tree.listed_people("exp/test_id.txt")))}


def read_regdb(tree: Folder, trials: range) -> Trials:
    seen: dict[str, Shot] = {}

    def shots(split: str, trial: int) -> list[Shot]:
        return [
            seen.get(path) or seen.setdefault(path, Shot(path, _person(path), modality, modality == "thermal"))
            for modality in ("visible", "thermal")
            for path in tree.listed_paths(f"idx/{split}_{modality}_{trial}.txt")
        ]

    return {trial: (shots("train", trial), shots("test", trial)) for trial in trials}


def read_llcm(tree: Folder, trials: range) -> Trials:
    train = [
        Shot(path, _person(path), "", modality == "nir")
        for modality in ("vis", "nir")
        for path in tree.listed_paths(f"idx/train_{modality}.txt")
    ]
    test = [
        Shot(path, person, str(camera), modality == "nir")
        for person in tree.listed_people("idx/test_id.txt")
        for modality in ("vis", "nir")
        for camera in range(1, 10)
        for path in tree.images(f"test_{modality}/cam{camera}/{person}")
    ]
    return {1: (train, test)}


def _person(path: str) -> str:
    """The person is the folder: an index's labels start again at 0 in every file."""
    if path.count("/") < 2:
        raise InputError(f"An index lists {path!r}, not modality/person/image. Copy it from the dataset's download.")
    return path.split("/")[-2]


@dataclass(frozen=True)
class Layout:
    read: Callable[[Folder, range], Trials]
    landmarks: set[str]  # any of these marks the dataset's own folder
    counts: tuple[int, ...]  # people, visible and infrared images for training, then the same for testing
    obtain: str


LAYOUTS = {
    "sysu": Layout(
        read_sysu,
        {"exp", "cam1"},
        (395, 22_258, 11_909, 96, 6_775, 3_803),
        "Its makers release it under a signed agreement: see github.com/wuancong/SYSU-MM01.",
    ),
    "regdb": Layout(
        read_regdb,
        {"idx", "visible"},
        (206, 2_060, 2_060, 206, 2_060, 2_060),
        "Request DBPerson-Recog-DB1 at dm.dongguk.edu/link.html; github.com/mangye16/Cross-Modal-Re-ID-baseline "
        "explains how to get the copy with the idx folder.",
    ),
    "llcm": Layout(
        read_llcm,
        {"idx", "test_vis"},
        (713, 16_946, 13_975, 351, 8_680, 7_166),
        "Its makers release it under a signed agreement: see github.com/ZYK100/LLCM.",
    ),
}


def read_layout(name: str, folder: Path, trials: range) -> DatasetIndex:
    tree = Folder(folder)
    listed = LAYOUTS[name].read(tree, trials)
    shots = sorted({shot for split in listed.values() for part in split for shot in part})
    position = {shot: index for index, shot in enumerate(shots)}
    splits = {}
    for trial, (train, test) in listed.items():
        if both := {shot.person for shot in train} & {shot.person for shot in test}:
            raise InputError(
                f"{folder}, trial {trial}: {some(sorted(both))} are listed for both training and testing. "
                "Copy the index files from the dataset's download."
            )
        splits[trial] = Split(sorted({position[s] for s in train}), sorted({position[s] for s in test}))
    return DatasetIndex(name, folder, shots, tree.files([shot.path for shot in shots]), splits)


def read_released(name: str, data_root: Path) -> DatasetIndex:
    """Refuses a copy with other counts than the release: its scores would not be comparable."""
    dataset = read_layout(name, locate(name, data_root), range(1, 11))
    for trial in dataset.splits:
        pairs = zip(dataset.counts(trial).items(), LAYOUTS[name].counts, strict=True)
        if wrong := [f"{what}: expected {due:,}, found {found:,}" for (what, found), due in pairs if found != due]:
            where = f"{dataset.folder}, trial {trial}," if len(dataset.splits) > 1 else dataset.folder
            raise InputError(f"{where} is not the whole {dataset.title} ({'; '.join(wrong)}). Unpack it again.")
    return dataset


def locate(name: str, data_root: Path) -> Path:
    """The dataset's folder under the root, or the root itself, allowing one extra level from unpacking."""

    def children(folder: Path) -> list[Path]:
        return sorted(child for child in folder.iterdir() if child.is_dir())

    def is_named(folder: Path) -> bool:
        return re.sub("[^a-z0-9]", "", folder.name.lower()) in (name, title.lower().replace("-", ""))

    title = DATASET_TITLES[name]
    nearby = children(data_root)
    named = list(filter(is_named, [*nearby, data_root]))
    named = named or [inner for outer in nearby for inner in outer.glob("*/") if is_named(inner)]
    for outer in named:
        for folder in (outer, *children(outer)):
            if LAYOUTS[name].landmarks & {child.name.lower() for child in children(folder)}:
                return folder
    raise MissingData(f"{title} is not in {data_root}. {LAYOUTS[name].obtain} Unpack it as {data_root / title}.")
