"""Everything that a report shows. Pages and exports all render these objects."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.console import plural
from harness.base.files import digest
from harness.spec.artifacts import Column, Picture, Row, Table
from harness.spec.dataset import dataset_title
from harness.spec.paper import Paper
from harness.spec.published import Published
from harness.workspace.merge import mixed_masks
from harness.workspace.records import TROUBLED, PictureRecord
from harness.workspace.requests import Request, Setting
from harness.workspace.store import Workspace
from reports.results_file import PictureResult, Results
from reports.stored import Group, StoredRun
from reports.verdicts.cells import Cell
from reports.verdicts.claims import Judgement

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class Line:
    row: Row
    cells: list[Cell]

    @property
    def is_quoted(self) -> bool:
        return self.cells[0].state == "quoted"


@dataclass
class Page:
    """One artifact under one setting, on one set of inputs."""

    request: Request
    paper: Paper | None = None
    inputs: str = ""  # what tells it from the artifact's other pages under this setting, if it has any
    is_latest: bool = True  # of those
    groups: dict[tuple[str, str], list[Group]] = field(default_factory=dict)  # by dataset and row: each trial's
    frame: DataFrame | None = None  # its counted lines, if it has any
    lines: list[Line] = field(default_factory=list)
    claimed_cells: list[Cell] = field(default_factory=list)  # those that claims can draw on: a picture has no lines
    judgements: list[Judgement] = field(default_factory=list)
    record: PictureRecord | None = None  # the caption and numbers of what was drawn or counted
    folder: Path | None = None  # where that is
    literature: list[Published] = field(default_factory=list)

    @property
    def artifact(self) -> Table | Picture:
        return self.request.artifact

    @cached_property
    def runs(self) -> list[StoredRun]:
        return list({r.id: r for trials in self.groups.values() for group in trials for r in group.runs}.values())

    @cached_property
    def missing(self) -> list[str]:
        """The ids of runs whose folder is gone."""
        return list(dict.fromkeys(name for trials in self.groups.values() for g in trials for name in g.missing))

    @cached_property
    def name(self) -> str:
        version = "" if self.is_latest else f"-{digest(self.request.groups)[:8]}"
        return f"{self.request.setting.key}-{self.artifact.paper}-{self.artifact.number}{version}"

    @property
    def paper_title(self) -> str:
        return self.paper.title if self.paper else self.artifact.paper

    @property
    def short_title(self) -> str:
        paper, number = self.paper_title, self.artifact.number
        digits = number.removeprefix("table").removeprefix("fig")
        return f"{paper} {self.artifact.kind.capitalize()} {digits}" if digits.isdecimal() else paper

    @property
    def title(self) -> str:
        return f"{self.short_title}: {self.artifact.title}" + (f" ({self.inputs})" if self.inputs else "")

    @property
    def cells(self) -> list[Cell]:
        return [cell for line in self.lines for cell in line.cells]

    @property
    def rerun_lines(self) -> list[Line]:
        return [line for line in self.lines if not line.is_quoted]

    @property
    def mask_sources(self) -> list[str]:
        return sorted({found.masks for run in self.runs for found in run.environments} - {""})

    @property
    def mixes_masks(self) -> bool:
        return bool(mixed_masks(run.run for run in self.runs))

    @cached_property
    def headings(self) -> dict[str, list[int]]:
        """The columns' positions, under each dataset and protocol."""
        columns = [cell.column for cell in self.lines[0].cells] if self.lines else []
        named = groupby(range(len(columns)), key=lambda position: self.heading(columns[position]))
        found: dict[str, list[int]] = {}
        for heading, positions in named:
            found[heading + " " * (heading in found) * len(found)] = list(positions)
        return found

    def heading(self, column: Column) -> str:
        setting = self.request.setting
        heading = column.heading.replace("Own data", setting.dataset) if setting.manifest else column.heading
        return f"Generated stand-in for {heading}" if setting.generated and column.dataset else heading

    @property
    def progress(self) -> str:
        """Its true state, in a few words."""
        states = Counter(run.state for run in self.runs) + Counter({"lost": len(self.missing)})
        done, unasked = (
            states["finished"],
            {row for (_, row), own in self.groups.items() if not any(g.runs for g in own)},
        )
        lacking = [
            f"{done} of {plural(states.total(), 'run')}" * (done < states.total()),
            *(f"{states[s]} {s}" for s in ("running", "interrupted", *TROUBLED) if states[s]),
            *(f"{dataset_title(name)} blocked" for name in self.request.blocked),
            f"{plural(len(unasked), 'row')} not run" * bool(unasked and states),
            "some columns not scored" * self.lacks_scores,
            "cost not counted" * bool(self.lines and self.groups and self.request.picture and not self.record),
            *(f"{dataset_title(name)} not run" for name in self.unasked_datasets if self.groups),
        ]
        if isinstance(self.artifact, Picture) or not self.artifact.datasets:
            made = "drawn" if isinstance(self.artifact, Picture) else "counted"
            return ", ".join(filter(None, [made if self.record else f"not {made}", *lacking]))
        return ", ".join(filter(None, lacking)) or ("complete" if done else "not run")

    @property
    def lacks_scores(self) -> bool:
        return any(run.scores and cell.column.protocol not in run.scores for cell in self.cells for run in cell.runs)

    @property
    def unasked_datasets(self) -> list[str]:
        return [name for name in self.artifact.datasets if name not in {*self.request.groups, *self.request.blocked}]

    @property
    def is_all_asked_for(self) -> bool:
        asked = all(any(group.runs or group.missing for group in trials) for trials in self.groups.values())
        return (
            asked
            and not (self.unasked_datasets or self.lacks_scores)
            and bool(self.groups or self.request.picture or self.request.blocked)
        )

    @property
    def is_open(self) -> bool:
        """Whether further repeats could still decide something."""
        return any(cell.is_open for cell in self.cells) or any(judged.open_cells for judged in self.judgements)


