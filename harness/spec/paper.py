"""A paper: its tables and figures, the numbers that it published, and what is known about them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from harness.base.errors import require, require_name
from harness.base.serialisation import NOT_STORED, check_fields
from harness.spec.artifacts import Artifact, Declared, Picture, Table
from harness.spec.published import Published, read_published


@dataclass(frozen=True, kw_only=True)
class Paper:
    id: str  # begins its artifacts' ids
    title: str  # the short name that pages use
    doi: str = ""
    artifacts: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)
    ablations: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)  # more, which that target also runs
    assumptions: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)  # the tables of that target
    headline: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)  # likewise
    rivals: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)  # likewise
    controls: tuple[Artifact, ...] = field(default=(), metadata=NOT_STORED)  # likewise: one for each dataset
    curves: Path | None = field(default=None, metadata=NOT_STORED)  # a CSV file of released logs' test mAP
    published: tuple[Path, ...] = field(default=(), metadata=NOT_STORED)  # CSV files
    published_from: str = ""  # a sentence on where those numbers were read
    published_in_full: bool = True  # else a missing number may be in the paper, and other sources stand in
    inconsistencies: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_fields(self)
        require_name("paper", self.id)
        for artifact in (*self.artifacts, *self.ablations, *self.unlisted):
            require(artifact.paper == self.id, f"The id of {artifact.id} must begin with its paper's: {self.id}/.")
        for file in self.published:
            require(file.is_file(), f"{self.title}'s published numbers {file} do not exist.")

    @property
    def listed(self) -> list[Declared]:
        """Its tables come first and then its figures, each in the order of their numbers."""

        def place(artifact: Declared) -> tuple[bool, int]:
            return artifact.noun != "table", int(re.sub(r"\D", "", artifact.number) or 0)

        return sorted(_declared(*self.artifacts, *self.ablations), key=place)

    @property
    def unlisted(self) -> list[Declared]:
        """These are tables of ours about it, which the paper does not print."""
        return _declared(*self.assumptions, *self.headline, *self.rivals, *self.controls)

    def numbers(self) -> list[Published]:
        ids = [artifact.id for artifact in (*self.listed, *self.unlisted)]
        return [number for file in self.published for number in read_published(file, ids)]


def _declared(*artifacts: Artifact) -> list[Declared]:
    """A Paper's fields have the base type, because msgspec cannot read a class with a union of dataclasses."""
    return [artifact for artifact in artifacts if isinstance(artifact, Table | Picture)]
