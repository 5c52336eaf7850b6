"""Judges a published number against the range from our last epoch to our best, since a paper may print either."""

from dataclasses import dataclass, replace

from harness.spec.artifacts import Table
from harness.verdicts.evidence import Evidence
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.statistics import GROSS_ERROR, Effect, room_below_the_ceiling

COST_TOLERANCE = 0.01  # of the published count
MISSED = ("lower", "higher")
NOT_TESTED, IN_DOUBT = "not tested", "set-up in doubt"
MOST_CONTROL_SEEDS = 3


@dataclass(frozen=True)
class NumberVerdict:
    last: Effect | None = None  # our mean at the last epoch, over all the dataset's trials
    best: Effect | None = None  # likewise at the epoch that is best on the test set
    tolerance: float | None = None  # for this number
    verdict: str | None = None  # None without both numbers, and outside a reproduction
    qualifier: str = ""  # what more is known than the verdict says
    is_open: bool = False  # another run could still decide it

    def closed_as(self, qualifier: str) -> NumberVerdict:
        return replace(self, verdict="inconclusive", qualifier=qualifier, is_open=False) if self.verdict else self


def judge_number(cell: Measurement, measured: Measured, evidence: Evidence, tolerance: float) -> NumberVerdict:
    table = measured.artifact
    judged = NumberVerdict()
    if cell.runs:
        at_last = evidence.level(cell, "last").interval()
        at_best = evidence.level(cell, "best").interval()
        judged = NumberVerdict(at_last.as_a_score(), at_best.as_a_score())
    if not (cell.published and cell.values and measured.is_reproduction and isinstance(table, Table)):
        return judged
    published = cell.published.value
    if not (judged.last and judged.best):
        qualifier = "fitted" if cell.column.metric in table.fitted else ""
        return NumberVerdict(verdict=_cost_verdict(cell.values[0], published), qualifier=qualifier)

    tolerance *= room_below_the_ceiling(published)
    if not cell.is_whole or table.first_trial_only:
        return replace(judged, tolerance=tolerance, verdict="inconclusive")
    if table.kind == "control":
        # This tests us and no paper, so it takes no benefit of the doubt from an interval.
        has_passed = judged.last.mean - tolerance <= published <= judged.best.mean + tolerance
        is_open = not has_passed and len(cell.seeds) < MOST_CONTROL_SEEDS
        return replace(judged, tolerance=tolerance, verdict="passed" if has_passed else "missed", is_open=is_open)
    verdict = number_verdict(judged.last, judged.best, published, tolerance)
    return replace(judged, tolerance=tolerance, verdict=verdict, is_open=verdict == "inconclusive")


def number_verdict(last: Effect, best: Effect, published: float, tolerance: float) -> str:
    """Each verdict needs a whole interval on its side of a bound, so noise never earns one."""
    if last.is_below(published + tolerance) and best.is_above(published - tolerance):
        return "reproduced"
    if last.low is None:  # one run can only miss
        last, best = (Effect(mean, mean - GROSS_ERROR, mean + GROSS_ERROR) for mean in (last.mean, best.mean))
    if last.is_above(published + tolerance):
        return "higher"
    if best.is_below(published - tolerance):
        return "lower"
    return "inconclusive"


def _cost_verdict(ours: float, published: float) -> str:
    if abs(ours - published) <= COST_TOLERANCE * published:
        return "reproduced"
    return "higher" if ours > published else "lower"
