"""Every declared paper and artifact, and the targets that name them."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import paper_tables
from harness.base.errors import InputError, require, unknown
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import Declared, Picture, Table
from harness.spec.dataset import dataset_named
from harness.spec.paper import Paper
from harness.spec.published import Published

published_numbers = cache(Paper.numbers)


class Catalog:
    """Built-in papers are found as a plugin's are: at the top level of a module."""

    def __init__(self, plugins: Sequence[Path] = ()) -> None:
        declared = [value for module in (paper_tables, *load_plugins(plugins)) for value in vars(module).values()]
        self.papers: dict[str, Paper] = {}
        for paper in (value for value in declared if isinstance(value, Paper)):
            require(self.papers.setdefault(paper.id, paper) == paper, f"Two papers have the id {paper.id!r}.")
        of_papers = [artifact for paper in self.papers.values() for artifact in paper.listed]
        unlisted = [table for paper in self.papers.values() for table in paper.unlisted]
        self.artifacts: dict[str, Declared] = {}
        for artifact in (*of_papers, *unlisted, *declared):
            if isinstance(artifact, Table | Picture) and self.artifacts.setdefault(artifact.id, artifact) != artifact:
                raise InputError(f"Two artifacts have the id {artifact.id!r}. Give yours another.")
        self.listed = [artifact for artifact in self.artifacts.values() if artifact not in unlisted]
        for picture in (artifact for artifact in self.artifacts.values() if isinstance(artifact, Picture)):
            _check_picture(picture)

    def published(self) -> list[Published]:
        return [number for paper in self.papers.values() for number in published_numbers(paper)]

    def targets(self) -> dict[str, list[Declared]]:
        found: dict[str, list[Declared]] = {}
        for artifact in self.listed:
            for name in {artifact.number, artifact.paper}:
                found.setdefault(name, []).append(artifact)
        papers = self.papers.values()
        return found | {
            **{name: [artifact] for name, artifact in self.artifacts.items()},
            "all": self.listed,
            "ablations": [artifact for paper in papers for artifact in paper.listed if artifact in paper.ablations],
            "assumptions": [self.artifacts[table.id] for paper in papers for table in paper.assumptions],
            "headline": [self.artifacts[table.id] for paper in papers for table in paper.headline],
        }

    def select(self, names: Sequence[str]) -> list[Declared]:
        targets = self.targets()
        selected: dict[str, Declared] = {}
        for typed in names:
            name = typed if typed in targets else typed.lower().replace("figure", "fig")
            if name not in targets:
                raise unknown("target", typed, sorted(targets, key=lambda target: ("/" in target, target)))
            selected |= {artifact.id: artifact for artifact in targets[name]}
        return list(selected.values())


def _check_picture(picture: Picture) -> None:
    """Its drawer's source is read and not imported, which would take seconds."""
    for name in picture.datasets:
        dataset_named(name)
    module, function = picture.drawer
    try:
        found = find_spec(module)
    except (ImportError, ValueError):
        found = None
    source = Path(found.origin).read_bytes() if found and found.origin else b""
    require(f"def {function}(".encode() in source, f"{picture.id} is drawn by {picture.draw!r}, which is no function.")
