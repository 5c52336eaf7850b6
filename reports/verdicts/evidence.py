"""Turns runs into samples, with noise shared among all of a method's rows on one dataset."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import fmean

from harness.spec.artifacts import Column
from reports.stored import StoredRun
from reports.verdicts.cells import Cell
from reports.verdicts.statistics import Contest, Noise, Sample, noise_within_trials, shared_noise

Pool = tuple[object, ...]  # a setting, a method's code, and a dataset


class Evidence:
    def __init__(self, cells: Sequence[Cell]) -> None:
        """`cells` are those of every table. A row that several tables show counts once."""
        self.rows: dict[Pool, dict[str, list[StoredRun]]] = defaultdict(dict)
        self.first_looks: dict[str, set[int]] = defaultdict(set)  # by row: those of the tables that show it
        for cell in sorted((cell for cell in cells if cell.counted), key=lambda cell: len(cell.counted)):
            self.rows[_pool(cell)][cell.name] = cell.counted
            self.first_looks[cell.name].add(cell.first_look)
        self._noises = cache(self._find_noises)

    def of_its_number(self, cell: Cell) -> Sample:
        """The same in each table that shows the row, or one number could have two verdicts."""
        looks = self.first_looks[cell.name]
        return self.sample(cell, max((look for look in looks if look <= len(cell.counted)), default=min(looks)))

    def sample(self, cell: Cell, first_look: int = 0) -> Sample:
        """For its mean. Rows are tested on the same trials, so the spread over those is each row's own to show."""
        values, first = list(map(cell.score, cell.counted)), first_look or cell.first_look
        if cell.shares_one_model:
            return Sample(cell.values, shared_noise([cell.values])[0], first, shared_noise([cell.values[:first]])[0])
        if cell.trials > 1:
            first = cell.trials * -(-first // cell.trials)
            return Sample(values, shared_noise([values])[0], first, shared_noise([values[:first]])[0])
        return self._sample(cell, cell.counted, first, (_pool(cell),))

    def contest(self, winner: Cell, rival: Cell) -> Contest | None:
        """On a dataset with several trials, only those that both rows have count, and each one's difficulty cancels."""
        if winner.trials == 1 or winner.shares_one_model or rival.shares_one_model:
            return Contest(self.sample(winner), self.sample(rival))
        pair = winner, rival
        common = set.intersection(*({run.repeat for run in cell.counted} for cell in pair))
        first = max(cell.first_look for cell in pair)
        first = first if winner.request.artifact.repeats_are_trials else winner.trials * -(-first // winner.trials)
        pools = tuple(dict.fromkeys(map(_pool, pair)))
        ours, theirs = (self._sample(c, [run for run in c.counted if run.repeat in common], first, pools) for c in pair)
        return Contest(ours, theirs) if common else None

    def _sample(self, cell: Cell, runs: list[StoredRun], first: int, pools: tuple[Pool, ...]) -> Sample:
        noise, first_noise = (self._noises(pools, cell.column, most).get(cell.name, Noise()) for most in (None, first))
        return Sample(list(map(cell.score, runs)), noise, first, first_noise)

    def _find_noises(self, pools: tuple[Pool, ...], column: Column, most: int | None) -> dict[str, Noise]:
        rows = {
            name: [(run.spec.trial, run.scores[column.protocol][column.metric]) for run in runs[:most]]
            for pool in pools
            for name, runs in self.rows[pool].items()
            if all(column.protocol in run.scores for run in runs)
        }
        if len({trial for runs in rows.values() for trial, _ in runs}) > 1:
            return dict(zip(rows, noise_within_trials(list(rows.values())), strict=True))
        return dict(zip(rows, shared_noise([[value for _, value in runs] for runs in rows.values()]), strict=True))


def at_best_epochs(sample: Sample, cell: Cell) -> Sample:
    """The field publishes the epoch that is best on the test set."""
    gain = fmean(run.gain_at_best_epoch(cell.column) for run in cell.counted)
    return sample._replace(values=[value + gain for value in sample.values])


def _pool(cell: Cell) -> Pool:
    spec = cell.counted[0].spec
    return cell.request.setting, spec.method.name, spec.method.revision, spec.dataset, spec.data, spec.weights
