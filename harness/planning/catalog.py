"""Every declared paper and artifact, and the targets that name them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import paper_tables
from harness.base.errors import InputError, require, unknown
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import AddedRow, Declared, Picture, Row, Table, label_key
from harness.spec.dataset import dataset_named
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Published
from harness.spec.run import changed_fields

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
        ours = [a for a in of_papers if isinstance(a, Table) and self.papers[a.paper] in vars(paper_tables).values()]
        for addition in (value for value in declared if isinstance(value, AddedRow)):
            if not isinstance(table := self.artifacts.get(addition.table), Table):
                raise unknown("table", addition.table, (a.id for a in self.artifacts.values() if isinstance(a, Table)))
            self.artifacts[table.id] = replace(
                table, rows=(*table.rows, _with_numbers(addition.row, ours, is_added=True))
            )
        for name, table in self.artifacts.items():
            if isinstance(table, Table) and table.paper not in {own.paper for own in ours}:
                rows = tuple(_with_numbers(row, ours, is_added=row.is_added) for row in table.rows)
                self.artifacts[name] = replace(table, rows=rows)
        self.listed = [a for a in self.artifacts.values() if a.id not in {table.id for table in unlisted}]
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
        quoting = [a for a in self.listed if isinstance(a, Table) and any(row.on_request for row in a.rows)]
        return found | {
            **{name: [artifact] for name, artifact in self.artifacts.items()},
            "all": self.listed,
            "ablations": [self.artifacts[a.id] for paper in papers for a in paper.listed if a in paper.ablations],
            "assumptions": [self.artifacts[table.id] for paper in papers for table in paper.assumptions],
            "headline": [self.artifacts[table.id] for paper in papers for table in paper.headline],
            "rivals": [
                *(self.artifacts[table.id] for paper in papers for table in paper.rivals),
                *(replace(table, is_only_shown=True) for table in quoting),
            ],
        }

    def select(self, names: Sequence[str]) -> list[Declared]:
        targets = self.targets()
        selected: dict[str, Declared] = {}
        for typed in names:
            name = typed if typed in targets else typed.lower().replace("figure", "fig")
            if name not in targets:
                raise unknown("target", typed, sorted(targets, key=lambda target: ("/" in target, target)))
            selected |= {a.id: a for a in targets[name] if not (a.id in selected and is_only_shown(a))}
        return list(selected.values())


def is_only_shown(artifact: Declared) -> bool:
    return isinstance(artifact, Table) and artifact.is_only_shown


def _with_numbers(row: Row, ours: Sequence[Table], *, is_added: bool) -> Row:
    """A row finds our published numbers by its method. One that is only quoted finds a rival's by its label."""
    found = [
        (table.id, own.published_as or own.label)
        for table in sorted(ours, key=lambda table: not table.compares_methods)
        for own in table.rows
        if (
            row.method == own.method
            if row.method
            else table.compares_methods and label_key(row.label) == label_key(own.label)
        )
        and table.datasets
        and not row.changes
    ]
    comparisons = {table.id for table in ours if table.compares_methods}
    own_paper = [(LITERATURE, label) for table, label in found if table in comparisons][:1]
    if row.method and (released := vars(type(row.method)).get("released")) and not changed_fields(row.method):
        own_paper = [(LITERATURE, released.title)]
    own_paper = own_paper or ([] if row.method else [(LITERATURE, row.label)])
    return replace(row, is_added=is_added, printed_in=(*own_paper, *found))


def _check_picture(picture: Picture) -> None:
    """Its drawer's source is read and not imported, which would take seconds."""
    for name in picture.datasets:
        dataset_named(name)
    module, function = picture.drawer
    try:
        found = find_spec(module)
    except ImportError, ValueError:
        found = None
    source = Path(found.origin).read_bytes() if found and found.origin else b""
    require(f"def {function}(".encode() in source, f"{picture.id} is drawn by {picture.draw!r}, which is no function.")
