"""The rules behind every verdict, as pure functions of scores by seed. docs/reports.md explains them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

ERROR_RATE = 0.025  # on each side of an interval
LEAST_DEVIATION = 0.1  # points; seeds that agree by luck must not give an interval of no width
ONE_SEED_MARGIN = 5.0  # points beyond the tolerance, before a single seed is called higher or lower
MOST_SEEDS = 50
POWER = 0.8


class Sample(NamedTuple):
    values: Sequence[float]
    exact: bool = False  # a quoted number, whose spread is unknown

    @property
    def deviation(self) -> float:
        return 0.0 if self.exact else max(stdev(self.values), LEAST_DEVIATION)


class Effect(NamedTuple):
    mean: float
    low: float | None = None  # no interval comes from one seed
    high: float | None = None


def difference(a: Sample, b: Sample, error_rate: float = ERROR_RATE) -> Effect:
    """Welch's interval for the mean of `a` less the mean of `b`."""
    mean = fmean(a.values) - fmean(b.values)
    measured = [sample for sample in (a, b) if not sample.exact]
    if any(len(sample.values) < 2 for sample in measured):
        return Effect(mean)
    variances = [sample.deviation**2 / len(sample.values) for sample in measured]
    freedom = sum(variances) ** 2 / sum(v**2 / (len(s.values) - 1) for v, s in zip(variances, measured, strict=True))
    margin = float(stdtrit(freedom, 1 - error_rate)) * math.sqrt(sum(variances))
    return Effect(mean, mean - margin, mean + margin)


def cell_verdict(values: Sequence[float], published: float, tolerance: float) -> str:
    """Reproduced only if the whole interval lies within the tolerance, so more noise never helps."""
    gap, low, high = difference(Sample(values), Sample([published], exact=True))
    if low is None or high is None:
        low, high = gap - ONE_SEED_MARGIN, gap + ONE_SEED_MARGIN
    elif -tolerance <= low and high <= tolerance:
        return "reproduced"
    return "higher" if low > tolerance else "lower" if high < -tolerance else "inconclusive"


def claim_verdict(winner: Sample, rivals: Sequence[Sample]) -> str:
    """It holds if it beats every rival. Any one rival can contradict it, so they share that error rate."""
    if all((difference(winner, rival).low or 0) > 0 for rival in rivals):
        return "holds"
    beaten = any((difference(winner, rival, ERROR_RATE / len(rivals)).high or 0) < 0 for rival in rivals)
    return "contradicted" if beaten else "inconclusive"


def seeds_to_decide(a: Sample, b: Sample) -> int | None:
    """The seeds of each that would tell them apart four times in five, if effect and spread stay as seen.

    None if over MOST_SEEDS. Each sample needs two values already, or to be exact.
    """
    effect, spread = abs(difference(a, b).mean), math.hypot(a.deviation, b.deviation)
    for seeds in range(2, MOST_SEEDS + 1):
        freedom = (seeds - 1) * spread**4 / (a.deviation**4 + b.deviation**4)
        if effect * math.sqrt(seeds) >= spread * (stdtrit(freedom, 1 - ERROR_RATE) + stdtrit(freedom, POWER)):
            return seeds
    return None
