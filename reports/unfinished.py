"""What was asked for and is not done, and the commands that go on."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.base.console import plural
from harness.scores.runs import StoredRun
from harness.spec.artifacts import Picture, Table
from harness.spec.method import Reading
from harness.spec.run import run_id
from harness.workspace.records import SETTLED, TROUBLED
from harness.workspace.requests import Arguments, Request
from reports.cells import reading_advice
from reports.pages import AskedRun, Page, Report


@dataclass(frozen=True)
class Work:
    command: str  # empty for requests of format 1, which kept none
    left: set[str]  # runs, by id
    to_draw: set[str]  # artifacts, by id
    pages: list[Page]  # those that wait for it

    @property
    def text(self) -> str:
        to_draw = [page.artifact for page in self.pages if page.artifact.id in self.to_draw]
        figures = sum(isinstance(artifact, Picture) for artifact in to_draw)
        parts = []
        if self.left:
            parts.append(f"{plural(len(self.left), 'run')} to train")
        if figures:
            parts.append(f"{plural(figures, 'figure')} to draw")
        if tables := len(to_draw) - figures:
            parts.append(f"the cost in {plural(tables, 'table')} to count")
        return " and ".join(parts)


@dataclass(frozen=True)
class Collapse:
    """Some collapsed runs of one row. A collapse is a result, so they are trained again only once they are deleted."""

    runs: list[StoredRun]
    page: Page | None  # None if no table shows them
    row: str
    readings: list[Reading]  # that would change the row, and are untried

    @property
    def commands(self) -> list[str]:
        """In this order, they train the runs again."""
        clean = shlex.join(["python", "-m", "harness", "clean", *(run.id for run in self.runs), "--yes"])
        return [clean, *dict.fromkeys(run.run.record.command for run in self.runs)]

    @property
    def reading_advice(self) -> str:
        return reading_advice(self.page.request, self.readings[0].name) if self.page and self.readings else ""


@dataclass(frozen=True)
class Unfinished:
    """Accounts for each of some runs that has not finished."""

    runs: set[str]  # by id: all that could still be trained
    work: list[Work]
    collapses: list[Collapse]

    @property
    def left_over(self) -> int:
        """Counts the runs that no command waits for."""
        return len(self.runs.difference(*(work.left for work in self.work)))

    def __bool__(self) -> bool:
        return bool(self.runs or self.work or self.collapses)


def unfinished(report: Report) -> Unfinished:
    """Finds the fewest commands, as they were typed, that finish the workspace."""
    work = _fewest(_candidates(report, report.pages, narrowed=False))
    return Unfinished(_unsettled(report.asked_runs), work, collapses(report, report.runs))


def unfinished_on(report: Report, page: Page) -> Unfinished:
    """Finds the page's own commands, and those of other pages that asked for runs which it shows."""
    runs = _unsettled(page.asked_runs)
    work = _fewest(_candidates(report, [page], narrowed=True))
    if of_others := runs.difference(*(chosen.left for chosen in work)):
        others = [other for other in report.pages if other is not page and of_others & _unsettled(other.asked_runs)]
        for candidate in _fewest(_candidates(report, others, narrowed=True)):
            if candidate.left & of_others:
                work.append(candidate)
                of_others -= candidate.left
    return Unfinished(runs, work, collapses(report, page.runs, page))


def _unsettled(runs: Iterable[AskedRun]) -> set[str]:
    return {run.id for run in runs if run.state not in SETTLED}


def _fewest(candidates: list[Work]) -> list[Work]:
    smallest_first = sorted(candidates, key=lambda work: (bool(work.command), len(work.left), len(work.to_draw)))
    chosen: list[Work] = []
    covered: set[str] = set()
    for work in reversed(smallest_first):
        if (work.left | work.to_draw) - covered:
            chosen.append(work)
            covered |= work.left | work.to_draw
    return chosen


