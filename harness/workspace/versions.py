"""Which requests a report shows. One artifact has a version for each set of inputs that it has results on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.spec.run import StoredSpec
from harness.workspace.requests import Request, Setting
from harness.workspace.run import Run
from harness.workspace.store import Workspace

Specs = Mapping[str, StoredSpec]  # by group, for each that has a run folder


def shown_requests(oldest_first: Sequence[Request], runs: Sequence[Run], workspace: Workspace) -> list[Request]:
    """Each artifact's versions under each setting, the latest first. No run that was asked for is left out."""
    specs = {run.record.group: run.record.spec for run in runs}
    by_artifact: dict[tuple[Setting, str], list[Request]] = defaultdict(list)
    for request in oldest_first:
        by_artifact[request.setting, request.artifact.id].insert(0, request)
    return [version for requests in by_artifact.values() for version in _versions(workspace, requests, specs)]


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
    for version in reversed(versions.copy()):
        own, at = version.all_groups() & specs.keys(), versions.index(version)
        covering = versions[:at] + [older for older in versions[at + 1 :] if older.artifact == version.artifact]
        if any(own <= other.all_groups() for other in covering):
            del versions[at]
    return versions


def _joined(workspace: Workspace, newer: Request, older: Request, specs: Specs) -> Request | None:
    """The newer request with what only the older one reached, if one table can hold both."""
    labels = {row.label for row in newer.artifact.rows if row.rerun}
    groups = {dataset: dict(rows) for dataset, rows in newer.groups.items()}
    for dataset, rows in older.groups.items():
        for label, trials in rows.items():
            if label not in labels or not (dataset in newer.artifact.datasets or dataset in newer.groups):
                return None
            if groups.setdefault(dataset, {}).setdefault(label, trials) != trials:
                return None
    only_older_is_drawn = older.picture_record(workspace) and not newer.picture_record(workspace)
    picture = older.picture if only_older_is_drawn and older.artifact.rows == newer.artifact.rows else newer.picture
    joined = replace(newer, groups=groups, picture=picture)
    return joined if _has_one_of_each_input(joined, specs) else None


def _has_one_of_each_input(request: Request, specs: Specs) -> bool:
    seen: dict[tuple[str, str], object] = {}
    for dataset, rows in request.groups.items():
        for trials in rows.values():
            for spec in (specs[group] for group in trials if group in specs):
                inputs = {("data", dataset): spec.data, ("masks", dataset): spec.masks}
                inputs["code", spec.method.name] = str(spec.method.revision)
                if any(seen.setdefault(key, value) != value for key, value in inputs.items() if value):
                    return False
    return True
