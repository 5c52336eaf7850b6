"""Small tables that say why a number may differ from the published one, and what other sources report."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from harness.scores.runs import LOSS, TEST_MAP
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import dataset_title, protocol_title
from harness.spec.published import Published
from harness.spec.recipe import EVALUATE_EVERY
from harness.verdicts.claims import IDLE_BELOW
from harness.verdicts.measurements import mean_of
from reports.cells import PROVENANCES, Cell, signed
from reports.pages import Line, Page

STILL_RISING = 1.0  # points of mAP


class Grid(NamedTuple):
    """A table of text. The first cell of each line is its label."""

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
    for heading, (position, *_) in page.headings.items():
        cells = [line.cells[position] for line in page.rerun_lines if line.cells[position].ours.seeds]
        columns = {
            "Last epoch": [cell.mean for cell in cells],
            "Best epoch": [cell.best_epoch_mean for cell in cells],
            "Last epoch, not adjusted": [cell.ours.mean if cell.is_adjusted else None for cell in cells],
            "Untrained": [cell.untrained for cell in cells],
            "Chance": [cell.chance for cell in cells],
            "SD over seeds": [cell.ours.standard_deviation for cell in cells],
            "SD over trials": [cell.standard_deviation_over_trials for cell in cells],
            "SD over gallery draws": [cell.standard_deviation_over_draws for cell in cells],
        }
        known = {title: values for title, values in columns.items() if any(value is not None for value in values)}
        lines = [[cell.row.label, *map(_number, values)] for cell, *values in zip(cells, *known.values(), strict=True)]
        title = f"{page.artifact.columns[position].title} by epoch, and its standard deviations. {heading}"
        grids.append(Grid(title, ["Row", *known], lines))
    return grids


def _activity(page: Page) -> Grid:
    lines = []
    for line in page.rerun_lines:
        ours = line.cells[0].ours
        history = ours.runs[0].history if ours.runs else []
        if history and history[-1].active:
            shares = {term: ours.active_share(term) for term in history[-1].active}
            terms = ", ".join(f"{term} {share:.0%}" for term, share in shares.items() if share is not None)
            lines.append([line.row.label, terms])
    return Grid("Steps in which each loss term was not zero", ["Row", "Terms"], lines)


def _by_protocol(page: Page) -> list[Grid]:
    version = page.version

    def means(dataset: str, label: str, protocol: str) -> str:
        runs = [*trials for trials in version.counted_seeds(dataset, label, protocol)]
        if not runs:
            return "– / –"
        return " / ".join(_number(fmean([run.scores[protocol][metric] for run in runs])) for metric in ("rank1", "map"))

    grids = []
    for dataset, rows in page.request.groups.items():
        scored = {
            label: [*run.scores for group in version.groups[dataset, label] for run in group.runs] for label in rows
        }
        protocols = dict.fromkeys([*names for names in scored.values()])
        labels = [line.row.label for line in page.lines if scored.get(line.row.label)]
        lines = [[label, *(means(dataset, label, protocol) for protocol in protocols)] for label in labels]
        title = f"Rank-1 / mAP on {dataset_title(dataset)}, under each protocol"
        is_adjusted = any(cell.is_adjusted for cell in page.cells if cell.column.dataset == dataset)
        note = "These are plain means, not adjusted for the trials that a row lacks." if is_adjusted else ""
        grids.append(Grid(title, ["Row", *(protocol_title(dataset, name) for name in protocols)], lines, note))
    return grids


def flags(line: Line) -> dict[str, str]:
    """Finds signs that a row's score says little about its design. Each is a short name, and the evidence."""
    ours = next((cell.ours for cell in line.cells if cell.ours.runs), None)
    if ours is None:
        return {}
    signs = {}
    gain = mean_of(_last_gain(run.curves.get((TEST_MAP, ours.column.protocol), {})) for run in ours.runs)
    if gain and gain > STILL_RISING:
        signs["still rising"] = f"its last evaluation was {gain:.1f} points of mAP above those of every fifth epoch"
    if relapses := [f"seed {run.seed} after epoch {run.relapse}" for run in ours.runs if run.relapse]:
        signs["fell to chance"] = f"its test score fell back to chance ({', '.join(relapses)}), so it decides nothing"
    for kind, term in ours.runs[0].curves:
        share = ours.active_share(term) if kind == LOSS and term != "total" else None
        if share is not None and share < IDLE_BELOW:
            signs[f"{term} idle"] = f"its {term} term was zero in {1 - share:.0%} of steps"
    return signs


def _last_gain(scores: Mapping[int, float]) -> float | None:
    """The gain is over every fifth epoch. Late epochs are all tested, and no run gains much from one to the next."""
    last = max(scores, default=0)
    earlier = [score for epoch, score in scores.items() if epoch % EVALUATE_EVERY == 0 and epoch < last]
    return scores[last] - max(earlier) if len(earlier) > 1 else None


def assumption_effects(pages: Sequence[Page]) -> Grid:
    """Gives each other reading's score less ours, from the tables of readings."""
    lines = []
    for page in pages:
        ours, *others = (line.cells[0] for line in page.lines)
        lines += [[f"{page.artifact.title}: {cell.row.label}", _change(ours, cell), cell.evidence] for cell in others]
    return Grid("Change in Rank-1 under the other readings", ["Reading", "Change", "Evidence"], lines)


def _change(first: Cell, other: Cell) -> str:
    if other.mean is None:
        return other.state
    if first.mean is None:
        return first.state
    return signed(other.mean - first.mean)


def literature(numbers: Sequence[Published]) -> Grid:
    grouped: dict[tuple[str, ...], dict[str, str]] = {}
    for number in numbers:
        where = f"{dataset_title(number.dataset)} {number.protocol or 'mean of both directions'}"
        provenance = PROVENANCES.get(number.provenance, number.provenance)
        source = "; ".join(filter(None, [number.source, provenance, number.note]))
        grouped.setdefault((number.row, where, source), {})[number.metric] = number.printed
    metrics = [metric for metric in METRIC_TITLES if any(metric in printed for printed in grouped.values())]
    lines = [
        [row, where, *(printed.get(metric, "–") for metric in metrics), source]
        for (row, where, source), printed in grouped.items()
    ]
    header = ["Method", "Protocol", *(METRIC_TITLES[metric] for metric in metrics), "Source"]
    note = "Quoted, not rerun. These are not cells of the paper's table."
    return Grid("What other sources report", header, lines, note)
