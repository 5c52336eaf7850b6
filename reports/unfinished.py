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


@dataclass
class Work:
    command: str  # empty for requests of format 1, which kept none
    asked: set[str]  # runs, by id
    left: set[str]
    to_draw: set[str]  # artifacts, by id
    pages: list[Page]  # those that wait for it

    @property
    def text(self) -> str:
        runs = f"{len(self.left)} of {plural(len(self.asked), 'run')} to train" if self.left else ""
        drawn = [isinstance(page.artifact, Picture) for page in self.pages if page.artifact.id in self.to_draw]
        figures = f"{plural(sum(drawn), 'figure')} to draw" * any(drawn)
        costs = f"the cost in {plural(drawn.count(False), 'table')} to count" * (not all(drawn))
        return " and ".join(filter(None, [runs, figures, costs]))


def unfinished(report: Report, pages: Sequence[Page], *, narrowed: bool = False) -> list[Work]:
    """The fewest commands that finish these pages: as they were typed, or `narrowed` to each page's artifact."""
    latest = {(page.request.setting, page.artifact.id): page for page in pages if page.is_latest}
    by_command: dict[str, dict[tuple, Request]] = defaultdict(dict)
    for request in report.requests:
        page = latest.get(place := (request.setting, request.artifact.id))
        if page and not request.is_spare and request.own_groups() <= page.request.all_groups():
            by_command[request.command(*() if narrowed else request.targets)][place] = request
    settled, found = {run.id for run in report.runs if run.state in SETTLED}, []
    for command, requests in by_command.items():
        asked, waiting, to_draw = set(), [], set()
        for place, request in requests.items():
            page, own = latest[place], {run_id(g, seed) for g, n in request.seeds.items() for seed in range(n)}
            own = own if request.options else {run.id for run in page.runs}
            to_draw |= {page.artifact.id} if request.picture and not request.picture_record(report.workspace) else set()
            waiting += [page] if own - settled or page.artifact.id in to_draw else []
            asked |= own
        found.append(Work(command, asked, asked - settled, to_draw, waiting))
    chosen: list[Work] = []
    for work in sorted(found, key=lambda work: (bool(work.command), len(work.left), len(work.to_draw)))[::-1]:
        if work.left.difference(*(w.left for w in chosen)) or work.to_draw.difference(*(w.to_draw for w in chosen)):
            chosen.append(work)
    return chosen


def commands_for(pages: Sequence[Page], **changes: str) -> list[str]:
    """Those that run these pages whole: one, unless they are on different inputs."""
    by_options = defaultdict(list)
    for page in (page for page in pages if page.is_latest and page.request.options):
        by_options[page.request.whole_command("", **changes)].append(page)
    return [own[0].request.whole_command(*(page.artifact.id for page in own), **changes) for own in by_options.values()]
