"""Judges some artifacts together, because their rows share their estimates of noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.verdicts.claims import ClaimVerdict, Judge, judge_figure
from harness.verdicts.evidence import Evidence
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.numbers import NumberVerdict, judge_number
from harness.verdicts.repeats import next_repeats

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


def judge(artifacts: Sequence[Measured], tolerance: float) -> list[Verdicts]:
    evidence = Evidence([*measured.cells.values() for measured in artifacts])
    return [_judge_one(measured, evidence, tolerance) for measured in artifacts]


def _judge_one(measured: Measured, evidence: Evidence, tolerance: float) -> Verdicts:
    numbers = {cell: judge_number(cell, measured, evidence, tolerance) for cell in measured.cells.values()}
    claims = map(Judge(measured, evidence, tolerance), measured.artifact.claims)
    figure_claims = (judge_figure(claim, measured) for claim in measured.artifact.figure_claims)
    return Verdicts(measured, numbers, (*claims, *figure_claims))
