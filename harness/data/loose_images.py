"""Images that are no dataset: those under a folder, or in a list."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError, require
from harness.base.folders import Folder
from harness.base.sheets import read_sheet
from harness.data.datasets.manifest import (
    COLUMN_ALIASES,
    IS_INFRARED,
    LARGEST_IMAGE_COUNT,
    is_junk,
    listed_file,
    meaning,
)


class LooseImage(NamedTuple):
    path: str  # as it is shown
    file: str
    infrared: bool | None
    person: str = ""

    def modality(self, typed: str | None, option: str = "--modality") -> bool:
        """Says whether the image is infrared. What the user typed wins."""
        if typed is None and self.infrared is None:
            raise InputError(f"Nothing says whether {self.file} is visible or infrared. Give {option}.")
        return IS_INFRARED[typed] if typed else bool(self.infrared)


def named_modality(folders: tuple[str, ...]) -> bool | None:
    named = {IS_INFRARED[name.lower()] for name in folders if name.lower() in IS_INFRARED}
    return named.pop() if len(named) == 1 else None


def images_under(folder: Path) -> list[LooseImage]:
    images = []
    for path in islice(Folder(folder).images_below(), LARGEST_IMAGE_COUNT + 1):
        *above, _ = path.split("/")
        images.append(LooseImage(path, f"{folder}/{path}", named_modality((folder.absolute().name, *above))))
    require(bool(images), f"There are no images under {folder}.")
    require(
        len(images) <= LARGEST_IMAGE_COUNT, f"{folder} holds more images than the limit of {LARGEST_IMAGE_COUNT:,}."
    )
    return images


def images_listed(manifest: Path) -> list[LooseImage]:
    """Reads every row of a manifest, which needs only the column `path`."""
    lines = read_sheet(manifest, ("path",), COLUMN_ALIASES)
    folder = Folder(manifest.parent.resolve())
    require(
        len(lines) <= LARGEST_IMAGE_COUNT, f"{manifest} lists more images than the limit of {LARGEST_IMAGE_COUNT:,}."
    )
    images = []
    for line in lines:
        path, file = listed_file(line.cells["path"], folder)
        infrared = meaning(line, "modality", IS_INFRARED) if line.cells.get("modality") else None
        identity = line.cells.get("identity", "")
        images.append(LooseImage(path, file, infrared, "" if is_junk(identity) else identity))
    return images
