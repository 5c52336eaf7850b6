"""The scores of stored runs, and which of them count."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from harness.spec.artifacts import LAST_SEED, Column
from harness.spec.run import run_id
from harness.verdicts.measurements import mean_of
from harness.workspace.records import NEAR_CHANCE, Environment, Epoch, IdentityScores, Result
from harness.workspace.run import Run
from harness.workspace.stored_code import later_code

LOSS, TEST_MAP = "Loss", "Test mAP"
CARRIED = "carried over an edit"
EDITED = "code changed under a fixed revision"


class StoredRun:
    """A run's files as they were when first read. A `Run` reads them afresh each time."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.id = run.id
        self.label = run.label
        self.spec = run.record.spec
        self.seed = self.spec.seed
        self.trial = self.spec.trial
        self.status = run.status()
        self.state = self.status.state
        self.result = run.result() or Result(scores={}, best_on_test={}, untrained={})
        self.scores = self.result.scores

    def has_score(self, column: Column) -> bool:
        return column.protocol in self.scores

    def score(self, column: Column) -> float:
        return self.scores[column.protocol][column.metric]

    def gain_at_best_epoch(self, column: Column) -> float:
        """Only the main protocols are followed during training, so any other takes the first one's gain."""
        best = self.result.best_on_test
        if not best:
            return 0
        protocol = column.protocol if column.protocol in best else next(iter(best))
        return max(0, best[protocol][column.metric] - self.scores[protocol][column.metric])

    def active_share(self, term: str) -> float | None:
        """Runs of format 1 did not count steps, so an epoch counts in full if the term was ever active in it."""
        epochs = [epoch for epoch in self.history if term in epoch.losses]
        return mean_of(epoch.active.get(term, float(epoch.losses[term] != 0)) for epoch in epochs)

    @cached_property
    def curves(self) -> dict[tuple[str, str], dict[int, float]]:
        """Each curve is named by its kind and its term or protocol, and has a value for each epoch."""
        curves: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        for entry in self.history:
            for term, value in entry.losses.items():
                curves[LOSS, term][entry.epoch] = value
            for protocol, scores in entry.scores.items():
                curves[TEST_MAP, protocol][entry.epoch] = scores.map
        return dict(curves)

    @cached_property
    def relapse(self) -> int | None:
        """This is the epoch at which its test score fell back to chance, after it had been well clear of that."""
        protocol = next(iter(self.result.best_on_test), "")
        chance = self.scores[protocol].chance if protocol in self.scores else None
        if chance is None:
            return None
        has_learned = False
        for epoch, score in self.curves.get((TEST_MAP, protocol), {}).items():
            if has_learned and score < NEAR_CHANCE * chance.map:
                return epoch
            has_learned = has_learned or score > 2 * NEAR_CHANCE * chance.map
        return None

    @cached_property
    def edits(self) -> dict[str, list[str]]:
        """Says how its method's code has moved on without it, with the files that changed in each way."""
        later = later_code(self.run)
        edits = {CARRIED: sorted({*files for files in later.carried_to.values()}), EDITED: later.edited}
        return {how: files for how, files in edits.items() if files}

    @cached_property
    def by_identity(self) -> dict[str, IdentityScores]:
        return self.run.scores_by_identity()

    @cached_property
    def history(self) -> list[Epoch]:
        return self.run.history()

    @cached_property
    def environments(self) -> list[Environment]:
        return self.run.environments()


@dataclass(frozen=True)
class Group:
    """The runs that differ only in their seed."""

    name: str
    asked: Set[int]  # seeds
    runs: tuple[StoredRun, ...]

    @property
    def seeds_asked(self) -> int:
        return len(self.asked)

    @cached_property
    def missing(self) -> list[str]:
        """A run's folder is made when it is asked for, so these were deleted or damaged.

        A seed whose request is gone, or is of format 1, is taken to have been counted up to from 0.
        """
        seeds = {run.seed for run in self.runs}
        implied = range(min(max(seeds - self.asked, default=0), LAST_SEED))
        return [run_id(self.name, seed) for seed in sorted({*self.asked, *implied} - seeds)]


def seeds_that_count(
    trials: Sequence[Group], protocol: str, *, repeats_are_trials: bool
) -> tuple[tuple[StoredRun, ...], ...]:
    """Gives each counted seed's runs, in the order of the trials.

    Trials differ in difficulty, so only the seeds that have them all count, and while none has, the furthest one does.
    Where a repeat is the next trial, every run is a repeat in its own right, and counts.
    """
    by_seed: dict[int, list[StoredRun]] = defaultdict(list)
    for group in trials:
        for run in group.runs:
            if protocol in run.scores:
                by_seed[run.seed].append(run)
    seeds = tuple(tuple(by_seed[seed]) for seed in sorted(by_seed))
    if repeats_are_trials or not seeds:
        return seeds
    return tuple(runs for runs in seeds if len(runs) == len(trials)) or (max(seeds, key=len),)
