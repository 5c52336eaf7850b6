"""Everything that a report shows. Pages and exports all render these objects."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from harness.base.console import plural
from harness.planning.estimates import time_left
from harness.scores.runs import StoredRun
from harness.scores.versions import Version
from harness.spec.artifacts import Column, Declared, Picture, Row
from harness.spec.dataset import dataset_title
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Published
from harness.spec.setting import Setting
from harness.workspace.merge import mixed_masks
from harness.workspace.records import TROUBLED, DrawingRecord
from harness.workspace.requests import Request
from harness.workspace.store import Workspace
from reports.cells import Cell
from reports.claims import ShownClaim


@dataclass(frozen=True)
class Line:
    row: Row
    cells: Sequence[Cell]


@dataclass(frozen=True, eq=False)
class Page:
    """Shows one version of an artifact."""

    version: Version
    lines: Sequence[Line]  # a picture has none
    claims: Sequence[ShownClaim]
    is_open: bool  # further repeats could still decide something

    @property
    def request(self) -> Request:
        return self.version.request

    @property
    def artifact(self) -> Declared:
        return self.request.artifact

    @property
    def name(self) -> str:
        return self.version.name

    @property
    def inputs(self) -> str:
        return self.version.inputs

    @property
    def runs(self) -> list[StoredRun]:
        return self.version.runs

    @property
    def record(self) -> DrawingRecord | None:
        return self.version.record

    @property
    def paper_title(self) -> str:
        return self.version.paper.title if self.version.paper else self.artifact.paper

    @property
    def short_title(self) -> str:
        digits = self.artifact.number.removeprefix("table").removeprefix("fig")
        if not digits.isdecimal():
            return self.paper_title
        return f"{self.paper_title} {self.artifact.noun.capitalize()} {digits}"

    @property
    def title(self) -> str:
        title = f"{self.short_title}: {self.artifact.title}"
        return f"{title} ({self.inputs})" if self.inputs else title

    @cached_property
    def cells(self) -> list[Cell]:
        return [*line.cells for line in self.lines]

    @property
    def rerun_lines(self) -> list[Line]:
        return [line for line in self.lines if not line.row.is_quoted]

    @property
    def literature(self) -> list[Published]:
        """A comparison lists what other sources report on its datasets."""
        if self.artifact.kind != "comparison":
            return []
        numbers, datasets = self.version.numbers.values(), self.artifact.datasets
        return [number for number in numbers if number.artifact == LITERATURE and number.dataset in datasets]

    @property
    def mask_sources(self) -> list[str]:
        return sorted({environment.masks for run in self.runs for environment in run.environments} - {""})

    @property
    def mixes_masks(self) -> bool:
        return bool(mixed_masks(run.run for run in self.runs))

    @cached_property
    def headings(self) -> dict[str, list[int]]:
        """Gives the columns' positions, under each dataset and protocol."""
        headings: dict[str, list[int]] = {}
        if not self.lines:
            return headings
        columns = self.artifact.columns
        for heading, positions in groupby(range(len(columns)), key=lambda position: self.heading(columns[position])):
            while heading in headings:  # it comes again further right, and needs a key of its own
                heading += " "
            headings[heading] = list(positions)
        return headings

    def heading(self, column: Column) -> str:
        setting = self.request.setting
        heading = column.heading.replace("Own data", setting.dataset) if setting.manifest else column.heading
        return f"Generated stand-in for {heading}" if setting.generated and not column.is_cost else heading

    @cached_property
    def progress(self) -> str:
        """Says its true state, in a few words."""
        lacking = self._lacking()
        if isinstance(self.artifact, Picture):
            return ", ".join(["drawn" if self.record else "not drawn", *lacking])
        if self.artifact.kind == "cost":
            return "counted" if self.record else "not counted"
        if lacking:
            return ", ".join(lacking)
        return "complete" if self.runs else "not run"

    def _lacking(self) -> list[str]:
        groups = self.version.groups
        states = Counter(run.state for run in self.runs) + Counter({"lost": len(self.version.missing)})
        lacking = []
        if states["finished"] < states.total():
            lacking.append(f"{states['finished']} of {plural(states.total(), 'run')}")
        lacking += [f"{states[state]} {state}" for state in ("running", "interrupted", *TROUBLED) if states[state]]
        lacking += [f"{dataset_title(name)} blocked" for name in self.request.blocked]
        rows_not_run = {label for (_, label), trials in groups.items() if not any(group.runs for group in trials)}
        if rows_not_run and states:
            lacking.append(f"{plural(len(rows_not_run), 'row')} not run")
        if self.lacks_scores:
            lacking.append("some columns not scored")
        if self.lines and groups and self.request.drawing and not self.record:
            lacking.append("cost not counted")
        if groups:
            lacking += [f"{dataset_title(name)} not run" for name in self.unasked_datasets]
        return lacking

    @property
    def lacks_scores(self) -> bool:
        return any(run.scores and not run.has_score(cell.column) for cell in self.cells for run in cell.all_runs)

    @property
    def unasked_datasets(self) -> list[str]:
        return [name for name in self.artifact.datasets if name not in {*self.request.groups, *self.request.blocked}]

    @property
    def is_all_asked_for(self) -> bool:
        groups, request = self.version.groups, self.request
        if self.unasked_datasets or self.lacks_scores or not (groups or request.drawing or request.blocked):
            return False
        return all(any(group.runs or group.missing for group in trials) for trials in groups.values())


