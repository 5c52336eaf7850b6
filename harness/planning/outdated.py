"""The finished runs that an edit to a user's method has left behind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from harness.planning.plan import Plan, PlannedRun
from harness.planning.revisions import REVISED, edited_files, is_of_this_row, standing_for
from harness.spec.run import RunSpec
from harness.workspace.requests import all_requests
from harness.workspace.run import Run
from harness.workspace.store import Workspace


@dataclass(frozen=True)
class Outdated:
    """One row's runs of one version of the code, on one dataset and trial."""

    label: str
    spec: RunSpec  # under the present code
    runs: list[Run]  # with those that are unfinished, or only score their models
    finished: list[Run]  # that were trained
    changed: list[str]


def outdated_runs(plan: Plan, workspace: Workspace) -> list[Outdated]:
    rows: dict[str, list[PlannedRun]] = defaultdict(list)
    for planned in plan.runs:
        if type(planned.spec.method) in REVISED and planned.spec.trains:
            rows[planned.spec.group].append(planned)
    if not rows:
        return []
    stored = workspace.runs()
    last_asked = {group: request.given for request in all_requests(workspace) for group in request.all_groups()}
    standing = cache(lambda revised: standing_for(revised, stored))

    outdated = []
    for seeds in rows.values():
        spec = seeds[0].spec
        revised = REVISED[type(spec.method)]
        earlier = [run for run in stored if is_of_this_row(spec, run) and run not in standing(revised)]
        for runs in _under_a_fixed_revision(spec, earlier) if revised.is_pinned else _last(seeds, earlier, last_asked):
            if finished := [run for run in runs if run.result()]:
                models = {run.id for run in runs}
                scoring = [run for run in stored if f"{run.record.spec.weights}-s{run.record.spec.seed}" in models]
                changed = edited_files(revised, finished[-1])
                outdated.append(Outdated(seeds[0].label, spec, runs + scoring, finished, changed))
    return outdated


def _under_a_fixed_revision(spec: RunSpec, earlier: Sequence[Run]) -> Iterator[list[Run]]:
    """Its seeds may each be of other code. One with no copy cannot be told from the present code."""
    by_code = defaultdict(list)
    for run in earlier:
        if run.record.group == spec.group and run.code_folder.exists():
            by_code[run.record.code or run.id].append(run)
    yield from by_code.values()


def _last(seeds: Sequence[PlannedRun], earlier: Sequence[Run], last_asked: dict[str, float]) -> Iterator[list[Run]]:
    """Yields the version that was last asked for, of those that have a seed which would be trained again."""
    to_train = {planned.spec.seed for planned in seeds if planned.why}
    groups = [run.record.group for run in earlier if run.record.spec.seed in to_train and run.result()]
    if groups:
        last = max(groups, key=lambda group: last_asked.get(group, 0))
        yield [run for run in earlier if run.record.group == last]
