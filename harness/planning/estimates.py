"""The time and disk space that runs will take."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from harness.base.console import duration, plural
from harness.base.files import digest
from harness.data.sources import Sources
from harness.runtime.devices import is_long
from harness.spec.run import RunSpec, StoredSpec
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# Of the largest built-in method, so that estimates err on the safe side.
FULL_SIZE_WEIGHT_BYTES = 360e6
FULL_SIZE_FEATURE_BYTES = 2 * 12_288
CHECKPOINT_COPIES = 6  # weights and momentum: two checkpoints kept, and one being written


def steps_per_epoch(spec: RunSpec, sources: Sources) -> int:
    if spec.recipe.steps_per_epoch or not spec.trains:
        return spec.recipe.steps_per_epoch * spec.trains
    counts = sources.counts(spec.dataset, spec.trial)
    return spec.recipe.steps(counts.train_visible, counts.train_infrared)


class Clock:
    """What is known of some kinds of device: from the runs that they trained, and from `doctor`."""

    def __init__(self, workspace: Workspace, runs: Sequence[Run], devices: Collection[str]) -> None:
        measured = [(t.spec, t.long, t.device, t.seconds_per_step, t.other_seconds) for t in workspace.step_times()]
        for run, said in ((run, run.noted()) for run in runs):
            long = is_long(said.steps * said.epochs)
            measured.append((run.record.spec, long, said.device, said.seconds_per_step, said.other_seconds))
        self.slowest: dict[tuple[str, bool], tuple[float, ...]] = defaultdict(lambda: (0, 0))
        for spec, long, device, *seconds in measured:
            for kind in _kinds(spec) if device in devices and seconds[0] else []:
                self.slowest[kind, long] = tuple(map(max, self.slowest[kind, long], seconds, strict=True))

    def seconds(self, spec: StoredSpec, steps: int, epochs_done: int) -> float | None:
        """From the slowest of the most alike. Only long runs are compiled, so a short one says little about them."""
        long, kinds = is_long(steps * spec.recipe.epochs), _kinds(spec)
        known = (self.slowest.get((kind, length)) for length in (long, not long) for kind in kinds)
        found = next(filter(None, known), None)
        return found[0] * steps * (spec.recipe.epochs - epochs_done) + found[1] if found else None


def time_left(workspace: Workspace, left: Sequence[Run]) -> str:
    """On the kind of device that last trained here, since a report may be rendered on another."""
    runs = workspace.runs()
    timed = [t.device for t in workspace.step_times()] + [r.noted().device for r in runs if r.noted().seconds_per_step]
    clock = Clock(workspace, runs, timed[-1:])
    steps = {run: run.record.steps or run.noted().steps for run in left if run.found_record}
    known = list(filter(None, (clock.seconds(run.record.spec, n, run.noted().epoch) for run, n in steps.items() if n)))
    if not known:
        return "Its time is unknown until `doctor` or a run has timed a device."
    untimed = f", and {plural(len(left) - len(known), 'run')} not yet timed" * (len(known) < len(left))
    return f"About {duration(sum(known))} for one worker ({timed[-1]}){untimed}."


def _kinds(spec: StoredSpec) -> list[str]:
    """The same model, then the same method on the same dataset, then on any."""
    method, switches = f"{spec.method.name} {spec.precision} {spec.recipe.sizes}", digest(spec.method.fields)
    return [f"{method} {spec.dataset} {switches}", f"{method} {spec.dataset}", method]


def disk_bytes_for(specs: Sequence[RunSpec], sources: Sources, lanes: int) -> float:
    """Specs that are not bound to data yet count every cache as still to be made."""
    weights, features = [0.0], 0.0
    caches: dict[tuple[object, ...], int] = {}
    for spec in (spec for spec in specs if spec.trains):
        recipe, scale = spec.recipe, spec.recipe.backbone_width / 64
        weights.append(FULL_SIZE_WEIGHT_BYTES * scale**2)
        if sources.is_generated(spec.dataset):
            continue
        counts = sources.counts(spec.dataset, spec.trial)
        tested = counts.test_visible + counts.test_infrared
        features += tested * FULL_SIZE_FEATURE_BYTES * scale
        if not (spec.data and sources.images_file(spec.dataset, recipe).exists()):
            pixels = (counts.train_visible + counts.train_infrared + tested) * recipe.image_height * recipe.image_width
            key = spec.dataset, recipe.image_height, recipe.image_width, recipe.resize_filter
            caches[key] = max(caches.get(key, 0), pixels * (4 if spec.method.needs_masks else 3))
    return sum(weights) + features + sum(caches.values()) + CHECKPOINT_COPIES * max(weights) * min(lanes, len(specs))


def free_bytes(root: Path) -> int:
    return shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
