"""The statistics behind every verdict. docs/verdicts.md explains them."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

lazy import numpy as np
lazy from scipy.special import fdtrc, stdtrit

INTERIM_ERROR_RATE = 0.0425  # on each side, at a row's interim analysis
LATER_ERROR_RATE = 0.001  # at each other analysis, so that looking again and again stays under 5%
MOST_BORROWED_DEGREES = 18  # of freedom, from other rows' runs (Smyth 2004)
OUTLIER_BELOW = 0.045  # the chance of a row's runs disagreeing so, were it like the others
EXCLUDED_BELOW = 0.001  # then it is left out of the others' estimate too
LEAST_STANDARD_DEVIATION = 0.1  # points; runs that agree by luck must not give an interval of no width
ONE_RUN_MARGIN = 5.0  # points beyond the tolerance, before a single run is called higher or lower


class Noise(NamedTuple):
    """How much one run's score varies."""

    standard_deviation: float = 0
    degrees_of_freedom: float = 0  # 0: unknown
    is_outlier: bool = False


EXACT = Noise(0, math.inf)


class Sample(NamedTuple):
    values: Sequence[float]  # one for each run, in the order of their repeats
    noise: Noise
    interim_size: int  # the number of runs at which most of the error rate is spent
    interim_noise: Noise  # from only that many runs of each row, so that later runs give it no second chance

    @property
    def has_interim_analysis(self) -> bool:
        """It lapses if later runs show the row to be an outlier, and twice as noisy as it seemed."""
        if self.noise.is_outlier and self.noise.standard_deviation > 2 * self.interim_noise.standard_deviation:
            return False
        return len(self.values) >= self.interim_size and self.interim_noise.degrees_of_freedom > 0

    @property
    def has_interval(self) -> bool:
        return self.noise == EXACT or (len(self.values) > 1 and self.noise.degrees_of_freedom > 0)


def exactly(value: float) -> Sample:
    """A quoted number is taken as exact, since its noise is unknown."""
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


class Residuals(NamedTuple):
    """What is left of a row's scores once their level is fitted."""

    sum_of_squares: float
    degrees_of_freedom: float


def shared_noise(rows: Sequence[Sequence[float]]) -> list[Noise]:
    """Estimates each row's noise from its own runs and those of the other rows."""
    residuals = []
    for values in rows:
        mean = fmean(values)
        residuals.append(Residuals(sum((value - mean) ** 2 for value in values), len(values) - 1))
    return _moderated(residuals)


def noise_within_trials(rows: Sequence[Sequence[tuple[int, float]]]) -> list[Noise]:
    """Does the same from each run's trial and score, after fitting each row's and each trial's own level."""
    row, trial, value = np.array([(number, *run) for number, runs in enumerate(rows) for run in runs]).T
    design = np.hstack([levels[:, None] == np.unique(levels) for levels in (row, trial)]).astype(float)
    hat = design @ np.linalg.pinv(design)
    squares = (value - hat @ value) ** 2
    degrees = 1 - hat.diagonal()
    return _moderated(
        [
            Residuals(float(squares[row == number].sum()), round(float(degrees[row == number].sum()), 6))
            for number in range(len(rows))
        ]
    )


def _moderated(rows: Sequence[Residuals]) -> list[Noise]:
    def pooled_without(number: int, among: Sequence[int]) -> tuple[float, float]:
        """Gives the other rows' variance, and its degrees of freedom."""
        squares = sum(rows[other].sum_of_squares for other in among if other != number)
        degrees = sum(rows[other].degrees_of_freedom for other in among if other != number)
        return max(squares / degrees, LEAST_STANDARD_DEVIATION**2) if degrees else 0, degrees

    everyone = range(len(rows))
    alike = [
        number for number in everyone if _f_test(rows[number], *pooled_without(number, everyone)) >= EXCLUDED_BELOW
    ]
    noises = []
    for number, (squares, degrees) in enumerate(rows):
        variance, others_degrees = pooled_without(number, alike)
        is_outlier = _f_test(rows[number], variance, others_degrees) < OUTLIER_BELOW
        if not is_outlier:
            borrowed = min(others_degrees, MOST_BORROWED_DEGREES)
            squares += borrowed * variance
            degrees += borrowed
        if degrees:
            noises.append(Noise(max(math.sqrt(squares / degrees), LEAST_STANDARD_DEVIATION), degrees, is_outlier))
        else:
            noises.append(Noise())
    return noises


