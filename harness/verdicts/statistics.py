"""From runs' scores to confidence intervals. docs/verdicts.md states the rule."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

lazy import numpy as np
lazy from scipy.special import fdtrc, stdtrit

INTERIM_ERROR_RATE = 0.0425  # on each side, at the interim analysis
LATER_ERROR_RATE = 0.001  # at each other analysis, so that looking again and again stays under 5%
MOST_BORROWED_DEGREES = 18  # of freedom, from other rows' runs (Smyth 2004)
OUTLIER_BELOW = 0.025  # the chance of a row's runs disagreeing so, were it like the others
EXCLUDED_BELOW = 0.001  # then it is left out of the others' estimate too
LEAST_STANDARD_DEVIATION = 0.1  # points; runs that agree by luck must not give an interval of no width
GROSS_ERROR = 5.0  # points, beyond the range of its runs, by which no mean is taken to be wrong
CEILING_FROM = 96.0  # above this score, differences shrink with the room that is left


def room_below_the_ceiling(score: float) -> float:
    """This is 1 up to 96, and falls towards 0 at 100. The tolerance and the least noise shrink by it."""
    return min(1, max(0.05, (100 - score) / (100 - CEILING_FROM)))


class Variance(NamedTuple):
    value: float
    degrees_of_freedom: float


class Estimate(NamedTuple):
    """A weighted sum of runs' scores."""

    mean: float
    parts: tuple[Variance, ...] | None = ()  # of its variance, one for each row; None if some row's noise is unknown

    def less(self, other: Estimate) -> Estimate:
        """The two must have no run in common."""
        parts = None if self.parts is None or other.parts is None else self.parts + other.parts
        return Estimate(self.mean - other.mean, parts)

    def margin(self, error_rate: float) -> float:
        """Gives Student's margin. Rows share their estimate of the noise, so Welch's degrees of freedom are capped."""
        if self.parts is None:
            return math.inf
        variance = sum(part.value for part in self.parts)
        welch = variance**2 / sum(part.value**2 / part.degrees_of_freedom for part in self.parts)
        most = max(part.degrees_of_freedom for part in self.parts)
        return _student(round(min(welch, most), 2), error_rate) * math.sqrt(variance)


@cache
def _student(degrees_of_freedom: float, error_rate: float) -> float:
    return float(stdtrit(degrees_of_freedom, 1 - error_rate))


class Effect(NamedTuple):
    mean: float
    low: float | None = None  # no interval comes from one run
    high: float | None = None

    def is_above(self, bound: float) -> bool:
        return self.low is not None and self.low > bound

    def is_below(self, bound: float) -> bool:
        return self.high is not None and self.high < bound

    def as_a_score(self) -> Effect:
        """No score lies outside 0 to 100, whatever its margin."""
        if self.low is None or self.high is None:
            return self
        return Effect(self.mean, max(self.low, 0), min(self.high, 100))

    def is_within(self, tolerance: float) -> bool:
        return self.is_above(-tolerance) and self.is_below(tolerance)


class Quantity(NamedTuple):
    """A row's mean, or the difference of two, under both analyses."""

    final: Estimate  # from all the runs
    interim: Estimate | None  # from each row's first runs, once it has them
    widest: float  # that its margin can be
    runs: int  # of the row that has the fewest
    interim_size: int  # of that row

    def less(self, other: Quantity) -> Quantity:
        interim = self.interim.less(other.interim) if self.interim and other.interim else None
        runs, size = min((self.runs, self.interim_size), (other.runs, other.interim_size))
        return Quantity(self.final.less(other.final), interim, self.widest + other.widest, runs, size)

    def less_quoted(self, number: float) -> Quantity:
        """A quoted number is taken as exact, since its noise is unknown."""
        exact = Estimate(number)
        return self._replace(final=self.final.less(exact), interim=self.interim and self.interim.less(exact))

    def interval(self, comparisons: int = 1) -> Effect:
        """The interval is where those of the two analyses overlap. `comparisons` share their error rates."""
        mean = self.final.mean
        if self.runs < 2:
            return Effect(mean)
        margin = min(self.final.margin(LATER_ERROR_RATE / comparisons), self.widest)
        low, high = mean - margin, mean + margin
        if self.interim:
            margin = self.interim.margin(INTERIM_ERROR_RATE / comparisons)
            if abs(self.interim.mean - mean) <= margin:  # else the later runs have overturned it
                low, high = max(low, self.interim.mean - margin), min(high, self.interim.mean + margin)
        return Effect(mean, low, high)

    def runs_for(self, margin: float, most: int) -> int | None:
        """Counts the runs of each row that would give this margin, if the noise stayed as seen. None: over `most`."""
        if margin > self.widest:
            return self.runs + 1
        for runs in range(self.runs + 1, most + 1):
            parts = [
                Variance(value * self.runs / runs, degrees + runs - self.runs)
                for value, degrees in self.final.parts or ()
            ]
            error_rate = INTERIM_ERROR_RATE if runs == self.interim_size else LATER_ERROR_RATE
            if parts and Estimate(0, tuple(parts)).margin(error_rate) < margin:
                return runs
        return None


