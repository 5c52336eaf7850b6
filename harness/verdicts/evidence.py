"""Turns measurements into samples, with noise shared among all of a method's rows on one dataset."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from statistics import fmean

from harness.spec.artifacts import Column
from harness.verdicts.measurements import Measurement, ScoredRun
from harness.verdicts.statistics import Contest, Noise, Sample, noise_within_trials, shared_noise


class Evidence:
    def __init__(self, cells: Iterable[Measurement]) -> None:
        """`cells` are those of every table. A row that several tables show counts once, with the most runs."""
        self.runs: dict[Hashable, dict[str, Sequence[ScoredRun]]] = defaultdict(dict)  # by pool and group
        self.interim_sizes: dict[str, set[int]] = defaultdict(set)  # by group: those of the tables that show it
        for cell in sorted(cells, key=lambda cell: len(cell.runs)):
            if cell.runs:
                self.runs[cell.pool][cell.group] = cell.runs
                self.interim_sizes[cell.group].add(cell.interim_size)
        self._noises = cache(self._estimate_noises)

    def number_sample(self, cell: Measurement) -> Sample:
        """This is the same in each table that shows the row, or one number could have two verdicts."""
        sizes = self.interim_sizes[cell.group]
        reached = [size for size in sizes if size <= len(cell.runs)]
        return self._mean_sample(cell, max(reached, default=min(sizes)))

    def sample(self, cell: Measurement) -> Sample:
        return self._mean_sample(cell, cell.interim_size)

    def contest(self, winner: Measurement, rival: Measurement, *, repeats_are_trials: bool) -> Contest | None:
        """On a dataset with several trials, only those that both rows have count, and each one's difficulty cancels."""
        if winner.trials == 1 or winner.shares_one_model or rival.shares_one_model:
            return Contest(self.sample(winner), self.sample(rival))
        common = {(run.seed, run.trial) for run in winner.runs} & {(run.seed, run.trial) for run in rival.runs}
        if not common:
            return None
        size = max(winner.interim_size, rival.interim_size)
        if not repeats_are_trials:
            size = _in_whole_rounds(size, winner.trials)
        pools = tuple(dict.fromkeys([winner.pool, rival.pool]))

        def paired(cell: Measurement) -> Sample:
            scores = [run.score(cell.column) for run in cell.runs if (run.seed, run.trial) in common]
            return self._pooled_sample(cell, scores, size, pools)

        return Contest(paired(winner), paired(rival))

    def _mean_sample(self, cell: Measurement, interim_size: int) -> Sample:
        """Rows are tested on the same trials, so the variance over those is each row's own to show."""
        if cell.shares_one_model:
            return _lone_sample(cell.values, interim_size)
        if cell.trials > 1:
            return _lone_sample(cell.scores, _in_whole_rounds(interim_size, cell.trials))
        return self._pooled_sample(cell, cell.scores, interim_size, (cell.pool,))

    def _pooled_sample(self, cell: Measurement, scores: list[float], size: int, pools: tuple[Hashable, ...]) -> Sample:
        noise = self._noises(pools, cell.column, None).get(cell.group, Noise())
        interim_noise = self._noises(pools, cell.column, size).get(cell.group, Noise())
        return Sample(scores, noise, size, interim_noise)

    def _estimate_noises(self, pools: tuple[Hashable, ...], column: Column, most: int | None) -> dict[str, Noise]:
        rows = {
            group: [(run.trial, run.score(column)) for run in runs[:most]]
            for pool in pools
            for group, runs in self.runs[pool].items()
            if all(run.has_score(column) for run in runs)
        }
        if len({trial for runs in rows.values() for trial, _ in runs}) > 1:
            noises = noise_within_trials(list(rows.values()))
        else:
            noises = shared_noise([[score for _, score in runs] for runs in rows.values()])
        return dict(zip(rows, noises, strict=True))


def at_best_epochs(sample: Sample, cell: Measurement) -> Sample:
    """The field publishes the epoch that is best on the test set."""
    gain = fmean(run.gain_at_best_epoch(cell.column) for run in cell.runs)
    return sample._replace(values=[value + gain for value in sample.values])


def _lone_sample(values: list[float], interim_size: int) -> Sample:
    (noise,), (interim_noise,) = shared_noise([values]), shared_noise([values[:interim_size]])
    return Sample(values, noise, interim_size, interim_noise)


def _in_whole_rounds(runs: int, trials: int) -> int:
    return trials * math.ceil(runs / trials)
