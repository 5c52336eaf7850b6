"""The rules behind every verdict, as pure functions of runs' scores. docs/verdicts.md explains them."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

FIRST_ERROR_RATE = 0.0425  # on each side, at a row's first look
LATER_ERROR_RATE = 0.001  # at each other, so that looking again and again stays under 5%
SHARED_FREEDOM = 18  # the most that other rows' runs count for (Smyth 2004)
ERRATIC_BELOW = 0.045  # the chance of a row's runs disagreeing so, were it like the others
OUTCAST_BELOW = 0.001  # then it is left out of the others' estimate too
LEAST_DEVIATION = 0.1  # points; runs that agree by luck must not give an interval of no width
ONE_RUN_MARGIN = 5.0  # points beyond the tolerance, before a single run is called higher or lower


class Noise(NamedTuple):
    """How much one run's score varies."""

    deviation: float = 0
    freedom: float = 0  # 0: unknown
    is_erratic: bool = False


EXACT = Noise(0, math.inf)


class Sample(NamedTuple):
    values: Sequence[float]  # one for each run, in the order of their repeats
    noise: Noise
    first_look: int  # the number of runs at which most of the error rate is spent
    first_noise: Noise  # from only that many runs of each row, so that later runs give the first look no second chance

    @property
    def has_first_look(self) -> bool:
        """It lapses if later runs show the row to be erratic, and twice as noisy as it seemed."""
        is_trusted = not (self.noise.is_erratic and self.noise.deviation > 2 * self.first_noise.deviation)
        return len(self.values) >= self.first_look and self.first_noise.freedom > 0 and is_trusted

    @property
    def has_interval(self) -> bool:
        return self.noise == EXACT or (len(self.values) > 1 and self.noise.freedom > 0)


def exactly(value: float) -> Sample:
    """A quoted number, whose spread is unknown."""
    return Sample([value], EXACT, 1, EXACT)


class Effect(NamedTuple):
    mean: float
    low: float | None = None  # no interval comes from one run
    high: float | None = None

    def is_above(self, bound: float) -> bool:
        return self.low is not None and self.low > bound

    def is_below(self, bound: float) -> bool:
        return self.high is not None and self.high < bound

    def is_within(self, tolerance: float) -> bool:
        return self.is_above(-tolerance) and self.is_below(tolerance)


def shared_noise(rows: Sequence[Sequence[float]]) -> list[Noise]:
    """Each row's, from its own runs and those of the same method's other rows."""
    means = [fmean(values) for values in rows]
    return _moderated(
        [(sum((v - mean) ** 2 for v in row), len(row) - 1) for row, mean in zip(rows, means, strict=True)]
    )


def noise_within_trials(rows: Sequence[Sequence[tuple[int, float]]]) -> list[Noise]:
    """From each run's trial and score: what is left once each row's and each trial's own level is fitted."""
    import numpy as np

    row, trial, value = np.array([(n, *run) for n, runs in enumerate(rows) for run in runs]).T
    design = np.hstack([levels[:, None] == np.unique(levels) for levels in (row, trial)]).astype(float)
    fitted = design @ np.linalg.pinv(design)
    squares, freedom = (value - fitted @ value) ** 2, 1 - fitted.diagonal()
    return _moderated(
        [(float(squares[row == n].sum()), round(float(freedom[row == n].sum()), 6)) for n in range(len(rows))]
    )


def _moderated(spreads: Sequence[tuple[float, float]]) -> list[Noise]:
    """From each row's sum of squared deviations, and their degrees of freedom."""
    from scipy.special import fdtrc

    def others(own: int, among: Sequence[int]) -> tuple[float, float, float]:
        """Their variance and freedom, and the chance of this row's spread were it one of them."""
        squares, freedom = (sum(spreads[n][part] for n in among if n != own) for part in (0, 1))
        variance = max(squares / freedom, LEAST_DEVIATION**2) if freedom else 0
        own_squares, own_freedom = spreads[own]
        chance = fdtrc(own_freedom, freedom, own_squares / own_freedom / variance) if freedom and own_freedom else 1
        return variance, min(freedom, SHARED_FREEDOM), chance

    rows = range(len(spreads))
    alike, found = [n for n in rows if others(n, rows)[2] >= OUTCAST_BELOW], []
    for n, (squares, freedom) in enumerate(spreads):
        variance, borrowed, chance = others(n, alike)
        if not (is_erratic := bool(chance < ERRATIC_BELOW)):
            squares, freedom = squares + borrowed * variance, freedom + borrowed
        found.append(
            Noise(max(math.sqrt(squares / freedom), LEAST_DEVIATION), freedom, is_erratic) if freedom else Noise()
        )
    return found


