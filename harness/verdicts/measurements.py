"""What verdicts are made from."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Protocol

from harness.spec.artifacts import Column, Declared, Row
from harness.spec.published import Published


class ScoredRun(Protocol):
    seed: int
    trial: int

    def has_score(self, column: Column) -> bool: ...

    def score(self, column: Column) -> float: ...

    def gain_at_best_epoch(self, column: Column) -> float: ...

    def active_share(self, term: str) -> float | None: ...


@dataclass(frozen=True, eq=False)
class Measurement[Run: ScoredRun]:
    """What is known of one row in one column."""

    row: Row
    column: Column
    published: Published | None = None
    seeds: tuple[tuple[Run, ...], ...] = ()  # for each seed that counts, its run of each trial
    cost: float | None = None  # in a column of costs, which has no runs
    trials: int = 1  # that a whole seed has
    is_partial: bool = False  # trials differ in difficulty, and no seed has them all yet
    lost: tuple[str, ...] = ()  # the ids of its runs that failed, collapsed or were lost
    relapsed: tuple[str, ...] = ()  # and of those that fell back to chance, and so say nothing about the method
    group: str = ""  # its first trial's, and so the same wherever this row is shown
    pool: Hashable = None  # rows of one pool share their estimate of the noise
    set_up: Hashable = None  # the data and the precision, which a control tests
    interim_size: int = 0  # the number of trainings at its interim analysis

    @cached_property
    def runs(self) -> list[Run]:
        return [*trials for trials in self.seeds]

    @cached_property
    def scores(self) -> list[float]:
        return [run.score(self.column) for run in self.runs]

    @cached_property
    def values(self) -> list[float]:
        """Each seed's value is its mean over trials."""
        if self.cost is not None:
            return [self.cost]
        return [fmean([run.score(self.column) for run in trials]) for trials in self.seeds]

    @cached_property
    def mean(self) -> float | None:
        return fmean(self.scores) if self.scores else self.cost

    @cached_property
    def standard_deviation(self) -> float | None:
        """This is over the seeds that have every trial."""
        whole = [value for value, trials in zip(self.values, self.seeds, strict=False) if len(trials) == self.trials]
        return stdev(whole) if len(whole) > 1 else None

    @property
    def is_finished(self) -> bool:
        return bool(self.values) and not self.is_partial

    @property
    def is_whole(self) -> bool:
        """Every trial is in, and no seed was lost: the mean of the survivors would flatter."""
        return self.is_finished and not self.is_spoiled

    @property
    def is_spoiled(self) -> bool:
        return bool(self.lost or self.relapsed)

    @property
    def shares_one_model(self) -> bool:
        """A seed's trials then all test the same model, and so say nothing about the noise of training."""
        return self.trials > 1 and self.row.source_on(self.column.dataset) == "transferred"

    @property
    def trainings(self) -> int:
        return len(self.seeds) if self.shares_one_model else len(self.runs)

    def active_share(self, term: str) -> float | None:
        return mean_of(run.active_share(term) for run in self.runs)


@dataclass(frozen=True, eq=False)
class Measured[Run: ScoredRun]:
    """An artifact, with what is known of each of its rows in each of its columns."""

    artifact: Declared
    cells: Mapping[tuple[str, Column], Measurement[Run]]  # by label and column, in the table's order
    supplied_rows: tuple[Row, ...]  # that only a user's published numbers have
    figure_numbers: Mapping[str, Mapping[str, float]]  # by what was measured, then by panel
    is_reproduction: bool  # else nothing gets a verdict
    reading: str  # of the paper, if it is not ours
    published_in_full: bool  # so a rival with no number here has none in the paper either


def mean_of(values: Iterable[float | None]) -> float | None:
    """Gives None if there are no values, or if any is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None
