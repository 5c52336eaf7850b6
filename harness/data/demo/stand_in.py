"""The demo's datasets: generated pedestrians, written in a real dataset's layout and read by its real reader."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from harness.base.console import counted
from harness.base.files import write_text

PEOPLE = range(1, 121)
TRAIN, TEST = PEOPLE[:90], PEOPLE[90:]
MASKS = "masks"


class Frame(NamedTuple):
    path: str
    person: int
    camera: int
    infrared: bool


def generate(write: Callable[[Path], None], root: Path) -> None:
    """Does nothing if the folder is there: it appears only once it is whole."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.parent / ".lock"):
        if not root.exists():
            partial = root.with_name(f".partial-{root.name}")
            shutil.rmtree(partial, ignore_errors=True)
            write(partial)
            partial.rename(root)


def draw(root: Path, frames: Sequence[Frame], seed: int) -> None:
    from numpy.random import default_rng

    from harness.data.demo.pedestrians import invent, photograph

    random = default_rng(seed)
    people = {person: invent(random) for person in PEOPLE}
    for frame in counted(frames, "Drawing the demo's pedestrians"):
        pictures = photograph(people[frame.person], frame.camera, frame.infrared, random)
        for picture, file in zip(pictures, (root / frame.path, root / MASKS / frame.path), strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file, compress_level=1)


def write_people(file: Path, people: range) -> None:
    write_text(file, ",".join(map(str, people)), durable=False)


def write_paths(file: Path, frames: Sequence[Frame]) -> None:
    write_text(file, "".join(f"{frame.path} {frame.person}\n" for frame in frames), durable=False)
