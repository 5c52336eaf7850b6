"""Images that are no dataset: those under a folder, or in a list."""

import os
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError, require
from harness.base.folders import Folder, is_image
from harness.base.sheets import read_sheet
from harness.data.datasets.manifest import COLUMN_ALIASES, IS_INFRARED, LARGEST_IMAGE_COUNT, listed_file, meaning


class LooseImage(NamedTuple):
    path: str  # as it is shown
    file: str
    infrared: bool | None
    person: str = ""

    def modality(self, typed: str | None) -> bool:
        """Says whether the image is infrared. What the user typed wins."""
        if typed is None and self.infrared is None:
            raise InputError(
                f"The folders above {self.file} do not say whether it is visible or infrared. Give --modality."
            )
        return IS_INFRARED[typed] if typed else bool(self.infrared)


def named_modality(folders: tuple[str, ...]) -> bool | None:
    named = {IS_INFRARED[name.lower()] for name in folders if name.lower() in IS_INFRARED}
    return named.pop() if len(named) == 1 else None


def images_under(folder: Path) -> list[LooseImage]:
    images = []
    for above, _, names in sorted(os.walk(folder)):
        parts = Path(above).relative_to(folder).parts
        infrared = named_modality((folder.absolute().name, *parts))
        for name in sorted(filter(is_image, names)):
            images.append(LooseImage("/".join([*parts, name]), f"{above}/{name}", infrared))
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
        images.append(LooseImage(path, file, infrared, line.cells.get("identity", "")))
    return images
