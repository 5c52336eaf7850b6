"""A dataset, as it is declared."""

from typing import NamedTuple

MODALITIES = ("visible", "infrared")


class Shot(NamedTuple):
    path: str  # relative to the dataset's folder, with forward slashes
    person: str
    camera: str
    infrared: bool
