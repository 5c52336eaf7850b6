"""Freeing space in a workspace. A run is deleted only when it is named."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from harness.base.errors import InputError, some
from harness.workspace.requests import all_requests
from harness.workspace.run import Run
from harness.workspace.shown import shown_requests
from harness.workspace.store import Workspace

# SAM's masks are not among them: they take long to make, and would not come out exactly the same elsewhere.
REBUILT_ON_DEMAND = ("images", "compiled", "demo", "fingerprints", "features", "bundles")


def outdated_runs(workspace: Workspace) -> dict[Run, Run]:
    """Pairs each run with the later, finished one that was asked for in the same way, but on other inputs."""
    runs = workspace.runs()
    latest = {(run.record.slot, run.record.spec.seed): run for run in runs if run.result()}
    pairs = {run: latest.get((run.record.slot, run.record.spec.seed), run) for run in runs}
    return {run: later for run, later in pairs.items() if later.record.created > run.record.created}


def removable(workspace: Workspace, names: Sequence[str]) -> dict[Path, str]:
    """Says why each folder that `clean` frees can go: the runs that are named, or else what can be made again."""
    if names:
        runs = [_named_in_full(workspace, name) for name in names]
        reasons = {run.folder: f"{run.status().state} run: {run.label}" for run in runs}
    else:
        requests = all_requests(workspace)
        shown = [*versions for versions in shown_requests(requests, workspace.runs(), workspace)]
        replaced = {request.drawing for request in requests} - {request.drawing for request in shown} - {""}
        reasons = {workspace.drawing_folder(key): "picture that was drawn again" for key in sorted(replaced)}
        reasons |= {workspace.cache / name: "cache, rebuilt when needed" for name in REBUILT_ON_DEMAND}
        for file, problem in workspace.problems.items():
            if file.parent.name == "requests":
                raise InputError(f"{file} {problem}. Restore or delete it. Nothing was deleted.")
    inside = workspace.root.resolve()
    return {path: why for path, why in reasons.items() if path.is_dir() and path.resolve().is_relative_to(inside)}


def _named_in_full(workspace: Workspace, name: str) -> Run:
    """The beginning of an id will not do: once seed 1 is deleted, its id is the beginning of seed 10's."""
    runs = {run.id: run for run in workspace.runs()}
    if name not in runs:
        begun = [whole for whole in runs if whole.startswith(name)]
        hint = f"It begins {some(begun)}." if name and begun else "`status` lists them."
        raise InputError(f"There is no run {name!r}, and deleting needs a whole id. {hint} Nothing was deleted.")
    return runs[name]


def remove(workspace: Workspace, folders: list[Path]) -> None:
    try:
        with ExitStack() as held:
            for file in (workspace.root / "locks").glob("command-*.lock"):
                held.enter_context(FileLock(file, timeout=0))
            if any(run.status().state == "running" for run in workspace.runs()):
                raise Timeout("")
            for folder in folders:
                shutil.rmtree(folder)
    except Timeout:
        raise InputError("Something is running in this workspace. Clean it once that has ended.") from None
