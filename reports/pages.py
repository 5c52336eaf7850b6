"""Everything that a report shows. Pages and exports all render these objects."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

from harness.base.files import digest
from harness.spec.artifacts import Column, Picture, Row, Table
from harness.spec.paper import Paper
from harness.spec.published import Published
from harness.workspace.merge import mixed_masks
from harness.workspace.records import TROUBLED, PictureRecord
from harness.workspace.requests import Request, Setting
from harness.workspace.store import Workspace
from reports.results_file import PictureResult, Results
from reports.stored import StoredRun
from reports.verdicts.cells import Cell
from reports.verdicts.claims import Judgement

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
    """One artifact under one setting, on one set of inputs."""

    request: Request
    paper: Paper | None = None
    inputs: str = ""  # what tells it from the artifact's other pages under this setting, if it has any
    is_latest: bool = True  # of those
    missing: list[str] = field(default_factory=list)  # the ids of runs whose folder is gone
    lines: list[Line] = field(default_factory=list)
    claimed_cells: list[Cell] = field(default_factory=list)  # those that claims can draw on: a picture has no lines
    judgements: list[Judgement] = field(default_factory=list)
    runs: list[StoredRun] = field(default_factory=list)
    record: PictureRecord | None = None  # the caption and numbers of what was drawn or counted
    folder: Path | None = None  # where that is
    literature: list[Published] = field(default_factory=list)

    @property
    def artifact(self) -> Table | Picture:
        return self.request.artifact

    @property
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
    def claimed(self) -> list[tuple["Page", Judgement]]:
        return [(self, judged) for judged in self.judgements]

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
        troubles = [s for s in TROUBLED if any(run.state == s for run in self.runs) or (s == "lost" and self.missing)]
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
    papers: list[Paper]
    workspace: Workspace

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

    def failures(self) -> list[str]:
        """What `report --check` fails on. A number with two readings fails only if both do."""
        found = []
        for page in self.pages:
            where = f"{page.artifact.id} ({', '.join(filter(None, [page.request.setting.title, page.inputs]))})"
            readings = defaultdict(list)
            for cell in page.cells:
                if cell.verdict:
                    readings[cell.published].append(cell)
            for first, *others in readings.values():
                if all(cell.verdict in ("higher", "lower") for cell in (first, *others)):
                    column = f"{first.column.heading}, {first.column.title}"
                    found.append(f"{where}: {first.row.label}, {column} is {first.verdict} ({first.gap_text})")
            contradicted = [
                j for j in page.judgements if j.verdict == "contradicted" and not j.is_against_its_own_numbers
            ]
            found += [f"{where}: contradicted: {judged.text}" for judged in contradicted]
            expected = ("collapsed",) if getattr(page.artifact, "against_first_row", False) else ()
            lost = [run for run in page.runs if run.state in TROUBLED and run.state not in expected]
            found += [f"{where}: {run.label} {run.state}" for run in lost]
            found += [f"{where}: {name} lost" for name in page.missing if page.runs]
        damaged = [path for path in self.workspace.problems if path.parent.name in ("requests", "published", "papers")]
        return found + [f"{path.parent.name}/{path.name} is damaged" for path in damaged]
