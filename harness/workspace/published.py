"""Published numbers that stay with a workspace: each paper's, and those that a user supplies."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from harness.base.files import digest
from harness.spec.paper import Paper
from harness.spec.published import Published
from harness.workspace.problems import write_record
from harness.workspace.records import FORMAT, SuppliedNumbers
from harness.workspace.store import Workspace


@dataclass(frozen=True)
class StoredPaper:
    """A file in papers/: what a report needs of a paper whose plugin is not there."""

    paper: Paper
    numbers: tuple[Published, ...]
    given: float = 0
    format: int = FORMAT


def save_paper(workspace: Workspace, paper: Paper, numbers: list[Published]) -> None:
    write_record(workspace.root / "papers" / f"{paper.id}.json", StoredPaper(paper, tuple(numbers), time.time()))


def stored_papers(workspace: Workspace) -> list[StoredPaper]:
    return workspace.problems.read_all(workspace.root / "papers", StoredPaper)


def save_published(workspace: Workspace, source: Path, numbers: list[Published]) -> None:
    """The same file, supplied again, replaces its numbers."""
    name = f"{source.name}-{digest(str(source.resolve()))[:8]}.json"
    write_record(workspace.root / "published" / name, SuppliedNumbers(given=time.time(), numbers=numbers))


def supplied_published(workspace: Workspace) -> list[Published]:
    files = workspace.problems.read_all(workspace.root / "published", SuppliedNumbers)
    numbers = []
    for file in sorted(files, key=lambda file: file.given):
        numbers += [number for number in file.numbers if math.isfinite(number.value)]  # format 1 let 1e999 in
    return numbers
