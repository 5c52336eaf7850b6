"""Judges one of our numbers against the published one."""

from collections.abc import Collection

from harness.spec.artifacts import Table
from reports.verdicts.cells import Cell
from reports.verdicts.evidence import Evidence, at_best_epochs
from reports.verdicts.statistics import difference, exactly, number_verdict

COST_TOLERANCE = 0.01  # of the published count


def judge_number(cell: Cell, evidence: Evidence, tolerance: float, tried: Collection[str]) -> None:
    """`tried` names the readings under which this row has been run."""
    table, published = cell.request.artifact, cell.published
    if cell.counted:
        cell.interval = difference(sample := evidence.of_its_number(cell), exactly(0))
    if not (published and cell.values and cell.request.setting.is_reproduction and isinstance(table, Table)):
        return
    if not cell.column.dataset:
        share = cell.values[0] / published.value - 1 if published.value else 1
        cell.verdict = "reproduced" if abs(share) <= COST_TOLERANCE else "higher" if share > 0 else "lower"
        cell.qualifier = "fitted" if cell.column.metric in table.fitted else ""
        return
    cell.verdict = "inconclusive"
    if not cell.is_whole or table.first_trial_only:
        return
    cell.verdict = number_verdict(sample, published.value, tolerance)
    cell.is_open = cell.verdict == "inconclusive"
    if cell.verdict == "lower" and number_verdict(at_best_epochs(sample, cell), published.value, tolerance) != "lower":
        cell.verdict, cell.qualifier = "inconclusive", "lower only at the last epoch"
    if cell.verdict == "lower":
        cell.untried = [r.name for r in cell.request.readings.get(cell.row.label, ()) if r.name not in tried]
