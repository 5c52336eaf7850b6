"""The best of some rows, and whether its lead is beyond the noise."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.verdicts.evidence import Evidence
from harness.verdicts.measurements import Measurement
from harness.verdicts.statistics import Effect


class Best(NamedTuple):
    winner: Measurement
    runner_up: Measurement
    lead: Effect
    tied: list[Measurement]  # those that it is not shown to beat


def best_of(cells: Sequence[Measurement]) -> Best:
    """Needs two or more cells, with runs on one trial.

    The scores pick the winner, so either of two equal rows could seem to lead, and the test is two-sided.
    """
    evidence = Evidence(cells)
    winner, *others = sorted(cells, key=lambda cell: -evidence.level(cell).final.mean)
    leads = [evidence.level(winner).less(evidence.level(other)).interval(comparisons=2) for other in others]
    tied = [other for other, lead in zip(others, leads, strict=True) if not lead.is_above(0)]
    return Best(winner, others[0], leads[0], tied)