@dataclass
class Section:
    setting: Setting
    pages: list[Page]
    was_requested: bool = True


@dataclass
class Report:
    sections: list[Section]
    runs: list[StoredRun]
    requests: list[Request]  # oldest first
    frame: DataFrame
    tolerance: float
    papers: list[Paper]
    workspace: Workspace
    time_left: Callable[[Iterable[str]], str] = lambda _: ""  # of some runs, by id

    @property
    def problems(self) -> list[str]:
        """Those found so far: some files are read only when a page needs them."""
        return self.workspace.problems.described(self.workspace.root)

    @property
    def question(self) -> str:
        *others, last = [paper.title for paper in self.papers if paper.doi or paper.listed]
        return f"Do {', '.join(others)} and {last} reproduce?" if others else f"Does {last} reproduce?"

    @property
    def pages(self) -> list[Page]:
        return [page for section in self.sections for page in section.pages]

    @property
    def exported_pages(self) -> list[Page]:
        """The papers' own tables are left out of a workspace that holds only other settings."""
        sections = [section for section in self.sections if section.was_requested] or self.sections
        return [page for section in sections for page in section.pages]

    @cached_property
    def rows_by_run(self) -> dict[str, list[tuple[Page, str]]]:
        """Each page that shows a run, with its row there."""
        found = defaultdict(list)
        for page in self.pages:
            for (_, row), trials in page.groups.items():
                for run in (run for group in trials for run in group.runs):
                    found[run.id].append((page, row))
        return found

    def with_its_rivals(self, page: Page) -> list[Page]:
        """The page, and those whose commands train the rows that it only shows."""
        shown = page.request.all_groups() - page.request.own_groups()
        return [page, *(other for other in self.pages if shown & other.request.seeds.keys())]

    def other_readings(self, page: Page) -> list[Page]:
        """The `assumptions` tables of the same paper and setting."""
        alike = [
            p
            for p in self.pages
            if (p.request.setting, p.artifact.paper) == (page.request.setting, page.artifact.paper)
        ]
        return [p for p in alike if getattr(p.artifact, "against_first_row", False) and p is not page]

    def results(self) -> Results:
        pages = [(page, page.inputs or None) for page in self.exported_pages]
        return Results(
            tolerance=self.tolerance,
            cells=[cell.result(inputs) for page, inputs in pages for cell in page.cells],
            claims=[judged.result(inputs) for page, inputs in pages for judged in page.judgements],
            pictures=[
                PictureResult(page.artifact.id, page.request.setting.profile, page.record.numbers, inputs)
                for page, inputs in pages
                if page.record and isinstance(page.artifact, Picture)
            ],
            problems=self.problems,
        )
