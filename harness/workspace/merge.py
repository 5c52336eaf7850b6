"""Merging another workspace into this one. Nothing damaged is copied, and no result here is replaced."""

import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path

from harness.base.errors import InputError, some
from harness.base.files import replacing
from harness.workspace.checksums import damaged_files
from harness.workspace.published import StoredPaper
from harness.workspace.records import SETTLED, Result, StepTime, SuppliedNumbers
from harness.workspace.requests import all_requests, read_request
from harness.workspace.run import Run
from harness.workspace.store import Workspace

OF_ONE_MACHINE = ("mlflow.json", "slurm.json")
MARK_COMPLETION = ("state.json", "result.json", "record.json")
DATED: dict[str, type[SuppliedNumbers | StoredPaper | StepTime]] = {
    "published": SuppliedNumbers,
    "papers": StoredPaper,
    "timings": StepTime,
}


class Stage(IntEnum):
    """How far a copy of a run has got."""

    ABSENT = auto()
    UNFINISHED = auto()
    TRAINED = auto()  # it has its weights, but no result
    COLLAPSED = auto()
    FINISHED = auto()


@dataclass
class Merged:
    counts: Counter[str] = field(default_factory=lambda: Counter({"copied": 0, "already here": 0, "still running": 0}))
    warnings: list[str] = field(default_factory=list)


def merge(workspace: Workspace, other: Workspace) -> Merged:
    """Copies in the runs that are missing here or further along there, and mends files here that are whole there."""
    if not other.exists or other.root.resolve() == workspace.root.resolve():
        raise InputError(f"{other.root} is not another workspace.")
    workspace.create()
    merged = Merged()
    mixed = mixed_masks([*workspace.runs(), *other.runs()])
    for theirs in other.runs():
        outcome = _merge_run(workspace.run(theirs.id), theirs, merged.warnings)
        merged.counts[outcome] += 1
    for request in all_requests(other):
        if request.drawing_record(other) and not request.drawing_record(workspace):
            _copy_files(other.drawing_folder(request.drawing), workspace.drawing_folder(request.drawing))
    for name in ("requests", *DATED):
        for file in (other.root / name).glob("[!.]*.json"):
            target = workspace.root / name / file.name
            if _time_given(other, file) > _time_given(workspace, target):
                _copy(file, target)
    merged.warnings += other.problems.described(other.root)
    if mixed:
        merged.warnings.append(
            f"The runs on {some(mixed)} were not all trained on the same masks: SAM's differ between machines. To "
            "avoid that, copy cache/masks from one workspace to the other before training."
        )
    return merged


def _time_given(workspace: Workspace, file: Path) -> float:
    """A file that is absent or damaged counts as older than any other."""
    kind = DATED.get(file.parent.name)
    record = workspace.problems.read(file, kind) if kind else read_request(workspace, file)
    return record.given if record else -math.inf


def mixed_masks(runs: Iterable[Run]) -> list[str]:
    """Gives the datasets on which runs name one source of masks, but were trained on different content."""
    contents: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for run in runs:
        spec = run.record.spec
        if not spec.masks:
            continue
        for environment in run.environments():
            if environment.mask_content:
                contents[spec.dataset, spec.data, spec.masks].add(environment.mask_content)
    return sorted({dataset for (dataset, _, _), digests in contents.items() if len(digests) > 1})


def _merge_run(ours: Run, theirs: Run, warnings: list[str]) -> str:
    """Gives the outcome, as `Merged` counts it."""
    if "running" in (theirs.status().state, ours.status().state):
        return "still running"
    with ours.lock():
        broken_there = _broken(theirs)
        broken_here = _broken(ours)
        warnings += [f"runs/{theirs.id}/{name} is damaged there, and was not copied." for name in broken_there]
        if _progress(theirs, broken_there) > _progress(ours, broken_here):
            _replace_run(ours, theirs, broken_there)
            return "copied"

        if not ours.is_in_place:
            _copy(theirs.folder / "spec.json", ours.folder / "spec.json")
        mended = []
        our_result = ours.result()
        their_result = theirs.result()
        if our_result and their_result:
            if _scores_agree(our_result, their_result):  # it is one training, so their files are ours
                whole_here = {path.name for path in ours.folder.iterdir()} - set(broken_here)
                mended = _copy_files(theirs.folder, ours.folder, but=whole_here | set(broken_there))
            else:
                warnings.append(f"{ours.id} was trained in both places, with different scores. The one here is kept.")
        warnings += [f"runs/{ours.id}/{name} is damaged here." for name in broken_here if name not in mended]
        return "mended" if mended else "already here"


def _replace_run(ours: Run, theirs: Run, broken_there: Collection[str]) -> None:
    _copy_files(theirs.folder, ours.folder, but=broken_there)
    for file in (*ours.checkpoint_files().values(), ours.weights_file, ours.features_file):
        if file.name in broken_there or not (theirs.folder / file.name).exists():
            file.unlink(missing_ok=True)  # it belongs to the attempt that was replaced


def _scores_agree(ours: Result, theirs: Result) -> bool:
    shared_protocols = ours.scores.keys() & theirs.scores.keys()
    return all(ours.scores[protocol] == theirs.scores[protocol] for protocol in shared_protocols)


def _broken(run: Run) -> list[str]:
    """Gives the names of the run's damaged files."""
    # Reading a record adds it to `run.problems` if it is damaged.
    run.status()
    run.history()
    run.environments()
    run.scores_by_identity()
    return sorted(file.name for file in (*damaged_files(run), *run.problems) if file.parent == run.folder)


def _progress(run: Run, broken: Collection[str]) -> tuple[int, ...]:
    """Of two copies of a run, the one that got further has the greater tuple."""
    if not (run.folder / "spec.json").exists() and not run.result():
        return (Stage.ABSENT,)
    state = run.status().state
    if state in SETTLED:
        return (Stage.FINISHED if state == "finished" else Stage.COLLAPSED,)
    if run.weights_file.exists() and run.weights_file.name not in broken:
        return (Stage.TRAINED,)
    epochs = [epoch for epoch, file in run.checkpoint_files().items() if file.name not in broken]
    has_started = state != "pending"
    return Stage.UNFINISHED, max(epochs, default=0), has_started


def _copy_files(source: Path, target: Path, but: Collection[str] = ()) -> list[str]:
    """Returns the names of what was copied."""
    copied = []
    for path in sorted(source.glob("[!.]*"), key=_copying_order):
        if path.name in but or path.name in OF_ONE_MACHINE:
            continue
        if path.is_dir():
            _copy_files(path, target / path.name)
        else:
            _copy(path, target / path.name)
        copied.append(path.name)
    return copied


def _copying_order(path: Path) -> tuple[bool, bool]:
    """The files that mark completion come last, and result.json last of all."""
    return path.name in MARK_COMPLETION, path.name == "result.json"


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
