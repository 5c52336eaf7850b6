"""What was asked for and is not done, and the commands that go on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.base.console import plural
from harness.spec.artifacts import Picture
from harness.spec.run import run_id
from harness.workspace.records import SETTLED
from harness.workspace.requests import Request
from reports.pages import Page, Report


@dataclass(frozen=True)
class Work:
    command: str  # empty for requests of format 1, which kept none
    asked: set[str]  # runs, by id
    left: set[str]
    to_draw: set[str]  # artifacts, by id
    pages: list[Page]  # those that wait for it

    @property
    def text(self) -> str:
        to_draw = [page.artifact for page in self.pages if page.artifact.id in self.to_draw]
        figures = sum(isinstance(artifact, Picture) for artifact in to_draw)
        parts = []
        if self.left:
            parts.append(f"{len(self.left)} of {plural(len(self.asked), 'run')} to train")
        if figures:
            parts.append(f"{plural(figures, 'figure')} to draw")
        if tables := len(to_draw) - figures:
            parts.append(f"the cost in {plural(tables, 'table')} to count")
        return " and ".join(parts)


def unfinished(report: Report, pages: Sequence[Page], *, narrowed: bool = False) -> list[Work]:
    """Finds the fewest commands that finish these pages: as they were typed, or `narrowed` to each page's artifact."""
    latest = {(page.request.setting, page.artifact.id): page for page in pages if page.version.is_latest}
    by_command: dict[str, dict[Page, Request]] = defaultdict(dict)
    for request in report.requests:
        page = latest.get((request.setting, request.artifact.id))
        if page and not request.is_spare and request.own_groups() <= page.request.all_groups():
            by_command[request.command() if narrowed else request.typed_command()][page] = request
    settled = {run.id for run in report.runs if run.state in SETTLED}
    candidates = [_work(command, requests, settled, report) for command, requests in by_command.items()]
    candidates.sort(key=lambda work: (bool(work.command), len(work.left), len(work.to_draw)))

    chosen: list[Work] = []
    covered: set[str] = set()
    for work in reversed(candidates):
        if (work.left | work.to_draw) - covered:
            chosen.append(work)
            covered |= work.left | work.to_draw
    return chosen


def _work(command: str, requests: dict[Page, Request], settled: set[str], report: Report) -> Work:
    asked: set[str] = set()
    to_draw, waiting = set(), []
    for page, request in requests.items():
        if request.arguments:
            runs = {run_id(group, seed) for group, seeds in request.seeds.items() for seed in range(seeds)}
        else:
            runs = {run.id for run in page.runs}
        asked |= runs
        if request.drawing and not request.drawing_record(report.workspace):
            to_draw.add(page.artifact.id)
        if runs - settled or page.artifact.id in to_draw:
            waiting.append(page)
    return Work(command, asked, asked - settled, to_draw, waiting)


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
