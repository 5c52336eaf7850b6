"""Which requests a report shows. One artifact has a version for each set of inputs that it has results on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.base.console import plural
from harness.spec.run import StoredSpec
from harness.spec.setting import Setting
from harness.workspace.requests import Request, row_of
from harness.workspace.run import Run
from harness.workspace.store import Workspace

Specs = Mapping[str, StoredSpec]  # by group, for each that has a run folder


def shown_requests(oldest_first: Sequence[Request], runs: Sequence[Run], workspace: Workspace) -> list[list[Request]]:
    """Lists the versions of each artifact under each setting, the latest first. It leaves out no run."""
    specs = {run.record.group: run.record.spec for run in runs}
    by_artifact: dict[tuple[Setting, str], list[Request]] = defaultdict(list)
    for request in oldest_first:
        by_artifact[request.setting, request.artifact.id].insert(0, request)
    return [_versions(workspace, requests, specs) for requests in by_artifact.values()]


def in_no_table(runs: Sequence[Run], requests: Sequence[Request]) -> list[Run]:
    """Lists the finished runs that no request has."""
    asked = {*request.all_groups() for request in requests}
    return [run for run in runs if run.record.group not in asked and run.result()]


def note_what_tables_omit(workspace: Workspace, runs: Sequence[Run], requests: Sequence[Request]) -> None:
    """Adds to the workspace's problems each result that it holds and no table counts."""
    if strays := in_no_table(runs, requests):
        are = "is" if len(strays) == 1 else "are"
        workspace.problems[workspace.root / "requests"] = (
            f"is incomplete, so {plural(len(strays), 'finished run')} {are} in no table. Restore it, or repeat the "
            "commands on the runs' pages, which train nothing that has finished"
        )
    for run in runs:
        for other in run.other_trainings():
            workspace.problems[other.folder] = (
                f"is another training of {run.label}, from a merge. It {_ending(other)}. The one that tables count "
                f"{_ending(run)}"
            )


def _ending(run: Run) -> str:
    result = run.result()
    if not (result and result.scores):
        state = run.status().state
        return state if state == "collapsed" else f"is {state}"
    protocol, scores = next(iter(result.scores.items()))
    return f"finished with a Rank-1 of {scores.rank1:.2f} under {protocol}"


def _versions(workspace: Workspace, newest_first: list[Request], specs: Specs) -> list[Request]:
    versions: list[Request] = []
    for request in newest_first:
        for position, version in enumerate(versions):
            if joined := _joined(workspace, version, request, specs):
                versions[position] = joined
                break
        else:
            versions.append(request)
    # One with no run of its own is left out, such as a single row that a whole table holds too.
    for position in reversed(range(len(versions))):
        version = versions[position]
        with_runs = version.all_groups() & specs.keys()
        older_alike = [older for older in versions[position + 1 :] if older.artifact == version.artifact]
        if any(with_runs <= other.all_groups() for other in versions[:position] + older_alike):
            del versions[position]
    return versions


def _joined(workspace: Workspace, newer: Request, older: Request, specs: Specs) -> Request | None:
    """Adds to the newer request what only the older one reached, if one table can hold both."""
    labels = {row.label for row in newer.artifact.rows if not row.is_quoted}
    groups = {dataset: dict(rows) for dataset, rows in newer.groups.items()}
    for dataset, rows in older.groups.items():
        for label, trials in rows.items():
            if row_of(label) not in labels or not (dataset in newer.artifact.datasets or dataset in newer.groups):
                return None
            if groups.setdefault(dataset, {}).setdefault(label, trials) != trials:
                return None
    joined = replace(newer, groups=groups)
    only_older_is_drawn = older.drawing_record(workspace) and not newer.drawing_record(workspace)
    if only_older_is_drawn and older.artifact.rows == newer.artifact.rows:
        joined = replace(joined, drawing=older.drawing)
    # One command's rows may differ in their revision, where only some were carried over an edit.
    had = _inputs_of(newer, specs)
    is_one_version = all(len(values) == 1 or values == had[key] for key, values in _inputs_of(joined, specs).items())
    return joined if is_one_version else None


def _inputs_of(request: Request, specs: Specs) -> dict[tuple[str, str], set[str]]:
    inputs = defaultdict(set)
    for group in request.all_groups() & specs.keys():
        spec = specs[group]
        inputs["data", spec.dataset].add(spec.data)
        inputs["code", spec.method.name].add(str(spec.method.revision))
        if spec.masks:
            inputs["masks", spec.dataset].add(spec.masks)
    return inputs