def _f_test(row: Residuals, variance: float, degrees: float) -> float:
    """Gives the chance of residuals as large as the row's, if it had the others' variance."""
    if not (degrees and row.degrees_of_freedom):
        return 1
    return float(fdtrc(row.degrees_of_freedom, degrees, row.sum_of_squares / row.degrees_of_freedom / variance))


def margin(noises: Sequence[Noise], counts: Sequence[int], error_rate: float) -> float:
    """Gives Student's margin for a difference of means. Rows share their estimate, so Welch's degrees are capped."""
    parts = [
        (noise.standard_deviation**2 / count, noise.degrees_of_freedom)
        for noise, count in zip(noises, counts, strict=True)
        if noise != EXACT
    ]
    variance = sum(part for part, _ in parts)
    welch = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    most = max(degrees for _, degrees in parts)
    return _student(round(min(welch, most), 2), error_rate) * math.sqrt(variance)


@cache
def _student(degrees_of_freedom: float, error_rate: float) -> float:
    return float(stdtrit(degrees_of_freedom, 1 - error_rate))


def difference(a: Sample, b: Sample, *, comparisons: int = 1) -> Effect:
    """Gives the mean of `a` less that of `b`. Its interval is where the interim analysis and all the runs agree."""
    mean = fmean(a.values) - fmean(b.values)
    if not (a.has_interval and b.has_interval):
        return Effect(mean)
    reach = margin((a.noise, b.noise), (len(a.values), len(b.values)), LATER_ERROR_RATE / comparisons)
    low, high = mean - reach, mean + reach
    if a.has_interim_analysis and b.has_interim_analysis:
        interim = fmean(a.values[: a.interim_size]) - fmean(b.values[: b.interim_size])
        sizes = a.interim_size, b.interim_size
        reach = margin((a.interim_noise, b.interim_noise), sizes, INTERIM_ERROR_RATE / comparisons)
        if abs(interim - mean) <= reach:  # else the later runs have overturned it
            low, high = max(low, interim - reach), min(high, interim + reach)
    return Effect(mean, low, high)


def number_verdict(ours: Sample, published: float, tolerance: float) -> str:
    """These are two one-sided tests: the whole interval must lie within the tolerance, so noise never helps."""
    gap = difference(ours, exactly(published))
    if gap.is_within(tolerance):
        return "reproduced"
    if gap.low is None:
        gap = Effect(gap.mean, gap.mean - ONE_RUN_MARGIN, gap.mean + ONE_RUN_MARGIN)
    if gap.is_above(tolerance):
        return "higher"
    if gap.is_below(-tolerance):
        return "lower"
    return "inconclusive"


class Contest(NamedTuple):
    """A claim's winner against one rival."""

    winner: Sample
    rival: Sample
    winner_at_best: Sample | None = None  # its best epochs, where the rival's number is a best epoch too


def claim_verdict(contests: Mapping[str, Contest], tolerance: float, place: int = 1, comparisons: int = 1) -> str:
    """Tests whether fewer than `place` rivals are ahead. Any rival can contradict it, so they share that error rate.

    `comparisons` counts the other chances that the claim has, in other columns.
    """
    leads = [difference(ours, theirs, comparisons=place * comparisons) for ours, theirs, _ in contests.values()]
    unbeaten = [lead for lead in leads if not lead.is_above(0)]
    if len(unbeaten) < place:
        return "holds"
    leads_at_best = [
        difference(at_best or ours, theirs, comparisons=len(leads) * comparisons)
        for ours, theirs, at_best in contests.values()
    ]
    if sum(lead.is_below(0) for lead in leads_at_best) >= place:
        return "contradicted"
    if sum(not lead.is_within(tolerance) for lead in unbeaten) < place:
        return "within noise"
    return "inconclusive"


def runs_to_decide(contest: Contest, tolerance: float, most: int) -> int | None:
    """Counts the runs of each row that would end it, if effect and noise stayed as seen. None means over `most`."""
    samples = contest.winner, contest.rival
    effect = abs(fmean(contest.winner.values) - fmean(contest.rival.values))
    done = min(len(sample.values) for sample in samples if sample.noise != EXACT)
    for count in range(done + 1, most + 1):
        noises = [
            noise._replace(degrees_of_freedom=noise.degrees_of_freedom + max(0, count - len(values)))
            for values, noise, *_ in samples
        ]
        is_interim = count == max(sample.interim_size for sample in samples)
        reach = margin(noises, (count, count), INTERIM_ERROR_RATE if is_interim else LATER_ERROR_RATE)
        if reach < max(effect, tolerance - effect):
            return count
    return None
