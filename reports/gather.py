"""Builds a report's pages from a workspace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pandas import DataFrame

from harness.base.errors import require
from harness.spec.artifacts import Column, Row, Table, label_key
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Published, by_key
from harness.spec.run import INPUTS
from harness.workspace.published import stored_papers, supplied_published
from harness.workspace.requests import Options, Request, Setting, all_requests, seeds_asked
from harness.workspace.store import Workspace
from harness.workspace.versions import shown_requests
from reports.frame import fill_cells, tidy
from reports.pages import Line, Page, Report, Section
from reports.stored import Group, StoredRun
from reports.verdicts.cells import Cell, published_for
from reports.verdicts.claims import Judge, judge_figure
from reports.verdicts.evidence import Evidence
from reports.verdicts.numbers import judge_number


def results(workspace: str | Path = "workspace") -> DataFrame:
    """Every score in a workspace, as one tidy frame. It needs no data, plugin or GPU."""
    store = Workspace(Path(workspace).expanduser())
    require(store.exists, f"{store.root} is not a workspace.")
    return gather(store, [], [], tolerance=1.5).frame


def gather(
    workspace: Workspace,
    papers: Iterable[Paper],
    published: Sequence[Published],
    tolerance: float,
    plugins: Sequence[Path] = (),
) -> Report:
    """`papers` give the order, and show as not run what the workspace lacks. It remembers any others itself."""
    gatherer = Gatherer(workspace, papers, published, tolerance)
    declared = {artifact.id: artifact for paper in gatherer.papers.values() for artifact in paper.listed}
    shown = shown_requests(gatherer.requests, [run.run for run in gatherer.runs], workspace)
    # One section holds the answer. It takes what is not run, and what needs no data and so has no precision.
    trained = Counter(r.setting for r in shown if r.setting.is_reproduction and r.artifact.datasets)
    main = max(trained, key=lambda setting: (not setting.reading, trained[setting]), default=Setting())
    requests: dict[Setting, dict[str, list[Request]]] = defaultdict(lambda: defaultdict(list))
    for request in shown:
        is_shared = request.setting.is_reproduction and not request.artifact.datasets
        requests[main if is_shared else request.setting][request.artifact.id].append(request)
    requested, options = set(requests), _usual_options(gatherer.requests, main, plugins)
    for name in declared.keys() - requests[main].keys():
        own = options if declared[name].datasets else {k: v for k, v in options.items() if k in ("profile", "plugin")}
        requests[main][name] = [Request(replace(main, reading=""), declared[name], options=own)]

    order, sections = {name: position for position, name in enumerate(declared)}, []
    for setting in sorted(requests, key=lambda s: (s not in requested, s != main, not s.is_reproduction, s.title)):
        names = sorted(requests[setting], key=lambda name: order.get(name, len(order)))
        pages = [page for name in names for page in gatherer.versions(requests[setting][name])]
        sections.append(Section(setting, pages, setting in requested))
    pages = [page for section in sections for page in section.pages]
    fill_cells(pages, frame := tidy(pages))
    gatherer.judge(pages)
    return Report(
        sections, gatherer.runs, gatherer.requests, frame, tolerance, list(gatherer.papers.values()), workspace
    )


def _usual_options(requests: Sequence[Request], main: Setting, plugins: Sequence[Path]) -> Options:
    """For what has not been asked for: the paper profile, on the inputs that were last used here."""
    real = (r.options for r in reversed(requests) if "data-root" in r.options and r.setting.weights == main.weights)
    last = next((options for options in real if options["profile"] != ("demo",)), {"data-root": ("DIR",)})
    kept = {name: last[name] for name in ("data-root", "masks", "weights", "plugin") if name in last}
    kept |= {"plugin": tuple(map(str, plugins))} if plugins else {}
    return {"profile": ("paper",), **kept, "precision": (main.precision,) * (main.precision != "mixed")}


class Gatherer:
    def __init__(
        self, workspace: Workspace, papers: Iterable[Paper], published: Sequence[Published], tolerance: float
    ) -> None:
        self.workspace, self.tolerance = workspace, tolerance
        self.papers = {paper.id: paper for paper in papers}
        remembered = [stored for stored in stored_papers(workspace) if stored.paper.id not in self.papers]
        self.papers |= {stored.paper.id: stored.paper for stored in remembered}
        self.supplied = supplied_published(workspace)
        self.numbers = by_key([*(n for stored in remembered for n in stored.numbers), *published, *self.supplied])

        self.requests = all_requests(workspace)
        self.groups = {name: Group(name, asked) for name, asked in seeds_asked(self.requests).items()}
        self.runs = [StoredRun(run) for run in workspace.runs()]
        for run in self.runs:
            self.groups.setdefault(run.run.record.group, Group(run.run.record.group, 0)).runs.append(run)

    def versions(self, latest_first: list[Request]) -> list[Page]:
        pages = [self._page(request) for request in latest_first]
        if len(pages) > 1:
            inputs = [_inputs_of(page) for page in pages]
            differing = [what for what in inputs[0] if any(own[what] != inputs[0][what] for own in inputs)]
            for number, (page, own) in enumerate(zip(pages, inputs, strict=True)):
                age = f"earlier {number}" if number > 1 else "earlier" if number else "latest"
                described = "; ".join(f"{what} {own[what] or 'none yet'}" for what in differing)
                page.inputs, page.is_latest = f"{age}: {described or 'other rows'}", number == 0
        return pages

    def judge(self, pages: list[Page]) -> None:
        """Once all pages are there, because rows share their estimates of noise across tables."""
        evidence, tried = Evidence([cell for page in pages for cell in page.claimed_cells]), defaultdict(set)
        for cell in (
            cell for page in pages for cell in page.cells if cell.counted and cell.request.setting.is_reproduction
        ):
            tried[cell.request.artifact.id, cell.row.label].add(cell.request.setting.reading)
        for page in pages:
            artifact = page.artifact
            for cell in page.cells:
                judge_number(cell, evidence, self.tolerance, tried[artifact.id, cell.row.label])
            compares, whole = (
                getattr(artifact, "compares_methods", False),
                bool(page.paper and page.paper.published_in_full),
            )
            judge = Judge(page.request, evidence, self.tolerance, compares, whole)
            for claim in artifact.claims:
                columns = [
                    {c.row.label: c for c in page.claimed_cells if c.column == column} for column in claim.columns
                ]
                page.judgements.append(judge(claim, columns))
            page.judgements += [
                judge_figure(page.request, c, page.record) for c in getattr(artifact, "figure_claims", ())
            ]

    def _page(self, request: Request) -> Page:
        request = self._without_idle_rivals(request)
        page = Page(request, self.papers.get(request.artifact.paper), record=request.picture_record(self.workspace))
        page.groups = {
            (dataset, row): [self.groups.get(name) or Group(name, 0) for name in trials]
            for dataset, rows in request.groups.items()
            for row, trials in rows.items()
        }
        page.folder = self.workspace.picture_folder(request.picture) if request.picture else None
        if not isinstance(table := request.artifact, Table):
            columns = list(dict.fromkeys(column for claim in table.claims for column in claim.columns))
            page.claimed_cells = [self._cell(page, row, column) for row in table.rows for column in columns]
            return page
        rows = [*table.rows, *(self._added_rows(table) if not request.setting.dataset else [])]
        page.lines = [Line(row, [self._cell(page, row, column) for column in table.columns]) for row in rows]
        page.claimed_cells = page.cells
        if table.compares_methods:
            elsewhere = (number for number in self.numbers.values() if number.artifact == LITERATURE)
            page.literature = [number for number in elsewhere if number.dataset in table.datasets]
        return page

    def _without_idle_rivals(self, request: Request) -> Request:
        """A row that is trained only on request is quoted until it has been."""
        if not (optional := {row.label for row in request.artifact.rows if row.on_request}):
            return request
        groups = {
            dataset: {row: own for row, own in rows.items() if row not in optional or self.groups.keys() & set(own)}
            for dataset, rows in request.groups.items()
        }
        idle = optional.difference(*groups.values())
        rows = tuple(replace(r, method=None, rerun=False) if r.label in idle else r for r in request.artifact.rows)
        return replace(request, artifact=replace(request.artifact, rows=rows), groups=groups)

    def _cell(self, page: Page, row: Row, column: Column) -> Cell:
        request, paper = page.request, page.paper
        is_ours = request.setting.dataset or getattr(request.artifact, "against_first_row", False)
        unread = bool(paper and not paper.published_in_full and not is_ours)
        cell = Cell(request, row, column, published_for(request, row, column, self.numbers, paper), unread)
        if not row.rerun:
            cell.state = "quoted"
        elif trials := page.groups.get((column.dataset, row.label)):
            cell.place(trials)
        elif column.dataset in request.blocked:
            cell.state = "blocked"
        return cell

    def _added_rows(self, table: Table) -> list[Row]:
        """Rows that only a user's file of published numbers has."""
        known = {label_key(label) for row in table.rows for label in (row.label, row.published_as)}
        added = {label_key(n.row): Row(n.row) for n in self.supplied if n.artifact == table.id}
        return [row for key, row in added.items() if key not in known]


def _inputs_of(page: Page) -> dict[str, str]:
    """With each digest cut to the six digits that tell it from others."""
    found = {what: {run.spec.inputs[what] for run in page.runs} - {""} for what in INPUTS}
    return {
        what: re.sub(r"([0-9a-f]{6})[0-9a-f]{10}", r"\1", ", ".join(sorted(names))) for what, names in found.items()
    }
