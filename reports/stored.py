"""A run's stored files, read once for a report."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from harness.spec.run import run_id
from harness.workspace.records import Environment, Epoch, Result
from harness.workspace.run import Run


class StoredRun:
    def __init__(self, run: Run) -> None:
        self.run, self.id, self.label, self.spec = run, run.id, run.label, run.record.spec
        self.seed, self.status = self.spec.seed, run.status()
        self.state = self.status.state
        self.result = run.result() or Result(scores={}, best_on_test={}, untrained={})
        self.scores = self.result.scores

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