class Fit:
    """Least squares for the model score = the row's level + the trial's difficulty + noise."""

    def __init__(self, rows: Mapping[str, Sequence[tuple[int, float]]]) -> None:
        """`rows` has each row's runs, as their trials and scores."""
        self.names = list(rows)
        runs = [(number, trial, score) for number, name in enumerate(rows) for trial, score in rows[name]]
        row, trial, self.scores = np.array(runs).T
        self.trial_count = len(np.unique(trial))
        self.in_row = row[:, None] == np.arange(len(rows))
        self.design = np.hstack([self.in_row, trial[:, None] == np.unique(trial)]).astype(float)
        self.solver = np.linalg.pinv(self.design)

        hat = self.design @ self.solver
        squares = (self.scores - hat @ self.scores) ** 2 @ self.in_row
        degrees = ((1 - hat.diagonal()) @ self.in_row).round(6)
        means = self.scores @ self.in_row / self.in_row.sum(axis=0)
        self.noises = moderated(squares.tolist(), degrees.tolist(), means.tolist())

    def level(self, name: str) -> Estimate | None:
        """Estimates a row's mean over all the fit's trials, those that it has not run too."""
        return self._estimate({name: 1}, trial_weight=1 / self.trial_count)

    def lead(self, winner: str, rival: str) -> Estimate | None:
        """Estimates one row's level less another's, in which the trials' difficulty cancels."""
        return self._estimate({winner: 1, rival: -1}, trial_weight=0)

    def _estimate(self, signs: Mapping[str, int], trial_weight: float) -> Estimate | None:
        """Gives None if the runs do not determine it, as when two rows have no trial in common."""
        wanted = np.array([signs.get(name, 0) for name in self.names] + [trial_weight] * self.trial_count)
        weights = wanted @ self.solver
        if np.abs(weights @ self.design - wanted).max() > 1e-6:
            return None
        mean = round(float(weights @ self.scores), 10)  # or rounding in the solver would show in a plain mean
        shares = (weights**2 @ self.in_row).tolist()
        used = [(share, noise) for share, noise in zip(shares, self.noises, strict=True) if share > 1e-12]
        if not all(noise.degrees_of_freedom for _, noise in used):
            return Estimate(mean, None)
        return Estimate(mean, tuple(Variance(share * noise.value, noise.degrees_of_freedom) for share, noise in used))


def moderated(squares: Sequence[float], degrees: Sequence[float], means: Sequence[float]) -> list[Variance]:
    """Estimates each row's noise from its sum of squared residuals and, unless it is an outlier, the other rows'."""
    rows = range(len(squares))
    least = [(LEAST_STANDARD_DEVIATION * room_below_the_ceiling(mean)) ** 2 for mean in means]

    def of_the_others(row: int, among: Sequence[int]) -> Variance:
        others = [other for other in among if other != row]
        total = sum(degrees[other] for other in others)
        return Variance(max(sum(squares[other] for other in others) / total, least[row]) if total else 0, total)

    def f_test(row: int, others: Variance) -> float:
        """Gives the chance of residuals as large as the row's, if it had the others' variance."""
        if not (degrees[row] and others.degrees_of_freedom):
            return 1
        return float(fdtrc(degrees[row], others.degrees_of_freedom, squares[row] / degrees[row] / others.value))

    alike = [row for row in rows if f_test(row, of_the_others(row, rows)) >= EXCLUDED_BELOW]
    noises = []
    for row in rows:
        others = of_the_others(row, alike)
        is_outlier = f_test(row, others) < OUTLIER_BELOW
        borrowed = 0 if is_outlier else min(others.degrees_of_freedom, MOST_BORROWED_DEGREES)
        total = degrees[row] + borrowed
        variance = (squares[row] + borrowed * others.value) / total if total else 0
        noises.append(Variance(max(variance, least[row]), total))
    return noises
