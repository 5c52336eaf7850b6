"""Everything that a report shows, gathered from a workspace. Pages and exports all render these objects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

from harness.spec.artifacts import Column, Picture, Row, Table, label_key
from harness.spec.published import LITERATURE, Key, Published, by_key
from harness.workspace.published import supplied_published
from harness.workspace.requests import Request, Setting, current_requests
from harness.workspace.run import FORMAT, Json
from harness.workspace.store import Workspace
from reports.stored import StoredRun
from reports.verdicts.cells import Cell, fill_from_count, fill_from_runs, published_for
from reports.verdicts.claims import Judgement, judge

PAPER_TITLES = {"ssrl": "SSRL", "hiw": "HIW-Net", "deen": "DEEN"}
WIDEST_TABLE = 8  # columns


@dataclass
class Line:
    row: Row
    cells: list[Cell]

    @property
    def is_quoted(self) -> bool:
        return self.cells[0].state == "quoted"

    @property
    def runs(self) -> list[StoredRun]:
        return list({run.id: run for cell in self.cells for run in cell.runs}.values())


@dataclass
class Page:
    """One artifact under one setting."""

    request: Request
    lines: list[Line] = field(default_factory=list)
    judgements: list[Judgement] = field(default_factory=list)
    runs: list[StoredRun] = field(default_factory=list)
    record: Json | None = None  # the caption and numbers of what was drawn or counted
    folder: Path | None = None  # where that is
    literature: list[Published] = field(default_factory=list)

    @property
    def artifact(self) -> Table | Picture:
        return self.request.artifact

    @property
    def name(self) -> str:
        return f"{self.request.setting.key}-{self.artifact.paper}-{self.artifact.number}"

    @property
    def short_title(self) -> str:
        paper, number = PAPER_TITLES.get(self.artifact.paper, self.artifact.paper), self.artifact.number
        digits = number.removeprefix("table").removeprefix("fig")
        return f"{paper} {self.artifact.kind.capitalize()} {digits}" if digits.isdecimal() else paper

    @property
    def title(self) -> str:
        return f"{self.short_title}: {self.artifact.title}"

    @property
    def cells(self) -> list[Cell]:
        return [cell for line in self.lines for cell in line.cells]

    @property
    def rerun_lines(self) -> list[Line]:
        return [line for line in self.lines if not line.is_quoted]

    @property
    def claimed(self) -> list[tuple["Page", Judgement]]:
        return [(self, judged) for judged in self.judgements]

    @property
    def mask_sources(self) -> list[str]:
        return sorted({found["masks"] for run in self.runs for found in run.environments if "masks" in found})

    @cached_property
    def headings(self) -> dict[str, list[int]]:
        """The columns' positions, under each dataset and protocol."""
        columns = [cell.column for cell in self.lines[0].cells] if self.lines else []
        named = groupby(range(len(columns)), key=lambda position: self.heading(columns[position]))
        found: dict[str, list[int]] = {}
        for heading, positions in named:
            found[heading + " " * (heading in found) * len(found)] = list(positions)
        return found

    @property
    def blocks(self) -> list[dict[str, list[int]]]:
        """The headings, cut into tables that each fit a page."""
        blocks: list[dict[str, list[int]]] = []
        for heading, positions in self.headings.items():
            if not blocks or sum(map(len, blocks[-1].values())) + len(positions) > WIDEST_TABLE:
                blocks.append({})
            blocks[-1][heading] = positions
        return blocks

    @cached_property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for cell in self.cells for caveat in cell.caveats))

    def heading(self, column: Column) -> str:
        setting = self.request.setting
        heading = column.heading.replace("Own data", setting.dataset) if setting.manifest else column.heading
        return f"Generated stand-in for {heading}" if setting.generated and column.dataset else heading

    @cached_property
    def sources(self) -> list[tuple[str, str]]:
        """Each source and provenance of the published numbers shown."""
        return list(dict.fromkeys((c.published.source, c.published.provenance) for c in self.cells if c.published))

    @cached_property
    def leading(self) -> dict[Column, list[float]]:
        """In a comparison, the two best published numbers of each column."""
        found = defaultdict(set)
        for cell in self.cells if getattr(self.artifact, "compares_methods", False) else []:
            if cell.published and not cell.column.published_as:
                found[cell.column].add(cell.published.value)
        return {column: sorted(values, reverse=True)[:2] for column, values in found.items() if len(values) > 1}

    @property
    def progress(self) -> str:
        if self.record:
            return "drawn" if isinstance(self.artifact, Picture) else "counted"
        states = [cell.state for line in self.rerun_lines for cell in line.cells]
        troubles = sorted({run.state for run in self.runs} & {"failed", "collapsed"})
        if "finished" in states or "partial" in states:
            rows = self.rerun_lines
            done = sum(all(cell.state == "finished" for cell in line.cells) for line in rows)
            return ", ".join(["complete" if done == len(rows) else f"{done} of {len(rows)} rows", *troubles])
        return ", ".join(troubles) or ("blocked" if self.request.blocked else "not run")


@dataclass
class Section:
    setting: Setting
    pages: list[Page]
    was_requested: bool = True

    @property
    def judgements(self) -> list[tuple[Page, Judgement]]:
        return [pair for page in self.pages for pair in page.claimed]


