"""Every declared paper and artifact, and the names by which a command asks for them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import paper_tables
from harness.base.errors import require, unknown
from harness.planning.jobs import Target
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import AddedRow, Declared, Picture, Row, Table, label_key
from harness.spec.dataset import dataset_named
from harness.spec.maths import check_maths
from harness.spec.method import Method
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Published
from harness.spec.run import changed_fields

# Targets that gather artifacts of several papers. Each but `all` is named after the field of Paper that lists them.
GATHERING_TARGETS = frozendict(
    headline="each paper's main number, with a control",
    ablations="the papers' ablations and sweeps",
    controls="the number that tests the set-up on each dataset",
    all="every table and figure",
    assumptions="the papers under their other readings",
    rivals="every rival, under one protocol and where the papers quote it",
)
published_numbers = cache(Paper.numbers)


class Catalog:
    """Built-in papers are found as a plugin's are: at the top level of a module."""

    def __init__(self, plugins: Sequence[Path] = ()) -> None:
        declared = [*vars(module).values() for module in (paper_tables, *load_plugins(plugins))]
        self.papers: dict[str, Paper] = {}
        for paper in _of_type(Paper, declared):
            require(_are_alike(self.papers.setdefault(paper.id, paper), paper), f"Two papers have the id {paper.id!r}.")

        unlisted = [*paper.unlisted for paper in self.papers.values()]
        self.artifacts: dict[str, Declared] = {}
        for artifact in [*(*paper.listed for paper in self.papers.values()), *unlisted, *declared]:
            if isinstance(artifact, Table | Picture):
                first = self.artifacts.setdefault(artifact.id, artifact)
                require(_are_alike(first, artifact), f"Two artifacts have the id {artifact.id!r}. Give yours another.")
        self._link_to_our_tables(_of_type(AddedRow, declared))
        for picture in _of_type(Picture, self.artifacts.values()):
            _check_picture(picture)
        for artifact in self.artifacts.values():
            for text in (artifact.title, *(row.label for row in artifact.rows)):
                check_maths(text)

        unlisted_ids = {table.id for table in unlisted}
        self.listed = [artifact for artifact in self.artifacts.values() if artifact.id not in unlisted_ids]

    def _link_to_our_tables(self, additions: Sequence[AddedRow]) -> None:
        """Gives other tables' rows the numbers that the built-in papers print, and adds plugins' rows to ours."""
        printed = [*paper.listed for paper in _of_type(Paper, vars(paper_tables).values())]
        ours = [table for table in _of_type(Table, printed) if table.datasets]
        our_papers = {table.paper for table in ours}
        for table in _of_type(Table, self.artifacts.values()):
            if table.paper not in our_papers:
                self.artifacts[table.id] = replace(table, rows=tuple(_linked(row, ours) for row in table.rows))
        for addition in additions:
            tables = {table.id: table for table in _of_type(Table, self.artifacts.values())}
            if addition.table not in tables:
                raise unknown("table", addition.table, tables)
            table = tables[addition.table]
            added = replace(_linked(addition.row, ours), role="added")
            self.artifacts[table.id] = replace(table, rows=(*table.rows, added))

    def published(self) -> list[Published]:
        return [*published_numbers(paper) for paper in self.papers.values()]

    def methods(self) -> list[Method]:
        """Lists the method of every row, each once."""
        rows = [*artifact.rows for artifact in self.artifacts.values()]
        return list(dict.fromkeys(row.method for row in rows if row.method))

    def targets(self) -> dict[str, list[Target]]:
        ids: dict[str, list[str]] = defaultdict(list)
        for artifact in self.listed:
            for name in {artifact.number, artifact.paper}:
                ids[name].append(artifact.id)
        ids |= {name: [name] for name in self.artifacts}
        papers = self.papers.values()
        ids["all"] = [artifact.id for artifact in self.listed]
        ids["ablations"] = [artifact.id for paper in papers for artifact in paper.listed if artifact in paper.ablations]
        ids["assumptions"] = [table.id for paper in papers for table in paper.assumptions]
        ids["headline"] = [table.id for paper in papers for table in paper.headline]
        ids["controls"] = [table.id for paper in papers for table in paper.controls]
        ids["rivals"] = [table.id for paper in papers for table in paper.rivals]

        whole = {name: Target.of(artifact) for name, artifact in self.artifacts.items()}
        targets = {name: [whole[artifact] for artifact in artifacts] for name, artifacts in ids.items()}
        for artifact in self.listed:
            if any(row.role == "rival" and row.method for row in artifact.rows):  # so that it shows their runs
                targets["rivals"].append(Target(artifact, frozenset()))
        return targets

    def select(self, names: Sequence[str]) -> list[Target]:
        """An artifact that several names reach runs the rows of them all."""
        targets = self.targets()
        labels: dict[str, frozenset[str]] = defaultdict(frozenset)
        for typed in names:
            name = typed if typed in targets else typed.lower().replace("figure", "fig")
            if name not in targets:
                raise unknown("target", typed, sorted(targets, key=lambda target: ("/" in target, target)))
            for target in targets[name]:
                labels[target.artifact.id] |= target.labels
        return [Target(self.artifacts[artifact], rows) for artifact, rows in labels.items()]


def _are_alike(one: object, other: object) -> bool:
    """Two plugins that import one table each have their own classes for its methods."""
    return one is other or repr(one) == repr(other)


def _of_type[T](kind: type[T], values: Iterable[object]) -> list[T]:
    return [value for value in values if isinstance(value, kind)]


def _linked(row: Row, ours: Sequence[Table]) -> Row:
    """A row finds our published numbers by its method, and is then a control. A quoted one finds them by its label."""
    comparisons = [table for table in ours if table.kind == "comparison"]
    in_comparisons = _places_of(row, comparisons)
    elsewhere = _places_of(row, [table for table in ours if table.kind != "comparison"]) if row.method else []

    if row.method and (released := vars(type(row.method)).get("released")) and not changed_fields(row.method):
        in_its_own_paper = [(LITERATURE, released.title)]
    elif in_comparisons:
        in_its_own_paper = [(LITERATURE, in_comparisons[0][1])]
    else:
        in_its_own_paper = [] if row.method else [(LITERATURE, row.label)]

    printed_in = (*in_its_own_paper, *in_comparisons, *elsewhere)
    is_anothers = row.method and printed_in and row.role == "own"
    return replace(row, printed_in=printed_in, role="control" if is_anothers else row.role)


def _places_of(row: Row, tables: Sequence[Table]) -> list[tuple[str, str]]:
    def is_the_same(printed: Row) -> bool:
        if row.method:
            return row.method == printed.method and not row.changes
        return label_key(row.label) == label_key(printed.label)

    return [
        (table.id, printed.published_as or printed.label)
        for table in tables
        for printed in table.rows
        if is_the_same(printed)
    ]


def _check_picture(picture: Picture) -> None:
    """Its drawer's source is read and not imported, which would take seconds."""
    for name in picture.datasets:
        dataset_named(name)
    module, function = picture.drawer
    try:
        located = find_spec(module)
    except ImportError, ValueError:
        located = None
    source = Path(located.origin).read_bytes() if located and located.origin else b""
    require(f"def {function}(".encode() in source, f"{picture.id} is drawn by {picture.draw!r}, which is no function.")
