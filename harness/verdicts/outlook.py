"""What some planned runs can decide, before any of them has a score."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.spec.artifacts import Claim, Column, Declared, Row, Table
from harness.spec.published import Key, Published, published_for
from harness.verdicts.repeats import RowGroups, fewest_runs

SMALL_EFFECT = 1.0  # points; the interim analysis decides most claims above it, with the field's usual noise
Obstacle = Literal["none", "too few runs", "missing trials", "small effect", "unknown rivals"]


@dataclass(frozen=True)
class Planned:
    """An artifact under a setting that gets verdicts."""

    artifact: Declared
    groups: Mapping[str, RowGroups]  # by dataset
    seeds: Mapping[str, int]  # that are asked for, by group
    numbers: Mapping[Key, Published]
    published_in_full: bool

    def runs(self, row: Row, dataset: str) -> int:
        return sum(self.seeds.get(group, 0) for group in self.groups.get(dataset, {}).get(row.label, ()))

    def has_too_few_runs(self, row: Row, dataset: str) -> bool:
        runs = self.runs(row, dataset)
        return runs == 0 or runs < fewest_runs(row, dataset, self.groups[dataset])

    def published(self, row: Row, column: Column) -> Published | None:
        if not isinstance(self.artifact, Table):
            return None
        return published_for(self.artifact, row, column, self.numbers, published_in_full=self.published_in_full)


class Outlook(NamedTuple):
    """The numbers and the claims, counted by what stands in the way of their verdicts."""

    numbers: Counter[Obstacle]
    claims: Counter[Obstacle]


def outlook(artifacts: Iterable[Planned]) -> Outlook:
    counts = Outlook(Counter(), Counter())
    for planned in artifacts:
        artifact = planned.artifact
        if artifact.kind == "control":
            continue
        for row in artifact.rows:
            for column in artifact.columns:
                if planned.runs(row, column.dataset) and planned.published(row, column):
                    counts.numbers[_obstacle_to_number(planned, row, column.dataset)] += 1
        for claim in artifact.claims:
            if planned.runs(artifact.row(claim.winner), claim.column.dataset):
                counts.claims[_obstacle_to_claim(planned, claim)] += 1
    return counts


def _obstacle_to_number(planned: Planned, row: Row, dataset: str) -> Obstacle:
    if planned.has_too_few_runs(row, dataset):
        return "too few runs"
    trials = len(planned.groups[dataset][row.label])
    if all(planned.runs(other, dataset) < trials for other in planned.artifact.rows):  # one places the others
        return "missing trials"
    return "none"


def _obstacle_to_claim(planned: Planned, claim: Claim) -> Obstacle:
    winner, *rivals = map(planned.artifact.row, claim.labels)
    is_comparison = planned.artifact.kind == "comparison"
    printed = {row.label: planned.published(row, claim.column) for row in (winner, *rivals)}
    to_run = [row for row in rivals if not (row.is_quoted or (is_comparison and printed[row.label]))]
    to_run = [row for row in to_run if row.role != "rival" or planned.runs(row, claim.column.dataset)]
    if any(planned.has_too_few_runs(row, claim.column.dataset) for row in (winner, *to_run)):
        return "too few runs"
    if not planned.published_in_full and any(not printed[row.label] for row in rivals if row not in to_run):
        return "unknown rivals"
    known = sorted(number.value for row in rivals if (number := printed[row.label]))
    ours = printed[winner.label]
    if ours and len(known) >= claim.place and abs(ours.value - known[-claim.place]) < SMALL_EFFECT:
        return "small effect"
    return "none"