def margin(noises: Sequence[Noise], counts: Sequence[int], error_rate: float) -> float:
    """Student's, for a difference of means. Rows share their estimate, so Welch's degrees of freedom are capped."""
    parts = [
        (noise.deviation**2 / count, noise.freedom)
        for noise, count in zip(noises, counts, strict=True)
        if noise != EXACT
    ]
    variance = sum(part for part, _ in parts)
    welch = variance**2 / sum(part**2 / freedom for part, freedom in parts)
    return _student(round(min(welch, max(freedom for _, freedom in parts)), 2), error_rate) * math.sqrt(variance)


@cache
def _student(freedom: float, error_rate: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - error_rate))


def difference(a: Sample, b: Sample, *, comparisons: int = 1) -> Effect:
    """The mean of `a` less that of `b`. Its interval is where two agree: the first look's, and that of all the runs."""
    mean, noises = fmean(a.values) - fmean(b.values), (a.noise, b.noise)
    if not (a.has_interval and b.has_interval):
        return Effect(mean)
    reach = margin(noises, (len(a.values), len(b.values)), LATER_ERROR_RATE / comparisons)
    low, high = mean - reach, mean + reach
    if a.has_first_look and b.has_first_look:
        first = fmean(a.values[: a.first_look]) - fmean(b.values[: b.first_look])
        reach = margin((a.first_noise, b.first_noise), (a.first_look, b.first_look), FIRST_ERROR_RATE / comparisons)
        if abs(first - mean) <= reach:  # else the later runs have overturned it
            low, high = max(low, first - reach), min(high, first + reach)
    return Effect(mean, low, high)


def number_verdict(ours: Sample, published: float, tolerance: float) -> str:
    """Two one-sided tests: reproduced only if the whole interval lies within the tolerance, so noise never helps."""
    gap = difference(ours, exactly(published))
    if gap.low is None:
        gap = Effect(gap.mean, gap.mean - ONE_RUN_MARGIN, gap.mean + ONE_RUN_MARGIN)
    elif gap.is_within(tolerance):
        return "reproduced"
    return "higher" if gap.is_above(tolerance) else "lower" if gap.is_below(-tolerance) else "inconclusive"


class Contest(NamedTuple):
    """A claim's winner against one rival."""

    winner: Sample
    rival: Sample
    winner_at_best: Sample | None = None  # its best epochs, where the rival's number is a best epoch too


def claim_verdict(contests: Mapping[str, Contest], tolerance: float, place: int = 1, comparisons: int = 1) -> str:
    """Whether fewer than `place` rivals are ahead. Any rival can contradict it, so they share that error rate.

    `comparisons` counts the other chances that the claim has, in other columns.
    """
    leads = [difference(c.winner, c.rival, comparisons=place * comparisons) for c in contests.values()]
    unbeaten = [lead for lead in leads if not lead.is_above(0)]
    if len(unbeaten) < place:
        return "holds"
    at_best = (
        difference(c.winner_at_best or c.winner, c.rival, comparisons=len(leads) * comparisons)
        for c in contests.values()
    )
    if sum(lead.is_below(0) for lead in at_best) >= place:
        return "contradicted"
    return "within noise" if sum(not lead.is_within(tolerance) for lead in unbeaten) < place else "inconclusive"


def runs_to_decide(contest: Contest, tolerance: float, most: int) -> int | None:
    """The runs of each that would end it, if effect and noise stayed as seen. None if over `most`."""
    a, b, _ = contest
    effect = abs(fmean(a.values) - fmean(b.values))
    for count in range(min(len(s.values) for s in (a, b) if s.noise != EXACT) + 1, most + 1):
        noises = [s.noise._replace(freedom=s.noise.freedom + max(0, count - len(s.values))) for s in (a, b)]
        rate = FIRST_ERROR_RATE if count == max(a.first_look, b.first_look) else LATER_ERROR_RATE
        if margin(noises, (count, count), rate) < max(effect, tolerance - effect):
            return count
    return None
