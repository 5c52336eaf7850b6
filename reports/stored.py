"""A run's stored files, read once for a report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from harness.spec.artifacts import Column
from harness.spec.run import run_id
from harness.workspace.records import Environment, Epoch, PersonScores, Result
from harness.workspace.run import Run

LOSS, TEST_MAP = "Loss", "Test mAP"


class StoredRun:
    def __init__(self, run: Run) -> None:
        self.run, self.id, self.label, self.spec = run, run.id, run.label, run.record.spec
        self.seed, self.status = self.spec.seed, run.status()
        self.state = self.status.state
        self.result = run.result() or Result(scores={}, best_on_test={}, untrained={})
        self.scores = self.result.scores
        self.repeat = self.seed, self.spec.trial

    def gain_at_best_epoch(self, column: Column) -> float:
        """Only the main protocols are followed during training, so any other takes the first one's gain."""
        best = self.result.best_on_test
        protocol = column.protocol if column.protocol in best else next(iter(best), None)
        return max(0, best[protocol][column.metric] - self.scores[protocol][column.metric]) if protocol else 0

    def active_share(self, term: str) -> float | None:
        """Runs of format 1 did not count steps, so an epoch counts in full if the term was ever active in it."""
        return mean_of(e.active.get(term, float(e.losses[term] != 0)) for e in self.history if term in e.losses)

    @cached_property
    def curves(self) -> dict[tuple[str, str], dict[int, float]]:
        """By kind and name, and then by epoch."""
        found: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        for entry in self.history:
            for term, value in entry.losses.items():
                found[LOSS, term][entry.epoch] = value
            for protocol, scores in entry.scores.items():
                found[TEST_MAP, protocol][entry.epoch] = scores.map
        return dict(found)

    @cached_property
    def by_person(self) -> dict[str, PersonScores]:
        return self.run.scores_by_person()

    @cached_property
    def history(self) -> list[Epoch]:
        return self.run.history()

    @cached_property
    def environments(self) -> list[Environment]:
        return self.run.environments()


@dataclass
class Group:
    """The runs that differ only in their seed."""

    name: str
    seeds_asked: int
    runs: list[StoredRun] = field(default_factory=list)

    @cached_property
    def missing(self) -> list[str]:
        """A run's folder is made when it is asked for, and seeds count up from 0. So these were deleted or damaged."""
        seeds = {run.seed for run in self.runs}
        return [run_id(self.name, seed) for seed in range(max([self.seeds_asked, *seeds])) if seed not in seeds]


def mean_of(values: Iterable[float | None]) -> float | None:
    """If there are any, and none is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None
