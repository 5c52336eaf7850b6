"""Everything that a report shows. Pages and exports all render these objects."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby
from pathlib import Path

from harness.base.console import plural
from harness.planning.estimates import time_left
from harness.scores.runs import StoredRun
from harness.scores.versions import Version
from harness.spec.artifacts import Column, Declared, Picture, Row
from harness.spec.dataset import dataset_title
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Published
from harness.spec.run import run_id
from harness.spec.setting import Setting
from harness.workspace.merge import mixed_masks
from harness.workspace.records import TROUBLED, DrawingRecord
from harness.workspace.requests import Request
from harness.workspace.store import Workspace
from reports.cells import Cell
from reports.claims import ShownClaim
from reports.edits import edits_in_brief, edits_in_full

UNFINISHED_STATES = frozendict(
    {state: state for state in ("running", "interrupted", *TROUBLED)} | {"pending": "not started"}
)


@dataclass(frozen=True)
class DeletedRun:
    """A run that was asked for, and whose folder or spec is gone. It has no page."""

    id: str
    label: str
    seed: int
    trial: int
    state: str = "lost"


AskedRun = StoredRun | DeletedRun


class RunCount:
    """Every page counts runs through this, so that they all agree."""

    def __init__(self, runs: Iterable[AskedRun]) -> None:
        self.states = Counter({run.id: run.state for run in runs}.values())

    @property
    def is_short(self) -> bool:
        return self.states["finished"] < self.states.total()

    @property
    def has_trouble(self) -> bool:
        return any(self.states[state] for state in TROUBLED)

    @property
    def text(self) -> str:
        others = [f"{self.states[state]} {word}" for state, word in UNFINISHED_STATES.items() if self.states[state]]
        return ", ".join([f"{self.states['finished']} of {plural(self.states.total(), 'run')} finished", *others])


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

    @cached_property
    def runs_by_row(self) -> dict[tuple[str, str], list[AskedRun]]:
        """Gives, by dataset and row, every run that was asked for. Rows with none are left out."""
        by_row = {}
        for (dataset, label), trials in self.version.groups.items():
            runs: list[AskedRun] = [*(*group.runs for group in trials), *self._deleted_runs(dataset, label)]
            if runs:
                by_row[dataset, label] = sorted(runs, key=lambda run: (run.seed, run.trial))
        return by_row

    def _deleted_runs(self, dataset: str, label: str) -> Iterator[DeletedRun]:
        trials = self.version.groups[dataset, label]
        for trial, group in enumerate(trials, 1):
            parts = [f"{self.artifact.id} {label}"]
            if self.artifact.datasets != (dataset,):
                parts.append(dataset)
            if len(trials) > 1:
                parts.append(f"trial {trial}")
            for name in group.missing:
                seed = next(seed for seed in count() if run_id(group.name, seed) == name)
                yield DeletedRun(name, ", ".join([*parts, f"seed {seed}"]), seed, trial)

    @cached_property
    def asked_runs(self) -> list[AskedRun]:
        """These are its runs, and those that were deleted."""
        return list({run.id: run for runs in self.runs_by_row.values() for run in runs}.values())

    @property
    def short_rows(self) -> list[str]:
        """Names the rows that have a run which failed, collapsed, was lost or is unfinished."""
        return list(dict.fromkeys(label for (_, label), runs in self.runs_by_row.items() if RunCount(runs).is_short))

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
    def edits(self) -> list[str]:
        return edits_in_full(self.runs)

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
        return ", ".join([self._state(), *edits_in_brief(self.runs)])

    def _state(self) -> str:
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
        runs = RunCount(self.asked_runs)
        lacking = [runs.text] if runs.is_short else []
        lacking += [f"{dataset_title(name)} blocked" for name in self.request.blocked]
        rows_not_run = {label for _, label in groups.keys() - self.runs_by_row.keys()}
        if rows_not_run and self.asked_runs:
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
class SetAside:
    """The built-in papers, in a workspace that holds only a user's own work. They get no pages there."""

    papers: list[Paper]
    command: str  # that starts on them


@dataclass(frozen=True)
class Report:
    sections: list[Section]
    runs: list[StoredRun]
    requests: list[Request]  # oldest first
    tolerance: float
    papers: list[Paper]
    workspace: Workspace
    set_aside: SetAside | None = None

    @property
    def problems(self) -> list[str]:
        """These are the ones found so far: some files are read only when a page needs them."""
        return self.workspace.problems.described(self.workspace.root)

    @property
    def question(self) -> str:
        aside = self.set_aside.papers if self.set_aside else []
        titles = [paper.title for paper in self.papers if (paper.doi or paper.listed) and paper not in aside]
        if not titles:
            return "Your results"
        *others, last = titles
        return f"Do {', '.join(others)} and {last} reproduce?" if others else f"Does {last} reproduce?"

    @cached_property
    def pages(self) -> list[Page]:
        return [*section.pages for section in self.sections]

    @cached_property
    def asked_runs(self) -> list[AskedRun]:
        """These are the workspace's runs, and the deleted ones that some page still lacks."""
        deleted = {run.id: run for page in self.pages for run in page.asked_runs if isinstance(run, DeletedRun)}
        return [*self.runs, *deleted.values()]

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

    def other_readings(self, page: Page) -> list[Page]:
        """Gives the tables of readings of the same paper and setting."""
        return [
            other
            for other in self.pages
            if other is not page and other.artifact.kind == "readings"
            if (other.request.setting, other.artifact.paper) == (page.request.setting, page.artifact.paper)
        ]
