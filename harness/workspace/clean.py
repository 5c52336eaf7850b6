"""Freeing space in a workspace."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from harness.base.errors import InputError
from harness.workspace.requests import all_requests, current_requests
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# SAM's masks are not among them: they take long to make, and would not come out exactly the same elsewhere.
REBUILT_ON_DEMAND = ("images", "compiled", "demo", "fingerprints")


def superseded_runs(workspace: Workspace) -> list[Run]:
    """Those that no table shows any more, and whose replacement on newer data, masks or code has finished."""

    def role(run: Run) -> tuple[str, int, str]:
        spec = run.record["spec"]
        return run.record["slot"], spec["seed"], spec["masks"].partition("-")[0]  # SAM's never replace a user's

    shown = {group for request in current_requests(workspace) for group in request.all_groups()}
    runs = workspace.runs()
    replaced = {role(run) for run in runs if run.record["group"] in shown and run.status()["state"] == "finished"}
    return [run for run in runs if run.record["group"] not in shown and role(run) in replaced]


def removable(workspace: Workspace) -> dict[Path, str]:
    """Each folder that `clean` frees, and why it can go."""
    shown = {request.picture for request in current_requests(workspace)}
    pictures = {request.picture for request in all_requests(workspace)} - shown - {""}
    found = {run.folder: f"superseded run: {run.label}" for run in superseded_runs(workspace)}
    found |= {workspace.picture_folder(key): "superseded picture" for key in sorted(pictures)}
    found |= {workspace.cache / name: "cache, rebuilt when needed" for name in REBUILT_ON_DEMAND}
    inside = workspace.root.resolve()
    return {path: why for path, why in found.items() if path.is_dir() and path.resolve().is_relative_to(inside)}


def remove(workspace: Workspace, folders: list[Path]) -> None:
    try:
        with ExitStack() as held:
            for file in (workspace.root / "locks").glob("command-*.lock"):
                held.enter_context(FileLock(file, timeout=0))
            if any(run.status()["state"] == "running" for run in workspace.runs()):
                raise Timeout("")
            for folder in folders:
                shutil.rmtree(folder)
    except Timeout:
        raise InputError("Something is running in this workspace. Clean it once that has ended.") from None