def _candidates(report: Report, pages: Sequence[Page], *, narrowed: bool) -> list[Work]:
    """Gives what each command leaves to do on these pages: as it was typed, or `narrowed` to each page's artifact."""
    latest = {(page.request.setting, page.artifact.id): page for page in pages if page.version.is_latest}
    by_command: dict[str, dict[Page, Request]] = defaultdict(dict)
    for stored in report.requests:
        page = latest.get((stored.setting, stored.artifact.id))
        if page and stored.own_groups() <= page.request.all_groups():
            for request in _troubled_repeats(report, page, stored) if stored.is_spare else [stored]:
                by_command[request.command() if narrowed else request.typed_command()][page] = request
    settled = {run.id for run in report.runs if run.state in SETTLED}
    return [_work(command, requests, settled, report) for command, requests in by_command.items()]


def _troubled_repeats(report: Report, page: Page, spare: Request) -> Iterator[Request]:
    """A repeat from spare time that failed or was lost withholds a verdict, and no typed command asks for it again.

    So this makes a request for each row that has one.
    """
    troubled = {run.id for run in page.asked_runs if run.state in TROUBLED and run.state not in SETTLED}
    if not troubled:
        return
    troubled -= {*_runs_of(request) for request in report.requests if not request.is_spare}
    artifact = spare.artifact
    for dataset, rows in spare.groups.items():
        for label, trials in rows.items():
            seeds = {group: spare.seeds.get(group, 0) for group in trials}
            repeats = sum(seeds.values()) if artifact.repeats_are_trials else max(seeds.values())
            narrowing: Arguments = {"seeds": (str(repeats),), "reading": (spare.setting.reading,)}
            if isinstance(artifact, Table):
                narrowing["row"] = (label,)
            if len(artifact.datasets) > 1 and dataset in artifact.datasets:
                narrowing["dataset"] = (dataset,)
            request = replace(spare, seeds=seeds, targets=(artifact.id,), arguments=spare.arguments | narrowing)
            if troubled & _runs_of(request):
                yield request


def _runs_of(request: Request) -> set[str]:
    return {run_id(group, seed) for group in request.seeds for seed in request.seeds_of(group)}


def _work(command: str, requests: dict[Page, Request], settled: set[str], report: Report) -> Work:
    left: set[str] = set()
    to_draw = set()
    waiting = []
    for page, request in requests.items():
        runs = _runs_of(request) if request.arguments else {run.id for run in page.asked_runs}
        left |= runs - settled
        if request.drawing and not request.drawing_record(report.workspace):
            to_draw.add(page.artifact.id)
        if runs - settled or page.artifact.id in to_draw:
            waiting.append(page)
    return Work(command, left, to_draw, waiting)


def collapses(report: Report, runs: Iterable[StoredRun], page: Page | None = None) -> list[Collapse]:
    """Groups those of the runs that collapsed by their row: on `page`, or else on the first page that shows them."""
    by_row: dict[tuple[Page | None, str], list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.state == "collapsed":
            places = [place for place in report.rows_by_run.get(run.id, ()) if page in (None, place[0])]
            by_row[places[0] if places else (None, run.label)].append(run)
    return [
        Collapse(collapsed, shown_on, row, _untried_readings(report, shown_on, row) if shown_on else [])
        for (shown_on, row), collapsed in by_row.items()
    ]


def _untried_readings(report: Report, page: Page, row: str) -> list[Reading]:
    if page.artifact.kind == "readings":  # each of its rows is a reading already
        return []
    setting = page.request.setting
    tried = set()
    for other in report.pages:
        if other.artifact.id == page.artifact.id and replace(other.request.setting, reading=setting.reading) == setting:
            runs = [*runs for (_, label), runs in other.runs_by_row.items() if label == row]
            if any(run.state in SETTLED for run in runs):
                tried.add(other.request.setting.reading)
    return [reading for reading in page.request.readings.get(row, ()) if reading.name not in tried]


def commands_for(pages: Sequence[Page], **changes: str) -> list[str]:
    """Gives the commands that run these pages whole. That is one, unless they are on different inputs."""
    by_options = defaultdict(list)
    for page in pages:
        if page.version.is_latest and page.request.arguments:
            by_options[page.request.whole_command("", **changes)].append(page.request)
    return [
        requests[0].whole_command(*(request.artifact.id for request in requests), **changes)
        for requests in by_options.values()
    ]
