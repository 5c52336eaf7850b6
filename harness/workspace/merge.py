"""Merging another workspace into this one. No run with a fault is taken, and no result here is replaced."""

import filecmp
import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path

from msgspec.structs import replace

from harness.base.console import plural
from harness.base.errors import InputError, some
from harness.base.files import replacing
from harness.workspace.answer_key import add_to_key, read_key
from harness.workspace.faults import broken_files, edited_requests, faults_in_files
from harness.workspace.published import StoredPaper, supplied_published
from harness.workspace.records import SETTLED, Result, StepTime, SuppliedNumbers
from harness.workspace.requests import all_requests, read_request
from harness.workspace.run import OTHER_TRAININGS, Run
from harness.workspace.seal import SEAL, seal_more_scores
from harness.workspace.store import Workspace
from harness.workspace.stored_code import later_code, note_carried

NOT_COPIED = ("mlflow.json", "slurm.json", OTHER_TRAININGS)  # the first two are of one machine
MARK_COMPLETION = ("state.json", "result.json", "record.json")
DATED: dict[str, type[SuppliedNumbers | StoredPaper | StepTime]] = {
    "published": SuppliedNumbers,
    "papers": StoredPaper,
    "timings": StepTime,
}
FindFaults = Callable[[Run], list[str]]


class Reached(IntEnum):
    """How far a copy of a run has got."""

    ABSENT = auto()
    UNFINISHED = auto()
    TRAINED = auto()  # it has its weights, but no result
    SETTLED = auto()


@dataclass
class Merged:
    counts: Counter[str] = field(default_factory=lambda: Counter({"copied": 0, "already here": 0, "still running": 0}))
    warnings: list[str] = field(default_factory=list)

    def refuses(self, name: str, faults: list[str]) -> bool:
        if faults:
            self.warnings.append(f"{name} was refused. {' '.join(faults)}")
        return bool(faults)


def merge(workspace: Workspace, other: Workspace, find_faults: FindFaults = faults_in_files) -> Merged:
    """Copies in the runs that are missing here or further along there, and mends files here that are whole there."""
    if not other.exists or other.root.resolve() == workspace.root.resolve():
        raise InputError(f"{other.root} is not another workspace.")
    workspace.create()
    merged = Merged()
    for theirs in other.runs():
        for training in (theirs, *theirs.other_trainings()):
            merged.counts[_merge_run(workspace.run(theirs.id), training, find_faults, merged)] += 1
    _merge_records(workspace, other, merged)

    # What is wrong inside a run's folder has been said with that run, unless the folder could not be read as a run.
    said = {run.folder for run in other.runs()}
    for path in [path for path in other.problems if not said.isdisjoint(path.parents)]:
        del other.problems[path]
    merged.warnings += other.problems.described(other.root)
    if other.problems:
        merged.counts["refused"] += len(other.problems)
    if mixed := mixed_masks(workspace.runs()):
        merged.warnings.append(
            f"The runs on {some(mixed)} were not all trained on the same masks: SAM's differ between machines. To "
            "avoid that, copy cache/masks from one workspace to the other before training."
        )
    return merged


def _merge_records(workspace: Workspace, other: Workspace, merged: Merged) -> None:
    for request in all_requests(other):
        if request.drawing_record(other) and not request.drawing_record(workspace):
            _copy_files(other.drawing_folder(request.drawing), workspace.drawing_folder(request.drawing))
    supplied_before = set(supplied_published(workspace))
    edited = edited_requests(other)
    for name in ("requests", *DATED):
        for file in (other.root / name).glob("[!.]*.json"):
            target = workspace.root / name / file.name
            if file not in edited and _time_given(other, file) > _time_given(workspace, target):
                _copy(file, target)
    other.problems.update(edited)
    if supplied := set(supplied_published(workspace)) - supplied_before:
        merged.warnings.append(
            f"It supplies {plural(len(supplied), 'published number')}, which now stand in any tables of "
            f"{some(sorted({number.artifact for number in supplied}))}. They are in published/."
        )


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


def _merge_run(ours: Run, theirs: Run, find_faults: FindFaults, merged: Merged) -> str:
    """Gives the outcome, as `Merged` counts it. Their run is checked only if something of it is to be taken."""
    if ours.status().state == "running":
        return "still running"
    with ours.lock():
        if theirs.status().state == "running":
            if not (ours.folder / "spec.json").exists():  # so that it shows as unfinished, and not as lost
                _copy_files(theirs.folder, ours.folder, only=("spec.json", theirs.code_folder.name))
            return "still running"
        broken_here = broken_files(ours)
        outcome, take = _what_to_take(ours, theirs, broken_here)
        if take:
            if merged.refuses(ours.id, find_faults(theirs)):
                return "refused"
            take()
            broken_here = broken_files(Run(ours.folder, ours.problems)) if broken_here else []
        merged.warnings += [f"runs/{ours.id}/{name} is damaged here." for name in broken_here]
        return outcome


