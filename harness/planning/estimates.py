"""The time and disk space that runs will take."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.base.console import duration, plural
from harness.base.files import digest
from harness.data.sources import Sources
from harness.runtime.devices import is_long
from harness.spec.run import RunSpec, StoredSpec
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# These are the largest built-in method's, so that estimates err on the safe side.
FULL_SIZE_WEIGHT_BYTES = 360e6
FULL_SIZE_FEATURE_BYTES = 2 * 12_288
CHECKPOINT_COPIES = 6  # weights and momentum: two checkpoints kept, and one being written


def steps_per_epoch(spec: RunSpec, sources: Sources) -> int:
    if not spec.trains:
        return 0
    if spec.recipe.steps_per_epoch:
        return spec.recipe.steps_per_epoch
    counts = sources.counts(spec.dataset, spec.trial)
    return spec.recipe.steps(counts.train_visible, counts.train_infrared)


class Pace(NamedTuple):
    seconds_per_step: float = 0
    other_seconds: float = 0  # start-up, evaluations and checkpoints


class Clock:
    """What is known of some kinds of device: from the runs that they trained, and from `doctor`."""

    def __init__(self, workspace: Workspace, runs: Sequence[Run], devices: Collection[str]) -> None:
        self.slowest: dict[tuple[str, bool], Pace] = {}  # by the kind of run, and whether it is long
        for timed in workspace.step_times():
            if timed.device in devices:
                self._add(timed.spec, timed.long, Pace(timed.seconds_per_step, timed.other_seconds))
        for run in runs:
            state = run.noted()
            if state.device in devices:
                long = is_long(state.steps * state.epochs)
                self._add(run.record.spec, long, Pace(state.seconds_per_step, state.other_seconds))

    def _add(self, spec: StoredSpec, long: bool, pace: Pace) -> None:
        if not pace.seconds_per_step:
            return
        for kind in _kinds(spec):
            so_far = self.slowest.get((kind, long), Pace())
            self.slowest[kind, long] = Pace(
                max(so_far.seconds_per_step, pace.seconds_per_step), max(so_far.other_seconds, pace.other_seconds)
            )

    def seconds(self, spec: StoredSpec, steps: int, epochs_done: int) -> float | None:
        """Estimates what is left of a run from the slowest of those most like it.

        Only long runs are compiled, so a short one says little about them, and is the last resort.
        """
        long = is_long(steps * spec.recipe.epochs)
        kinds = _kinds(spec)
        for length in (long, not long):
            for kind in kinds:
                if pace := self.slowest.get((kind, length)):
                    return pace.seconds_per_step * steps * (spec.recipe.epochs - epochs_done) + pace.other_seconds
        return None


def time_left(workspace: Workspace, left: Sequence[Run]) -> str:
    """The estimate is for the kind of device that last trained here, since a report may be rendered on another."""
    runs = workspace.runs()
    devices = [timed.device for timed in workspace.step_times()]
    devices += [run.noted().device for run in runs if run.noted().seconds_per_step]
    clock = Clock(workspace, runs, devices[-1:])
    estimates = []
    for run in dict.fromkeys(left):
        if seconds := _seconds_left(run, clock):
            estimates.append(seconds)
    if not estimates:
        return "Its time is unknown until `doctor` or a run has timed a device."
    sentence = f"About {duration(sum(estimates))} for one worker ({devices[-1]})"
    if untimed := len(left) - len(estimates):
        sentence += f", and {plural(untimed, 'run')} not yet timed"
    return f"{sentence}."


def _seconds_left(run: Run, clock: Clock) -> float | None:
    if not run.found_record:
        return None
    state = run.noted()
    steps = run.record.steps or state.steps
    return clock.seconds(run.record.spec, steps, state.epoch) if steps else None


def _kinds(spec: StoredSpec) -> list[str]:
    """The narrowest comes first: the same model, then the same method on the same dataset, then on any."""
    method = f"{spec.method.name} {spec.precision} {spec.recipe.sizes}"
    switches = digest(spec.method.fields)
    return [f"{method} {spec.dataset} {switches}", f"{method} {spec.dataset}", method]


def disk_bytes_for(specs: Sequence[RunSpec], sources: Sources, lanes: int) -> float:
    """Specs that are not bound to data yet count every cache as still to be made."""
    weights = [0.0]
    features = 0.0
    caches: dict[tuple[object, ...], int] = {}
    for spec in specs:
        if not spec.trains:
            continue
        recipe = spec.recipe
        scale = recipe.backbone_width / 64
        weights.append(FULL_SIZE_WEIGHT_BYTES * scale**2)
        if sources.is_generated(spec.dataset):
            continue
        counts = sources.counts(spec.dataset, spec.trial)
        tested = counts.test_visible + counts.test_infrared
        features += tested * FULL_SIZE_FEATURE_BYTES * scale
        if not (spec.data and sources.images_file(spec.dataset, recipe).exists()):
            pixels = (counts.train_visible + counts.train_infrared + tested) * recipe.image_height * recipe.image_width
            key = spec.dataset, recipe.image_height, recipe.image_width, recipe.resize_filter
            channels = 4 if spec.method.needs_masks else 3
            caches[key] = max(caches.get(key, 0), pixels * channels)
    checkpoints = CHECKPOINT_COPIES * max(weights) * min(lanes, len(specs))
    return sum(weights) + features + sum(caches.values()) + checkpoints


def free_bytes(root: Path) -> int:
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    return shutil.disk_usage(nearest).free