@dataclass
class Report:
    sections: list[Section]
    runs: list[StoredRun]
    tolerance: float

    @property
    def pages(self) -> list[Page]:
        return [page for section in self.sections for page in section.pages]

    @property
    def exported_pages(self) -> list[Page]:
        """The papers' own tables are left out of a workspace that holds only other settings."""
        sections = [section for section in self.sections if section.was_requested] or self.sections
        return [page for section in sections for page in section.pages]

    @cached_property
    def pages_by_run(self) -> dict[str, list[Page]]:
        found = defaultdict(list)
        for page in self.pages:
            for run in page.runs:
                found[run.id].append(page)
        return found

    def other_readings(self, page: Page) -> list[Page]:
        """The `assumptions` tables of the same paper and setting."""
        alike = [
            p
            for p in self.pages
            if (p.request.setting, p.artifact.paper) == (page.request.setting, page.artifact.paper)
        ]
        return [p for p in alike if getattr(p.artifact, "against_first_row", False) and p is not page]

    def to_json(self) -> Json:
        pages = self.exported_pages
        return {
            "format": FORMAT,
            "tolerance": self.tolerance,
            "cells": [cell.to_json() for page in pages for cell in page.cells],
            "claims": [judged.to_json() for page in pages for judged in page.judgements],
            "pictures": [
                {
                    "artifact": page.artifact.id,
                    "profile": page.request.setting.profile,
                    "numbers": page.record["numbers"],
                }
                for page in pages
                if page.record and isinstance(page.artifact, Picture)
            ],
        }

    def failures(self) -> list[str]:
        """What `report --check` fails on. A number with two readings fails only if both do."""
        found = []
        for page in self.pages:
            where = f"{page.artifact.id} ({page.request.setting.title})"
            readings = defaultdict(list)
            for cell in page.cells:
                if cell.verdict:
                    readings[cell.published].append(cell)
            for first, *others in readings.values():
                if all(cell.verdict in ("higher", "lower") for cell in (first, *others)):
                    column = f"{first.column.heading}, {first.column.title}"
                    found.append(f"{where}: {first.row.label}, {column} is {first.verdict} ({first.gap_text})")
            found += [f"{where}: contradicted: {j.claim.text}" for j in page.judgements if j.verdict == "contradicted"]
            expected = ("collapsed",) if getattr(page.artifact, "against_first_row", False) else ()
            lost = [run for run in page.runs if run.state in ("failed", "collapsed") and run.state not in expected]
            found += [f"{where}: {run.label} {run.state}" for run in lost]
        return found


def gather(
    workspace: Workspace,
    declared: Sequence[Table | Picture],
    published: Sequence[Published],
    tolerance: float,
) -> Report:
    """`declared` gives the order, and shows as not run what the papers have and the workspace lacks."""
    runs = [StoredRun(run) for run in workspace.runs()]
    by_group = defaultdict(list)
    for run in runs:
        by_group[run.run.record["group"]].append(run)
    supplied = supplied_published(workspace)
    numbers = by_key([*published, *supplied])

    requests: dict[Setting, dict[str, Request]] = defaultdict(dict)
    for request in current_requests(workspace):
        requests[request.setting][request.artifact.id] = request
    requested = set(requests)
    requests[Setting()] = {artifact.id: Request(Setting(), artifact) for artifact in declared} | requests[Setting()]

    order = {artifact.id: position for position, artifact in enumerate(declared)}
    sections = []
    for setting in sorted(requests, key=lambda s: (s not in requested, not s.is_reproduction, s.title)):
        own = sorted(requests[setting].values(), key=lambda request: order.get(request.artifact.id, len(order)))
        pages = [_page(request, workspace, by_group, numbers, supplied, tolerance) for request in own]
        sections.append(Section(setting, pages, setting in requested))
    return Report(sections, runs, tolerance)


def _page(
    request: Request,
    workspace: Workspace,
    by_group: dict[str, list[StoredRun]],
    numbers: dict[Key, Published],
    supplied: list[Published],
    tolerance: float,
) -> Page:
    groups = [group for rows in request.groups.values() for trials in rows.values() for group in trials]
    page = Page(request, runs=[run for group in dict.fromkeys(groups) for run in by_group[group]])
    if request.picture:
        page.record, page.folder = workspace.picture(request.picture), workspace.picture_folder(request.picture)
    table = request.artifact
    if not isinstance(table, Table):
        return page

    def cell_of(row: Row, column: Column) -> Cell:
        cell = Cell(request, row, column, published_for(request, row, column, numbers))
        if not row.rerun:
            cell.state = "quoted"
        elif page.record:
            fill_from_count(cell, page.record["numbers"][row.label][column.metric])
        elif trials := request.groups.get(column.dataset, {}).get(row.label):
            fill_from_runs(cell, [by_group[group] for group in trials], tolerance)
        elif column.dataset in request.blocked:
            cell.state = "blocked"
        return cell

    rows = [*table.rows, *(_added_rows(table, supplied) if not request.setting.dataset else [])]
    page.lines = [Line(row, [cell_of(row, column) for column in table.columns]) for row in rows]
    for claim in table.claims:
        position = table.columns.index(claim.column)
        page.judgements.append(judge(request, claim, {line.row.label: line.cells[position] for line in page.lines}))
    if table.compares_methods:
        page.literature = [n for n in numbers.values() if n.artifact == LITERATURE and n.dataset in table.datasets]
    return page


def _added_rows(table: Table, supplied: list[Published]) -> list[Row]:
    """Rows that only a user's file of published numbers has."""
    known = {label_key(label) for row in table.rows for label in (row.label, row.published_as)}
    added = {label_key(n.row): Row(n.row) for n in supplied if n.artifact == table.id}
    return [row for key, row in added.items() if key not in known]
