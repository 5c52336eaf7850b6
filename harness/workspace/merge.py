"""Merging another workspace into this one."""

import shutil
from pathlib import Path

from harness.base.errors import InputError
from harness.base.files import read_json, replacing
from harness.workspace.run import SETTLED, Run
from harness.workspace.store import Workspace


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
