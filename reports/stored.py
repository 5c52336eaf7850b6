"""A run's stored files, read once for a report."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from harness.workspace.run import Json, Run


class StoredRun:
    def __init__(self, run: Run) -> None:
        self.run, self.id, self.label = run, run.id, run.label
        self.status = run.status()
        self.state: str = self.status["state"]
        self.spec: Json = run.record["spec"]
        self.seed: int = self.spec["seed"]
        self.scores: Json = self.result.get("scores", {})

    @cached_property
    def result(self) -> Json:
        return self.run.read("result") or {}

    @cached_property
    def history(self) -> list[Json]:
        return self.run.read("history") or []

    @cached_property
    def environments(self) -> list[Json]:
        """One for each different machine or way that trained a part of it."""
        return self.run.read("environment") or []


def mean_of(runs: Sequence[StoredRun], *path: str) -> float | None:
    """The mean of one number in the runs' results, if all have it."""
    values: list = [run.result for run in runs]
    for key in path:
        values = [value.get(key) if value else None for value in values]
    return fmean(values) if values and None not in values else None