def _what_to_take(ours: Run, theirs: Run, broken_here: list[str]) -> tuple[str, Callable[[], object] | None]:
    our_progress = _progress(ours, broken_here)
    their_progress = _progress(theirs, ())
    if their_progress > our_progress:
        return "copied", lambda: _replace_run(ours, theirs)

    if their_progress == (Reached.SETTLED,) and not _is_same_training(ours, theirs):
        kept = ours.other_trainings()
        if any(_is_same_training(training, theirs) for training in kept):
            return "already here", None
        number = 1 + max((int(training.id) for training in kept), default=0)
        return "kept beside yours", lambda: _copy_files(theirs.folder, ours.folder / OTHER_TRAININGS / str(number))

    lacking = set() if ours.is_in_place else {"spec.json"}
    our_result = ours.result()
    their_result = theirs.result()
    if not (our_result and their_result):
        return ("mended", lambda: _mend(ours, theirs, lacking)) if lacking else ("already here", None)
    # It is one training, so their files are ours. Their seal is not, as it has their times.
    names_here = {path.name for path in ours.folder.iterdir()} | {SEAL, *NOT_COPIED}
    lacking |= {path.name for path in theirs.folder.glob("[!.]*")} - (names_here - set(broken_here))
    has_more_scores = their_result.scores.keys() - our_result.scores.keys()
    was_carried_further = later_code(theirs).carried_to.keys() - later_code(ours).carried_to.keys()
    if lacking or has_more_scores or was_carried_further:
        return "mended", lambda: _mend(ours, theirs, lacking)
    return "already here", None


def _replace_run(ours: Run, theirs: Run) -> None:
    """The files of the attempt here go, but for weights that gave their very features."""
    features = ours.features_file, theirs.features_file
    is_one_model = all(file.exists() for file in features) and filecmp.cmp(*features, shallow=False)
    stale = [*ours.checkpoint_files().values(), ours.features_file, ours.folder / SEAL]
    if not is_one_model:
        stale.append(ours.weights_file)
    _copy_files(theirs.folder, ours.folder)
    for file in stale:
        if not (theirs.folder / file.name).exists():
            file.unlink(missing_ok=True)


def _mend(ours: Run, theirs: Run, names: Collection[str]) -> None:
    _copy_files(theirs.folder, ours.folder, only=names)
    for digest, changed in later_code(theirs).carried_to.items():
        if digest not in later_code(ours).carried_to:
            note_carried(ours, digest, changed)
    our_result = ours.result()
    their_result = theirs.result()
    if our_result and their_result:
        _add_scores(ours, our_result, theirs, their_result)


def _add_scores(ours: Run, our_result: Result, theirs: Run, their_result: Result) -> None:
    added = {name: scores for name, scores in their_result.scores.items() if name not in our_result.scores}
    if not added:
        return
    if key := read_key(theirs):
        add_to_key(ours, key)
    seal_more_scores(ours, added)
    ours.write("result", replace(our_result, scores=our_result.scores | added))


def _is_same_training(one: Run, other: Run) -> bool:
    """Both have finished or collapsed. One collapse says all that a second would."""
    result = one.result()
    other_result = other.result()
    if not (result and other_result):
        return result == other_result
    shared_protocols = result.scores.keys() & other_result.scores.keys()
    return all(result.scores[protocol] == other_result.scores[protocol] for protocol in shared_protocols)


def _progress(run: Run, broken: Collection[str]) -> tuple[int, ...]:
    """Of two copies of a run, the one that got further has the greater tuple."""
    state = run.status().state
    if state in SETTLED:
        return (Reached.SETTLED,)
    if not (run.folder / "spec.json").exists():
        return (Reached.ABSENT,)
    if run.weights_file.exists() and run.weights_file.name not in broken:
        return (Reached.TRAINED,)
    epochs = [epoch for epoch, file in run.checkpoint_files().items() if file.name not in broken]
    has_started = state != "pending"
    return Reached.UNFINISHED, max(epochs, default=0), has_started


def _copy_files(source: Path, target: Path, only: Collection[str] | None = None) -> None:
    for path in sorted(source.glob("[!.]*"), key=_copying_order):
        if path.name in NOT_COPIED or (only is not None and path.name not in only):
            continue
        if path.is_dir():
            shutil.rmtree(target / path.name, ignore_errors=True)
            shutil.copytree(path, target / path.name, copy_function=shutil.copyfile)
        else:
            _copy(path, target / path.name)


def _copying_order(path: Path) -> tuple[bool, bool]:
    """The files that mark completion come last, and result.json last of all."""
    return path.name in MARK_COMPLETION, path.name == "result.json"


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
