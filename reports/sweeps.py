"""The values in a sweep's rows, and which is best on the validation identities."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.base.errors import some
from harness.spec.artifacts import Row
from harness.spec.overrides import as_typed
from harness.verdicts.best import Best, best_of
from harness.workspace.requests import Request, run_command
from reports.cells import Cell, signed
from reports.pages import Page


class Point(NamedTuple):
    """A row of a sweep that --set made."""

    declared: str  # the label of the row that it varies; empty if there is only one
    values: dict[str, str]  # of each field that has several, as they are typed

    @property
    def typed(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.values.items()]


def point_of(request: Request, row: Row) -> Point:
    """In a sweep that was declared, a row has no such values."""
    swept = [change.partition("=")[0] for change in request.setting.changes if "," in change]
    values = {name: as_typed(value) for name, value in row.changes if name in swept}
    typed = " ".join(Point("", values).typed)
    return Point(row.label.removesuffix(typed).removesuffix(": ") if values else "", values)


def crosses_two(page: Page) -> bool:
    """Says whether its rows are one row under each pair of two fields' values."""
    points = [point_of(page.request, line.row) for line in page.rerun_lines]
    return bool(points) and all(len(point.values) == 2 and not point.declared for point in points)


class Choice(NamedTuple):
    text: str
    command: str = ""  # that trains the best on all the data, and tests it


def choices(page: Page) -> Iterator[Choice]:
    """A sweep under --validate has one for each row that it varies, by its first column of scores."""
    request = page.request
    if not (request.setting.validates and page.artifact.kind == "sweep"):
        return
    candidates = defaultdict(list)
    for line in page.rerun_lines:
        cell = next(cell for cell in line.cells if not cell.column.is_cost)
        candidates[point_of(request, line.row).declared].append(cell)
    for cells in candidates.values():
        yield _choice(request, cells)


def _choice(request: Request, cells: Sequence[Cell]) -> Choice:
    """A value with a collapsed run is out of the running. One with a run still to come could yet win."""
    sound = [cell for cell in cells if not any(run.state == "collapsed" for run in cell.all_runs)]
    if waiting := [cell.row.label for cell in sound if not _is_done(cell)]:
        return Choice(f"No value is best yet, since {some(waiting)} must finish first.")
    if len(sound) < 2:
        return Choice("No value is best, since fewer than two were trained without a collapse.")
    best = best_of([cell.ours for cell in sound])
    sentences = [_on_the_lead(best), _on_the_noise(best)]
    if collapsed := [cell.row.label for cell in cells if cell not in sound]:
        sentences.append(f"A run of {some(collapsed)} collapsed.")
    return Choice(" ".join(sentences), _on_all_the_data(request, best.winner.row))


def _is_done(cell: Cell) -> bool:
    return bool(cell.ours.runs) and not cell.ours.lost and all(run.state == "finished" for run in cell.all_runs)


def _on_the_lead(best: Best) -> str:
    column = best.winner.column
    lead = signed(best.lead.mean)
    if best.lead.low is not None and best.lead.high is not None:
        lead += f" ({signed(best.lead.low)} to {signed(best.lead.high)})"
    return (
        f"The best by {column.title} ({column.protocol_title}) is {best.winner.row.label}, "
        f"which is {lead} over {best.runner_up.row.label}."
    )


def _on_the_noise(best: Best) -> str:
    if best.lead.low is None:
        return "One run cannot tell that lead from noise: leave out --seeds."
    if best.tied:
        return f"That is within the noise: it is not shown to beat {some(cell.row.label for cell in best.tied)}."
    return "Its lead over every other value is beyond the noise."


def _on_all_the_data(request: Request, row: Row) -> str:
    point = point_of(request, row)
    changes = []
    for change in request.setting.changes:
        name = change.partition("=")[0]
        changes.append(f"{name}={point.values[name]}" if name in point.values else change)
    label = (point.declared or request.setting.row) if point.values else row.label
    chosen = {"row": (label,), "set": tuple(changes), "reading": (request.setting.reading,)}
    dropped = dict.fromkeys(("validate", "seeds", "first-seed"), ())
    return run_command([request.artifact.id], request.arguments | chosen | dropped)
