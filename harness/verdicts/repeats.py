"""How many runs a verdict needs, and which further run is worth most."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.spec.artifacts import Declared, Row
from harness.spec.run import method_name_of
from harness.verdicts.measurements import Measurement
from harness.verdicts.statistics import EXACT, Contest, runs_to_decide

MOST_REPEATS = 10  # of a row, unless --seeds asks for more
MOST_ROUNDS = 3  # of all of a dataset's trials
RowGroups = Mapping[str, Sequence[str]]  # on one dataset, by label: for each trial, the group of that row's runs


def interim_size(row: Row, dataset: str, groups: RowGroups) -> int:
    """This is the fewest runs of a row that can give a verdict: two, if two other rows help to measure the noise."""
    if row.source_on(dataset) != "trained":
        return 3
    method = method_name_of(groups[row.label][0])
    of_this_method = {first for first, *_ in groups.values() if method_name_of(first) == method}
    return 2 if len(of_this_method) >= 3 else 3


def repeats_for_verdicts(artifact: Declared, row: Row, dataset: str, groups: RowGroups) -> int:
    if artifact.kind == "readings":
        return 1
    has_a_model_for_each_trial = row.source_on(dataset) == "trained" and not artifact.repeats_are_trials
    runs_in_a_repeat = len(groups[row.label]) if has_a_model_for_each_trial else 1
    return math.ceil(interim_size(row, dataset, groups) / runs_in_a_repeat)


class RunsNeeded(NamedTuple):
    """The further runs of each row that a claim needs."""

    runs: int | None  # None: more than is reasonable
    is_estimate: bool = True  # else they only give it an interval


def runs_needed(contests: Sequence[Contest], tolerance: float) -> RunsNeeded:
    samples = [sample for ours, theirs, _ in contests for sample in (ours, theirs) if sample.noise != EXACT]
    done = min(len(sample.values) for sample in samples)
    if not all(sample.has_interval for sample in samples):
        return RunsNeeded(max(1, max(sample.interim_size for sample in samples) - done), is_estimate=False)
    totals = [runs_to_decide(contest, tolerance, max(MOST_REPEATS, 3 * done)) for contest in contests]
    if None in totals:
        return RunsNeeded(None)
    return RunsNeeded(max(filter(None, totals)) - done)


def next_repeats(artifact: Declared, open_questions: Iterable[Sequence[Measurement]]) -> dict[tuple[str, str], int]:
    """Gives, by dataset and row, the number of repeats to ask for next.

    A question is a number or a claim, as the cells whose runs could decide it. Those with the fewest runs go first.
    """
    repeats = {}
    for question in open_questions:
        cells = [cell for cell in question if cell.row.source != "imported"]  # we cannot make more of their files
        fewest = min((len(cell.runs) for cell in cells), default=0)
        for cell in cells:
            if artifact.repeats_are_trials:
                done, most = len(cell.runs), MOST_REPEATS
            else:
                done, most = len(cell.seeds), MOST_ROUNDS if cell.trials > 1 else MOST_REPEATS
            if len(cell.runs) == fewest and done < most:
                repeats[cell.column.dataset, cell.row.label] = done + 1
    return repeats
