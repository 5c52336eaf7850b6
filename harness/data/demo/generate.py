"""The demo's datasets: generated pedestrians, written in the three real layouts and read by the real readers."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from harness.base.console import counted
from harness.base.files import write_text
from harness.data.datasets.reading import SYSU_INFRARED_CAMERAS
from harness.data.demo.pedestrians import invent, photograph
from harness.spec.profiles import trials

PEOPLE = range(1, 121)
TRAIN, TEST = PEOPLE[:90], PEOPLE[90:]
MASKS = "masks"


class Frame(NamedTuple):
    path: str
    person: int
    camera: int
    infrared: bool


def generate(name: str, folder: Path) -> None:
    """Does nothing if the folder is there: it appears only once it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        if folder.exists():
            return
        partial = folder.with_name(f".partial-{name}")
        shutil.rmtree(partial, ignore_errors=True)
        seed = list(_LAYOUTS).index(name)
        random = np.random.default_rng(seed)
        people = {person: invent(random) for person in PEOPLE}
        for frame in counted(list(_LAYOUTS[name](partial)), f"Drawing the demo's {name}"):
            pictures = photograph(people[frame.person], frame.camera, frame.infrared, random)
            for picture, file in zip(pictures, (partial / frame.path, partial / MASKS / frame.path), strict=True):
                file.parent.mkdir(parents=True, exist_ok=True)
                picture.save(file, compress_level=1)
        partial.rename(folder)


def _write_people(file: Path, people: range) -> None:
    write_text(file, ",".join(map(str, people)), durable=False)


def _write_paths(file: Path, frames: list[Frame]) -> None:
    write_text(file, "".join(f"{frame.path} {frame.person}\n" for frame in frames), durable=False)


def _sysu(folder: Path) -> Iterator[Frame]:
    for split, people in {"train": TRAIN[:70], "val": TRAIN[70:], "test": TEST}.items():
        _write_people(folder / f"exp/{split}_id.txt", people)
    for person in PEOPLE:
        for camera in range(1, 7):
            infrared = camera in SYSU_INFRARED_CAMERAS
            for n in range(3 if infrared else 2):
                yield Frame(f"cam{camera}/{person:04d}/{n + 1:04d}.png", person, camera, infrared)


def _regdb(folder: Path) -> Iterator[Frame]:
    for camera, modality in enumerate(("Visible", "Thermal")):
        frames = [Frame(f"{modality}/{p}/{n}.png", p, camera, camera == 1) for p in PEOPLE for n in range(5)]
        for trial in trials("regdb", "demo"):
            tested = set(np.random.default_rng(trial).choice(PEOPLE, len(TEST), replace=False).tolist())
            for split in ("train", "test"):
                listed = [frame for frame in frames if (frame.person in tested) == (split == "test")]
                _write_paths(folder / f"idx/{split}_{modality.lower()}_{trial}.txt", listed)
        yield from frames


def _llcm(folder: Path) -> Iterator[Frame]:
    _write_people(folder / "idx/test_id.txt", TEST)
    for modality in ("vis", "nir"):
        infrared = modality == "nir"
        train = [Frame(f"{modality}/{p:04d}/{n}.png", p, n, infrared) for p in TRAIN for n in range(1, 7)]
        _write_paths(folder / f"idx/train_{modality}.txt", train)
        yield from train
        for camera in (1, 2, 4):
            for person in TEST:
                for n in range(2):
                    yield Frame(f"test_{modality}/cam{camera}/{person:04d}/{n}.png", person, camera, infrared)


_LAYOUTS: dict[str, Callable[[Path], Iterator[Frame]]] = {"sysu": _sysu, "regdb": _regdb, "llcm": _llcm}
