"""The demo's datasets: generated pedestrians, written in a real dataset's layout and read by its real reader."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
lazy from numpy.random import default_rng

from harness.base.console import with_progress
from harness.base.files import write_text
lazy from harness.data.demo.pedestrians import invent, photograph

IDENTITIES = range(1, 121)
TRAIN = IDENTITIES[:90]
TEST = IDENTITIES[90:]
MASKS = "masks"


class Frame(NamedTuple):
    path: str
    identity: int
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
    random = default_rng(seed)
    pedestrians = {identity: invent(random) for identity in IDENTITIES}
    for frame in with_progress(frames, "Drawing the demo's pedestrians"):
        image, mask = photograph(pedestrians[frame.identity], frame.camera, frame.infrared, random)
        for drawing, file in ((image, root / frame.path), (mask, root / MASKS / frame.path)):
            file.parent.mkdir(parents=True, exist_ok=True)
            drawing.save(file, compress_level=1)


def write_identities(file: Path, identities: range) -> None:
    write_text(file, ",".join(map(str, identities)), durable=False)


def write_paths(file: Path, frames: Sequence[Frame]) -> None:
    write_text(file, "".join(f"{frame.path} {frame.identity}\n" for frame in frames), durable=False)
