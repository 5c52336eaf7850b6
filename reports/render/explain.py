"""Small tables that say why a number may differ from the published one, and what other sources report."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import dataset_title, protocol_title
from harness.spec.published import Published
from reports.pages import Page
from reports.stored import mean_of
from reports.verdicts.cells import PROVENANCES, Cell, signed


class Grid(NamedTuple):
    """Text only: the first cell of each line is its label."""

    title: str
    header: list[str]
    lines: list[list[str]]
    note: str = ""


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def what_moves_it(page: Page) -> list[Grid]:
    return [grid for grid in (*_by_epoch(page), *_by_protocol(page), _activity(page)) if grid.lines]


def _by_epoch(page: Page) -> list[Grid]:
    grids = []
    for heading, positions in page.headings.items():
        cells = [line.cells[positions[0]] for line in page.rerun_lines if line.cells[positions[0]].seeds]
        columns = {
            "Last epoch": [cell.mean for cell in cells],
            "Best epoch on the test set": [cell.best_on_test for cell in cells],
            "Untrained": [cell.untrained for cell in cells],
            "Chance": [cell.chance for cell in cells],
            "SD over seeds": [cell.deviation for cell in cells],
            "SD over trials": [cell.trial_deviation for cell in cells],
            "SD over gallery draws": [cell.draw_deviation for cell in cells],
        }
        known = {title: values for title, values in columns.items() if any(value is not None for value in values)}
        lines = [[cell.row.label, *(_number(values[n]) for values in known.values())] for n, cell in enumerate(cells)]
        metric = page.lines[0].cells[positions[0]].column.title
        grids.append(Grid(f"{metric} by epoch, and its spreads. {heading}", ["Row", *known], lines))
    return grids


def _activity(page: Page) -> Grid:
    cells = [cell for line in page.rerun_lines for cell in line.cells[:1] if cell.counted]
    terms = dict.fromkeys(term for cell in cells for epoch in cell.counted[0].history[-1:] for term in epoch.active)
    shares = [(cell.row.label, [cell.active_share(term) for term in terms]) for cell in cells if terms]
    lines = [[label, *("–" if share is None else f"{share:.0%}" for share in own)] for label, own in shares]
    return Grid("Steps in which each loss term was not zero", ["Row", *terms], lines)


def _by_protocol(page: Page) -> list[Grid]:
    grids = []
    for dataset in page.artifact.datasets:
        cells = [next(cell for cell in line.cells if cell.column.dataset == dataset) for line in page.rerun_lines]
        cells = [cell for cell in cells if cell.seeds]
        protocols = {name: found.draws for cell in cells for run in cell.counted for name, found in run.scores.items()}
        lines = [[cell.row.label, *(_both_metrics(cell, name) for name in protocols)] for cell in cells]
        drawn = "seeded" in protocols.values()
        note = "Galleries are the field's ten seeded draws, unless called official or full." if drawn else ""
        title = f"Rank-1 / mAP by protocol, from the same features ({dataset_title(dataset)}'s protocols)"
        grids.append(Grid(title, ["Row", *(protocol_title(dataset, name) for name in protocols)], lines, note))
    return grids


def _both_metrics(cell: Cell, protocol: str) -> str:
    found = [run.scores.get(protocol) for run in cell.counted]
    return " / ".join(_number(mean_of(s[metric] if s else None for s in found)) for metric in ("rank1", "map"))


def assumption_effects(pages: Sequence[Page]) -> Grid:
    """From the `assumptions` tables: each other reading less ours."""
    lines = []
    for page in pages:
        ours, *others = (line.cells[0] for line in page.lines)
        for cell in others:
            effect = (
                cell.state if cell.mean is None else ours.state if ours.mean is None else signed(cell.mean - ours.mean)
            )
            lines.append([f"{page.artifact.title}: {cell.row.label}", effect, cell.evidence])
    return Grid("Change in Rank-1 under the other readings", ["Reading", "Change", "Evidence"], lines)


def literature(numbers: Sequence[Published]) -> Grid:
    grouped: dict[tuple[str, ...], dict[str, str]] = {}
    for n in numbers:
        where = f"{dataset_title(n.dataset)} {n.protocol or 'mean of both directions'}"
        source = "; ".join(filter(None, [n.source, PROVENANCES.get(n.provenance, n.provenance), n.note]))
        grouped.setdefault((n.row, where, source), {})[n.metric] = n.printed
    metrics = [metric for metric in METRIC_TITLES if any(metric in found for found in grouped.values())]
    lines = [
        [row, where, *(found.get(m, "–") for m in metrics), source] for (row, where, source), found in grouped.items()
    ]
    header = ["Method", "Protocol", *(METRIC_TITLES[metric] for metric in metrics), "Source"]
    return Grid(
        "What other sources report", header, lines, "Quoted, not rerun. These are not cells of the paper's table."
    )
