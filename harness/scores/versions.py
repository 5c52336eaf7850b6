"""Sets a workspace's runs and published numbers into the artifacts that were asked for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness.base.files import digest
from harness.scores.runs import Group, StoredRun, seeds_that_count
from harness.spec.artifacts import Column, Row, Table, label_key
from harness.spec.paper import Paper
from harness.spec.published import Key, Published, by_key, published_for
from harness.spec.run import INPUTS
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.repeats import interim_size
from harness.workspace.published import stored_papers, supplied_published
from harness.workspace.records import TROUBLED, DrawingRecord
from harness.workspace.requests import Request, all_requests, row_of, seeds_asked
from harness.workspace.shown import shown_requests
from harness.workspace.store import Workspace


@dataclass(frozen=True, eq=False)
class Version:
    """One artifact under one setting, on one set of inputs."""

    request: Request
    paper: Paper | None
    groups: Mapping[tuple[str, str], Sequence[Group]]  # by dataset and row: each trial's
    record: DrawingRecord | None  # the caption and numbers of what was drawn or counted
    numbers: Mapping[Key, Published]
    supplied_rows: tuple[Row, ...]
    inputs: str = ""  # what tells it from the artifact's other versions, if it has any
    is_latest: bool = True  # of those

    @cached_property
    def name(self) -> str:
        artifact = self.request.artifact
        name = f"{self.request.setting.key}-{artifact.paper}-{artifact.number}"
        return name if self.is_latest else f"{name}-{digest(self.request.groups)[:8]}"

    @cached_property
    def runs(self) -> list[StoredRun]:
        return list(dict.fromkeys(run for trials in self.groups.values() for group in trials for run in group.runs))

    @cached_property
    def missing(self) -> list[str]:
        """These are the ids of the runs whose folder is gone."""
        return list(
            dict.fromkeys(name for trials in self.groups.values() for group in trials for name in group.missing)
        )

    @property
    def published_in_full(self) -> bool:
        return self.paper is not None and self.paper.published_in_full

    def counted_seeds(self, dataset: str, label: str, protocol: str) -> tuple[tuple[StoredRun, ...], ...]:
        trials = self.groups.get((dataset, label), ())
        return seeds_that_count(trials, protocol, repeats_are_trials=self.request.artifact.repeats_are_trials)

    @cached_property
    def measured(self) -> Measured[StoredRun]:
        artifact = self.request.artifact
        rows = *artifact.rows, *self.supplied_rows
        return Measured(
            artifact,
            cells={(row.label, column): self._measurement(row, column) for row in rows for column in artifact.columns},
            supplied_rows=self.supplied_rows,
            figure_numbers=self.record.numbers if self.record else {},
            is_reproduction=self.request.setting.is_reproduction,
            reading=self.request.setting.reading,
            published_in_full=self.published_in_full,
        )

    def _measurement(self, row: Row, column: Column) -> Measurement[StoredRun]:
        request, published = self.request, self._published(row, column)
        if column.is_cost and self.record and not row.is_quoted:
            return Measurement(row, column, published, cost=self.record.numbers.get(row.label, {}).get(column.metric))
        if not (trials := self.groups.get((column.dataset, row.label))):
            return Measurement(row, column, published)
        seeds = self.counted_seeds(column.dataset, row.label, column.protocol)
        rows = {label: groups for label, groups in request.groups[column.dataset].items() if row_of(label) == label}
        troubled = [run.id for group in trials for run in group.runs if run.state in TROUBLED]
        return Measurement(
            row,
            column,
            published,
            seeds,
            trials=len(trials),
            is_partial=bool(seeds) and len(seeds[0]) < len(trials) and not request.artifact.repeats_are_trials,
            lost=(*troubled, *(name for group in trials for name in group.missing)),
            relapsed=tuple(run.id for runs in seeds for run in runs if run.relapse),
            group=trials[0].name,
            pool=self._pool(seeds[0][0]) if seeds else None,
            set_up=(column.dataset, seeds[0][0].spec.data, request.setting.precision) if seeds else None,
            interim_size=interim_size(request.artifact, row, column.dataset, rows),
        )

    def _published(self, row: Row, column: Column) -> Published | None:
        table = self.request.artifact
        if self.request.setting.dataset or not isinstance(table, Table):
            return None
        return published_for(table, row, column, self.numbers, published_in_full=self.published_in_full)

    def _pool(self, run: StoredRun) -> tuple[object, ...]:
        spec = run.spec
        return self.request.setting, spec.method.name, spec.method.revision, spec.dataset, spec.data, spec.weights


class StoredScores:
    """All that a workspace holds. It remembers the papers that are not among `papers`, and their numbers."""

    def __init__(self, workspace: Workspace, papers: Iterable[Paper] = (), published: Iterable[Published] = ()) -> None:
        self.workspace = workspace
        self.papers = {paper.id: paper for paper in papers}
        remembered = [stored for stored in stored_papers(workspace) if stored.paper.id not in self.papers]
        self.papers |= {stored.paper.id: stored.paper for stored in remembered}
        self.supplied = supplied_published(workspace)
        self.numbers = by_key([*(*stored.numbers for stored in remembered), *published, *self.supplied])

        self.requests = all_requests(workspace)
        self.runs = [StoredRun(run) for run in workspace.runs()]
        by_group = defaultdict(list)
        for run in self.runs:
            by_group[run.run.record.group].append(run)
        asked = seeds_asked(self.requests)
        self.groups = {name: Group(name, asked[name], tuple(by_group[name])) for name in {*asked, *by_group}}

    def versions(self) -> list[Version]:
        """Gives every version of all that was asked for. An artifact's latest comes first."""
        shown = shown_requests(self.requests, [run.run for run in self.runs], self.workspace)
        return [*_told_apart([self.version(request) for request in requests]) for requests in shown]

    def version(self, request: Request) -> Version:
        request = self._with_untrained_rivals_quoted(request)
        groups = {
            (dataset, label): [self.groups.get(name) or Group(name, set(), ()) for name in trials]
            for dataset, rows in request.groups.items()
            for label, trials in rows.items()
        }
        paper = self.papers.get(request.artifact.paper)
        record = request.drawing_record(self.workspace)
        return Version(request, paper, groups, record, self.numbers, self._supplied_rows(request))

    def _with_untrained_rivals_quoted(self, request: Request) -> Request:
        rivals = {row.label for row in request.artifact.rows if row.role == "rival" and not row.is_quoted}
        if not rivals:
            return request

        def is_shown(label: str, trials: list[str]) -> bool:
            return row_of(label) not in rivals or any(group in self.groups for group in trials)

        groups = {
            dataset: {label: trials for label, trials in rows.items() if is_shown(label, trials)}
            for dataset, rows in request.groups.items()
        }
        untrained = rivals.difference(*groups.values())
        rows = tuple(row.as_quoted() if row.label in untrained else row for row in request.artifact.rows)
        return replace(request, artifact=replace(request.artifact, rows=rows), groups=groups)

    def _supplied_rows(self, request: Request) -> tuple[Row, ...]:
        """Makes the rows that only a user's file of published numbers has."""
        table = request.artifact
        if request.setting.dataset or not isinstance(table, Table):
            return ()
        declared = {label_key(label) for row in table.rows for label in (row.label, row.published_as)}
        labels = {label_key(number.row): number.row for number in self.supplied if number.artifact == table.id}
        return tuple(Row(label) for key, label in labels.items() if key not in declared)


def _told_apart(latest_first: list[Version]) -> list[Version]:
    if len(latest_first) == 1:
        return latest_first
    inputs = [_inputs_of(version) for version in latest_first]
    differing = [what for what in INPUTS if len({names[what] for names in inputs}) > 1]
    ages = ["latest", "earlier", *(f"earlier {number}" for number in range(2, len(latest_first)))]
    versions = []
    for version, age, names in zip(latest_first, ages, inputs, strict=True):
        described = "; ".join(f"{what} {names[what] or 'none yet'}" for what in differing)
        versions.append(replace(version, inputs=f"{age}: {described or 'other rows'}", is_latest=age == "latest"))
    return versions


def _inputs_of(version: Version) -> dict[str, str]:
    """Names each input, with its digest cut to the six digits that tell it from others."""
    inputs = {}
    for what in INPUTS:
        names = {run.spec.inputs[what] for run in version.runs} - {""}
        inputs[what] = re.sub(r"([0-9a-f]{6})[0-9a-f]{10}", r"\1", ", ".join(sorted(names)))
    return inputs
