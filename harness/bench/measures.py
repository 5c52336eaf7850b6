"""What `bench` prints of each model: its rungs and switches beside the field's loop."""

from collections.abc import Iterator

import torch

from harness.base.errors import RunFailed
from harness.bench import Measure
from harness.bench.models import NIGHT_PARTS, spec_of
from harness.bench.rungs import Subject, Timed, chosen
from harness.bench.steps import time_plain, time_rung
from harness.execution.tasks import WorkerContext
from harness.training.rungs import EAGER


def measure_model(context: WorkerContext, part: str, profile: str, device: torch.device) -> Iterator[Measure]:
    spec = spec_of(part, profile)
    if device.type == "cuda":
        torch.cuda.empty_cache()  # for the workers
        timed = Subject(context, str(device), part, profile).time_rungs()
    else:  # in this process, so that it has the baseline's threads
        timed = [Timed(EAGER, times=time_rung(spec, device, EAGER))]
    best = chosen(timed)
    ours = best.times
    if ours is None:
        raise RunFailed(f"{part} cannot take a step: {best.fault}")
    plain = time_plain(spec, device)
    yield Measure(part, "step", "ms", 1000 * ours.step, 1000 * plain.step, _with_faults(best.rung, timed))
    if len(timed) > 1:
        for way in timed:
            if way.times:
                yield Measure(part, f"step, {way.rung}", "ms", 1000 * way.times.step, 1000 * plain.step)
    yield Measure(part, "start-up", "s", ours.start_up)
    yield Measure(part, "start-up, again", "s", ours.next_start_up, note="of the next run in that process")
    yield Measure(part, "checkpoint", "ms", 1000 * ours.checkpoint, note="the pause; the write is in the background")
    how = f"an image; {ours.fallback}" if ours.fallback else "an image"
    yield Measure(part, "embedding", "ms", 1000 * ours.embedding, 1000 * plain.embedding, how)
    yield Measure(part, "last embedding", "ms", 1000 * ours.last_embedding, 1000 * plain.embedding, "an image, in fp32")
    if ours.reserved_gib:
        yield Measure(part, "peak memory", "GiB", ours.reserved_gib, plain.reserved_gib, "reserved after warm-up")


def measure_candidates(context: WorkerContext, profile: str, device: torch.device) -> Iterator[Measure]:
    """Measures each switch that `doctor` tries, beside the step with none."""
    torch.cuda.empty_cache()
    for part in NIGHT_PARTS:
        subject = Subject(context, str(device), part, profile)
        default = chosen(subject.time_rungs())
        if default.times is None:
            raise RunFailed(f"{part} cannot take a step: {default.fault}")
        best, tried = subject.time_switches(default)
        usual = 1000 * default.times.step
        summary = _with_faults(f"best: {best.title}", tried)
        yield Measure("candidates", f"{part}, {default.rung}", "ms", usual, note=summary)
        for way in tried:
            if way.times:
                note = f"{way.times.start_up:.0f} s to start"
                yield Measure("candidates", f"{part}, {way.title}", "ms", 1000 * way.times.step, usual, note)


def _with_faults(note: str, timed: list[Timed]) -> str:
    faults = "; ".join(f"{way.title}: {way.fault}" for way in timed if way.fault)
    return f"{note}. What failed: {faults}" if faults else note