@dataclass(frozen=True)
class Section:
    setting: Setting
    pages: list[Page]
    was_requested: bool = True


@dataclass(frozen=True)
class Report:
    sections: list[Section]
    runs: list[StoredRun]
    requests: list[Request]  # oldest first
    tolerance: float
    papers: list[Paper]
    workspace: Workspace

    @property
    def problems(self) -> list[str]:
        """These are the ones found so far: some files are read only when a page needs them."""
        return self.workspace.problems.described(self.workspace.root)

    @property
    def question(self) -> str:
        *others, last = [paper.title for paper in self.papers if paper.doi or paper.listed]
        return f"Do {', '.join(others)} and {last} reproduce?" if others else f"Does {last} reproduce?"

    @cached_property
    def pages(self) -> list[Page]:
        return [*section.pages for section in self.sections]

    @property
    def exported_pages(self) -> list[Page]:
        """The papers' own tables are left out of a workspace that holds only other settings."""
        sections = [section for section in self.sections if section.was_requested] or self.sections
        return [*section.pages for section in sections]

    @cached_property
    def controls(self) -> list[Cell]:
        """These are the control numbers that have a verdict."""
        return [cell for page in self.pages if page.artifact.kind == "control" for cell in page.cells if cell.verdict]

    @cached_property
    def rows_by_run(self) -> dict[str, list[tuple[Page, str]]]:
        """Gives each page that shows a run, with its row there."""
        places = defaultdict(list)
        for page in self.pages:
            for (_, label), trials in page.version.groups.items():
                for run in [*group.runs for group in trials]:
                    places[run.id].append((page, label))
        return places

    def drawing_folder(self, page: Page) -> Path:
        return self.workspace.drawing_folder(page.request.drawing)

    def time_left(self, run_ids: Iterable[str]) -> str:
        return time_left(self.workspace, [self.workspace.run(name) for name in run_ids])

    def with_its_rivals(self, page: Page) -> list[Page]:
        """Gives the page, and those whose commands train the rows that it only shows."""
        shown = page.request.all_groups() - page.request.own_groups()
        return [page, *(other for other in self.pages if shown & other.request.seeds.keys())]

    def other_readings(self, page: Page) -> list[Page]:
        """Gives the tables of readings of the same paper and setting."""
        return [
            other
            for other in self.pages
            if other is not page and other.artifact.kind == "readings"
            if (other.request.setting, other.artifact.paper) == (page.request.setting, page.artifact.paper)
        ]
