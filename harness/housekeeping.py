"""Freeing space in a workspace, and merging another into it."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import InputError
from harness.files import read_json, replacing
from harness.requests import all_requests, current_requests
from harness.store import SETTLED, Run, Workspace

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


def merge(workspace: Workspace, other: Workspace) -> dict[str, int]:
    """Copies in the runs that are missing here or further along there. A finished run here is never replaced."""
    if not other.exists or other.root.resolve() == workspace.root.resolve():
        raise InputError(f"{other.root} is not another workspace.")
    workspace.create()
    counts = {"copied": 0, "already here": 0, "still running": 0}
    for theirs in other.runs():
        ours = workspace.run(theirs.id)
        if "running" in (theirs.status()["state"], ours.status()["state"]):
            counts["still running"] += 1
        elif ours.record and _progress(ours) >= _progress(theirs):
            counts["already here"] += 1
        else:
            with ours.lock():
                _copy_files(theirs.folder, ours.folder, last=("state.json", "result.json"))
                if theirs.status()["state"] in SETTLED:
                    for checkpoint in ours.folder.glob("checkpoint-*.pt"):
                        checkpoint.unlink()
            counts["copied"] += 1
    for folder in (other.root / "pictures").glob("*"):
        if other.picture(folder.name) and not workspace.picture(folder.name):
            _copy_files(folder, workspace.picture_folder(folder.name), last=("record.json",))
    for name, stamp in (("requests", "asked"), ("published", "given")):
        for file in (other.root / name).glob("[!.]*.json"):
            target = workspace.root / name / file.name
            if (read_json(file) or {}).get(stamp, 0) > (read_json(target) or {}).get(stamp, 0):
                _copy(file, target)
    return counts


def _progress(run: Run) -> tuple[int, int]:
    status = run.status()
    return {"finished": 2, "collapsed": 1}.get(status["state"], 0), status.get("epoch", 0) if status[
        "state"
    ] != "finished" else 0


def _copy_files(source: Path, target: Path, last: tuple[str, ...]) -> None:
    """The files that mark the folder as complete go last."""
    for file in sorted(source.glob("[!.]*"), key=lambda file: last.index(file.name) if file.name in last else -1):
        if file.is_file() and file.name not in ("mlflow.json", "slurm.json"):
            _copy(file, target / file.name)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
