"""Judges some artifacts together, because their rows share their estimates of noise, and their controls."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.spec.artifacts import Column
from harness.verdicts.claims import FAILED, ClaimVerdict, Judge, judge_figure
from harness.verdicts.evidence import Evidence
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.numbers import IN_DOUBT, MISSED, NOT_TESTED, NumberVerdict, judge_number
from harness.verdicts.repeats import next_repeats, repeats_done

TOLERANCE = 1.5  # points, unless --tolerance gives another


@dataclass(frozen=True)
class Verdicts:
    """All the verdicts on one artifact."""

    measured: Measured
    numbers: Mapping[Measurement, NumberVerdict]
    claims: tuple[ClaimVerdict, ...]

    @cached_property
    def next_repeats(self) -> dict[tuple[str, str], int]:
        """Gives, by dataset and row, one more repeat for each row in which it could still decide something."""
        numbers = [[cell] for cell, judged in self.numbers.items() if judged.is_open]
        return next_repeats(self.measured.artifact, [*numbers, *(judged.open_cells for judged in self.claims)])

    @property
    def decided_rows(self) -> dict[tuple[str, str], int]:
        """Counts, by dataset and row, the repeats of each row whose published numbers all have their verdict."""
        by_row = defaultdict(list)
        for cell in self.numbers:
            if cell.published:
                by_row[cell.column.dataset, cell.row.label].append(cell)
        return {
            row: repeats_done(self.measured.artifact, cells[0])
            for row, cells in by_row.items()
            if all(cell.is_whole and not self.numbers[cell].is_open for cell in cells)
        }


class Controls:
    """The verdict on each dataset's control number."""

    def __init__(self, artifacts: Sequence[Measured], evidence: Evidence, tolerance: float) -> None:
        self.by_number: dict[tuple[str, Column], NumberVerdict] = {}  # by group and column
        self.missed: set[Hashable] = set()  # set-ups
        for measured in artifacts:
            if measured.artifact.kind == "control" and measured.is_reproduction:
                for cell in measured.cells.values():
                    judged = judge_number(cell, measured, evidence, tolerance)
                    if judged.verdict:
                        self.by_number[cell.group, cell.column] = judged
                    if judged.verdict == "missed":
                        self.missed.add(cell.set_up)


def judge(artifacts: Sequence[Measured], tolerance: float) -> list[Verdicts]:
    evidence = Evidence([*measured.cells.values() for measured in artifacts])
    controls = Controls(artifacts, evidence, tolerance)
    return [_judge_one(measured, evidence, controls, tolerance) for measured in artifacts]


def _judge_one(measured: Measured, evidence: Evidence, controls: Controls, tolerance: float) -> Verdicts:
    artifact = measured.artifact
    claims = []
    for judged in map(Judge(measured, evidence, tolerance), artifact.claims):
        if judged.verdict in FAILED and judged.is_against_a_quoted_number and judged.set_up in controls.missed:
            judged = judged.closed_as("inconclusive", IN_DOUBT)
        claims.append(judged)
    # A sweep's points are the paper's only if the option that it varies does what the paper's does.
    is_untested = artifact.kind == "sweep" and bool(claims) and all(claim.qualifier == NOT_TESTED for claim in claims)

    numbers = {}
    for cell in measured.cells.values():
        number = judge_number(cell, measured, evidence, tolerance)
        if number.verdict and (cell.group, cell.column) in controls.by_number:
            number = controls.by_number[cell.group, cell.column]
        elif is_untested:
            number = number.closed_as(NOT_TESTED)
        elif cell.set_up in controls.missed and (number.verdict in MISSED or number.is_open):
            number = number.closed_as(IN_DOUBT)
        numbers[cell] = number
    figure_claims = [judge_figure(claim, measured) for claim in artifact.figure_claims]
    return Verdicts(measured, numbers, (*claims, *figure_claims))
