"""How many runs a verdict needs, and which further run is worth most."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.spec.artifacts import Declared, Row
from harness.spec.run import method_name_of
from harness.verdicts.measurements import Measurement
from harness.verdicts.statistics import Quantity

MOST_REPEATS = 10  # of a row, unless --seeds asks for more
MOST_ROUNDS = 3  # of all of a dataset's trials
RowGroups = Mapping[str, Sequence[str]]  # on one dataset, by label: for each trial, the group of that row's runs


def fewest_runs(row: Row, dataset: str, groups: RowGroups) -> int:
    """This is the fewest runs of a row that can give a verdict: two, if two other rows help to measure the noise."""
    if row.source_on(dataset) != "trained":
        return 3
    method = method_name_of(groups[row.label][0])
    of_this_method = {first for first, *_ in groups.values() if method_name_of(first) == method}
    return 2 if len(of_this_method) >= 3 else 3


def default_repeats(artifact: Declared, row: Row, dataset: str, groups: RowGroups) -> int:
    """Without --seeds, a row gets the repeats that it declares, or else the fewest that can give verdicts."""
    if row.repeats:
        return row.repeats
    if artifact.kind in ("readings", "control"):
        return 1
    return math.ceil(fewest_runs(row, dataset, groups) / _trainings_in_a_repeat(artifact, row, dataset, groups))


def interim_size(artifact: Declared, row: Row, dataset: str, groups: RowGroups) -> int:
    """Counts the trainings at a row's interim analysis, which comes at the end of its default repeats.

    It must not follow --seeds, or each further seed would be another such analysis.
    """
    in_a_repeat = _trainings_in_a_repeat(artifact, row, dataset, groups)
    return in_a_repeat * max(row.repeats, math.ceil(fewest_runs(row, dataset, groups) / in_a_repeat))


def _trainings_in_a_repeat(artifact: Declared, row: Row, dataset: str, groups: RowGroups) -> int:
    is_one = artifact.repeats_are_trials or row.source_on(dataset) == "transferred"
    return 1 if is_one else len(groups[row.label])


class RunsNeeded(NamedTuple):
    """The further runs of each row that a claim needs."""

    runs: int | None  # None: more than is reasonable
    is_estimate: bool = True  # else they only give it an interval


def runs_needed(leads: Sequence[Quantity], size_to_rule_out: float) -> RunsNeeded:
    """A claim holds once every lead is shown, and fails as soon as one rival is shown to be ahead."""
    done = min(lead.runs for lead in leads)
    if done < 2:
        return RunsNeeded(max(1, max(lead.interim_size for lead in leads) - done), is_estimate=False)
    most = max(MOST_REPEATS, 3 * done)
    to_hold = [lead.runs_for(lead.final.mean, most) for lead in leads]
    to_fail = [lead.runs_for(size_to_rule_out - lead.final.mean, most) for lead in leads]
    totals = [*filter(None, to_fail)]
    if None not in to_hold:
        totals.append(max(filter(None, to_hold)))
    return RunsNeeded(min(totals) - done if totals else None)


def repeats_done(artifact: Declared, cell: Measurement) -> int:
    return len(cell.runs) if artifact.repeats_are_trials else len(cell.seeds)


def next_repeats(artifact: Declared, open_questions: Iterable[Sequence[Measurement]]) -> dict[tuple[str, str], int]:
    """Gives, by dataset and row, the number of repeats to ask for next.

    A question is a number or a claim, as the cells whose runs could decide it. Those with the fewest runs go first.
    """
    repeats = {}
    for question in open_questions:
        cells = [cell for cell in question if cell.row.source != "imported"]  # we cannot make more of their files
        fewest = min((len(cell.runs) for cell in cells), default=0)
        for cell in cells:
            done = repeats_done(artifact, cell)
            most = MOST_ROUNDS if cell.trials > 1 and not artifact.repeats_are_trials else MOST_REPEATS
            if len(cell.runs) == fewest and done < most:
                repeats[cell.column.dataset, cell.row.label] = done + 1
    return repeats
