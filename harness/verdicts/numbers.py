"""Judges one of our numbers against the published one."""

from dataclasses import dataclass

from harness.spec.artifacts import Table
from harness.verdicts.evidence import Evidence, at_best_epochs
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.statistics import Effect, difference, exactly, number_verdict

COST_TOLERANCE = 0.01  # of the published count


@dataclass(frozen=True)
class NumberVerdict:
    interval: Effect | None = None  # of our mean
    verdict: str | None = None  # None without both numbers, and outside a reproduction
    qualifier: str = ""  # what more is known than the verdict says
    is_open: bool = False  # another run could still decide it


def judge_number(cell: Measurement, measured: Measured, evidence: Evidence, tolerance: float) -> NumberVerdict:
    table = measured.artifact
    sample = evidence.number_sample(cell) if cell.runs else None
    interval = difference(sample, exactly(0)) if sample else None
    if not (cell.published and cell.values and measured.is_reproduction and isinstance(table, Table)):
        return NumberVerdict(interval)
    published = cell.published.value
    if sample is None:
        qualifier = "fitted" if cell.column.metric in table.fitted else ""
        return NumberVerdict(None, _cost_verdict(cell.values[0], published), qualifier)
    if not cell.is_whole or table.first_trial_only:
        return NumberVerdict(interval, "inconclusive")

    verdict = number_verdict(sample, published, tolerance)
    if verdict == "lower" and number_verdict(at_best_epochs(sample, cell), published, tolerance) != "lower":
        return NumberVerdict(interval, "inconclusive", "lower only at the last epoch")
    return NumberVerdict(interval, verdict, is_open=verdict == "inconclusive")


def _cost_verdict(ours: float, published: float) -> str:
    if abs(ours - published) <= COST_TOLERANCE * published:
        return "reproduced"
    return "higher" if ours > published else "lower"
