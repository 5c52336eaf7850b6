"""Small tables that say why a number may differ from the published one, and what other sources report."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import dataset_title, protocol_title
from harness.spec.published import Published
from harness.spec.recipe import EVALUATE_EVERY
from reports.pages import Line, Page
from reports.stored import LOSS, TEST_MAP, mean_of
from reports.verdicts.cells import PROVENANCES, signed
from reports.verdicts.claims import IDLE_BELOW

STILL_RISING = 1.0  # points of mAP


class Grid(NamedTuple):
    """Text only: the first cell of each line is its label."""

    title: str
    header: list[str]
    lines: list[list[str]]
    note: str = ""


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def what_moves_it(page: Page) -> list[Grid]:
    return [*_by_epoch(page), *_by_protocol(page), _activity(page)] if page.runs else []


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
    terms = [(cell, cell.counted[0].history[-1].active) for cell in cells if cell.counted[0].history]
    shares = [(cell.row.label, {term: cell.active_share(term) for term in own}) for cell, own in terms if own]
    lines = [[label, ", ".join(f"{t} {s:.0%}" for t, s in own.items() if s is not None)] for label, own in shares]
    return Grid("Steps in which each loss term was not zero", ["Row", "Terms"], lines)


def _by_protocol(page: Page) -> list[Grid]:
    grids = []
    for dataset, own in [] if page.frame is None else page.frame.groupby("dataset", sort=False):
        means = own.groupby(["row", "protocol", "metric"])["value"].mean().to_dict()
        protocols, rows = list(own["protocol"].unique()), set(own["row"])
        lines = [
            [label, *(" / ".join(_number(means.get((label, p, m))) for m in ("rank1", "map")) for p in protocols)]
            for label in (line.row.label for line in page.lines if line.row.label in rows)
        ]
        title = f"Rank-1 / mAP on {dataset_title(dataset)}, under each protocol"
        grids.append(Grid(title, ["Row", *(protocol_title(dataset, name) for name in protocols)], lines))
    return grids


def flags(line: Line) -> dict[str, str]:
    """Signs that a row's score says little about its design: a short name, and the evidence."""
    found = {}
    for cell in [cell for cell in line.cells if cell.counted][:1]:
        gain = mean_of(_last_gain(run.curves.get((TEST_MAP, cell.column.protocol), {})) for run in cell.counted)
        if gain and gain > STILL_RISING:
            found["still rising"] = f"its last evaluation was {gain:.1f} points of mAP above those of every fifth epoch"
        for term in (name for kind, name in cell.counted[0].curves if kind == LOSS and name != "total"):
            if (share := cell.active_share(term)) is not None and share < IDLE_BELOW:
                found[f"{term} idle"] = f"its {term} term was zero in {1 - share:.0%} of steps"
    return found


def _last_gain(scores: Mapping[int, float]) -> float | None:
    """Over every fifth epoch before it. Late epochs are all tested, and no run gains much from one to the next."""
    last = max(scores, default=0)
    earlier = [score for epoch, score in scores.items() if epoch % EVALUATE_EVERY == 0 and epoch < last]
    return scores[last] - max(earlier) if len(earlier) > 1 else None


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
