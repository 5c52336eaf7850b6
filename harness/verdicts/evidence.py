"""Turns measurements into estimates, by fitting all of a method's rows on one dataset together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from statistics import fmean
from typing import Literal

from harness.spec.artifacts import Column
from harness.verdicts.measurements import Measurement, ScoredRun
from harness.verdicts.statistics import GROSS_ERROR, Estimate, Fit, Quantity

Epoch = Literal["last", "best"]  # the best is picked on the test set, as the field's papers pick theirs
Scores = list[tuple[int, float]]  # of a row: each training's trial and score


class Evidence:
    def __init__(self, cells: Iterable[Measurement]) -> None:
        """`cells` are those of every table. A row that several tables show counts once, with the most runs."""
        self.pools: dict[Hashable, dict[str, Measurement]] = defaultdict(dict)  # then by group
        sizes = defaultdict(set)
        for cell in sorted(cells, key=lambda cell: len(cell.runs)):
            if cell.runs:
                self.pools[cell.pool][cell.group] = cell
                sizes[cell.pool, cell.group].add(cell.interim_size)
        # A row has one interim analysis, or one number could have two verdicts: the latest that it has reached.
        self.interim_sizes = {}
        for (pool, group), of_the_row in sizes.items():
            reached = [size for size in of_the_row if size <= self.pools[pool][group].trainings]
            self.interim_sizes[pool, group] = max(reached, default=min(of_the_row))
        self._fit = cache(self._fit_pools)

    def level(self, cell: Measurement, epoch: Epoch = "last") -> Quantity:
        """Estimates a row's mean over all the dataset's trials."""

        def estimate(is_interim: bool) -> Estimate | None:
            fit = self._fit((cell.pool,), cell.column, epoch, is_interim, self._apart(cell))
            trials = 1 if cell.shares_one_model else cell.trials
            level = fit.level(cell.group) if fit.trial_count == trials else None
            if level and level.parts:
                return level
            # No other row shows how hard the trials are, so that counts as noise. Some trials are no sample of all.
            scores = self._scores(cell, cell.column, epoch, is_interim)
            if is_interim and len({trial for trial, _ in scores}) < trials:
                return None
            return Fit({"": [(0, score) for _, score in scores]}).level("")

        quantity = self._quantity([cell], estimate)
        assert quantity is not None
        return quantity

    def lead(self, winner: Measurement, rival: Measurement) -> Quantity | None:
        """Estimates one row's last epoch less another's. Rows that no trial connects give None."""
        if winner.trials == 1 or winner.shares_one_model or rival.shares_one_model or winner.group == rival.group:
            return self.level(winner).less(self.level(rival))
        pools = tuple(dict.fromkeys([winner.pool, rival.pool]))
        apart = self._apart(winner, rival)

        def estimate(is_interim: bool) -> Estimate | None:
            return self._fit(pools, winner.column, "last", is_interim, apart).lead(winner.group, rival.group)

        return self._quantity([winner, rival], estimate)

    def _quantity(self, cells: list[Measurement], estimate: Callable[[bool], Estimate | None]) -> Quantity | None:
        if (final := estimate(False)) is None:
            return None
        runs_and_sizes = [(cell.trainings, self.interim_sizes[cell.pool, cell.group]) for cell in cells]
        has_interim = all(runs >= size for runs, size in runs_and_sizes)
        widest = sum(GROSS_ERROR + max(cell.scores) - min(cell.scores) for cell in cells)
        return Quantity(final, estimate(True) if has_interim else None, widest, *min(runs_and_sizes))

    def _apart(self, *cells: Measurement) -> tuple[Measurement, ...]:
        """Picks those that count other runs than the pool has for their row, as a re-ranked column may."""
        return tuple(cell for cell in cells if cell.runs != self.pools[cell.pool][cell.group].runs)

    def _fit_pools(
        self,
        pools: tuple[Hashable, ...],
        column: Column,
        epoch: Epoch,
        is_interim: bool,
        apart: tuple[Measurement, ...],
    ) -> Fit:
        cells = {**self.pools[pool] for pool in pools} | {cell.group: cell for cell in apart}
        return Fit(
            {
                group: self._scores(cell, column, epoch, is_interim)
                for group, cell in cells.items()
                if all(run.has_score(column) for run in cell.runs)
            }
        )

    def _scores(self, cell: Measurement, column: Column, epoch: Epoch, is_interim: bool) -> Scores:
        def score(run: ScoredRun) -> float:
            return run.score(column) + run.gain_at_best_epoch(column) if epoch == "best" else run.score(column)

        if cell.shares_one_model:
            scores = [(0, fmean(map(score, trials))) for trials in cell.seeds]
        else:
            scores = [(run.trial, score(run)) for run in cell.runs]
        return scores[: self.interim_sizes[cell.pool, cell.group]] if is_interim else scores
