"""Checks a machine for a night of training, with no dataset. What it finds names no user and no path."""

import os
import shutil
import sysconfig
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

lazy import torch  # only the worker needs it, or the lazy modules below

from harness.base.console import disk_size, say
from harness.base.errors import InputError
from harness.base.files import digest
from harness.bench import Times
from harness.bench.models import NIGHT_PARTS, spec_of
from harness.bench.projection import seconds_outside_steps, specs_of
from harness.bench.rungs import Subject, Timed, chosen, seconds_by_rung
from harness.execution.tasks import WorkerContext
from harness.execution.worker import Worker
from harness.planning.estimates import disk_bytes_for, free_bytes
from harness.runtime.devices import least_gpu_gib
from harness.runtime.gpus import Gpu, survey
from harness.spec.recipe import Recipe
from harness.training.rungs import EAGER, timing_name
from harness.workspace.records import Environment, RungTimes, StepTime
lazy from harness.data.masks import sam
lazy from harness.methods.pretrained import load_resnet50
lazy from harness.runtime.environment import describe_environment

PARTS = (*NIGHT_PARTS, "hiw-sysu")
NIGHT = "ablations"
COMFORTABLE_MEMORY_GIB = 16  # the self-check holds several copies of a model, and checkpoints two more
Status = Literal["ok", "warning", "failed"]


class Finding(NamedTuple):
    check: str
    status: Status  # failed: a night would not run; warning: it would, but slower or not in full
    detail: str


def examine(
    context: WorkerContext, wanted: list[int] | None, *, tries_switches: bool = True
) -> tuple[Environment, list[Finding]]:
    """`wanted` is None for every GPU."""
    with Worker(context) as worker:
        environment, gpus = worker.call(_machine, wanted)
        devices = [gpu.device for gpu in gpus if not gpu.fault]
        findings = list(_gpus(gpus))
        if devices:
            findings.append(_compiler())
        findings += _memory()
        findings.append(_disk(context, len(devices)))
        say("Checking the downloads.")
        findings += worker.call(_downloads)
    for device in devices or ["cpu"]:
        profile = "demo" if device == "cpu" else "paper"
        for part in PARTS:
            findings += _steps(Subject(context, device, part, profile), tries_switches)
    return environment, [finding._replace(detail=_anonymous(finding.detail, context)) for finding in findings]


def _machine(context: WorkerContext, wanted: list[int] | None) -> tuple[Environment, list[Gpu]]:
    gpus = survey(least_gpu_gib(Recipe()))
    if wanted and max(wanted) >= len(gpus):
        raise InputError(f"--device names a GPU that is not here: there are {len(gpus)}.")
    environment = describe_environment(torch.device("cpu"), torch.float32)
    if wanted is not None:
        gpus = [gpus[index] for index in wanted]
    return environment, gpus


def _gpus(gpus: list[Gpu]) -> Iterator[Finding]:
    if not gpus:
        yield Finding("GPU", "warning", "None is in use, so only the demo is practical. Its models are timed below.")
    for gpu in gpus:
        facts = [gpu.name]
        if gpu.card:
            facts.append(f"driver {gpu.card.driver}")
            if gpu.card.free_gib:
                facts.append(f"{gpu.card.free_gib:.1f} GiB free")
        detail = ", ".join(facts)
        if gpu.fault:
            yield Finding(gpu.device, "failed", f"{detail}: {gpu.fault}" if detail else gpu.fault)
        else:
            yield Finding(gpu.device, "ok", detail)


def _compiler() -> Finding:
    c_compilers = ["gcc", "clang"]
    if preferred := os.environ.get("CC"):
        c_compilers.insert(0, preferred)
    needs = {
        "Triton": find_spec("triton"),
        "a C compiler": any(shutil.which(name) for name in c_compilers),
        "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if lacking := [name for name, is_here in needs.items() if not is_here]:
        return Finding(
            "Compiler", "warning", f"Steps will be captured but not compiled, for lack of {' and '.join(lacking)}."
        )
    return Finding("Compiler", "ok", f"Found {', '.join(needs)}.")


def _memory() -> Iterator[Finding]:
    if hasattr(os, "sysconf"):
        gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
        if gib >= COMFORTABLE_MEMORY_GIB:
            yield Finding("Memory", "ok", f"{gib:.0f} GiB.")
        else:
            yield Finding("Memory", "warning", f"{gib:.0f} GiB. Allow {COMFORTABLE_MEMORY_GIB} for a full-size run.")


def _disk(context: WorkerContext, lanes: int) -> Finding:
    needed = disk_bytes_for(specs_of(NIGHT), context.sources, lanes or 1)
    free = free_bytes(context.workspace.root)
    detail = f"{disk_size(free)} free for the workspace. `{NIGHT}` needs up to {disk_size(needed)}."
    return Finding("Disk", "ok" if free >= needed else "failed", detail)


def _downloads(context: WorkerContext) -> list[Finding]:
    try:
        load_resnet50(context.sources.weights)
        findings = [Finding("ResNet-50", "ok", "Its pretrained weights are here.")]
    except InputError as error:
        findings = [Finding("ResNet-50", "failed", str(error))]
    try:
        sam.load_sam("cpu")
    except InputError as error:
        return [*findings, Finding("SAM", "warning", str(error))]  # a user's own masks need none
    return [*findings, Finding("SAM", "ok", "It is here, to make shape masks.")]


def _steps(subject: Subject, tries_switches: bool) -> list[Finding]:
    """Reports the step that runs will take, and then each way that was timed."""
    check = f"{subject.part} on {subject.device}"
    timed = subject.time_rungs()
    best = chosen(timed)
    tried: list[Timed] = []
    if tries_switches and subject.part in NIGHT_PARTS:
        best, tried = subject.time_switches(best)
    if best.times is None:
        return [Finding(check, "failed", best.fault)]
    _remember(subject, best, best.times, seconds_by_rung(timed))
    how = EAGER if best.rung == EAGER else f"{best.title}, and passed the self-check"
    memory = f", in {best.times.reserved_gib:.1f} GiB" if best.times.reserved_gib else ""
    has_faults = best.times.fallback or any(way.fault for way in timed)
    detail = f"{1000 * best.times.step:.1f} ms a step{memory}, {how}. {best.times.fallback}".strip()
    findings = [Finding(check, "warning" if has_faults else "ok", detail)]
    if len(timed) > 1:
        findings += [_way(f"{check}, {way.title}", way) for way in timed + tried]
    return findings


def _way(check: str, timed: Timed) -> Finding:
    if timed.times is None:
        return Finding(check, "warning", timed.fault)
    return Finding(
        check, "ok", f"{1000 * timed.times.step:.1f} ms a step, after {timed.times.start_up:.0f} s to start."
    )


def _remember(subject: Subject, best: Timed, times: Times, seconds: dict[str, float]) -> None:
    """Stores the time of a run for `plan`, and the rung and switches to take for runs."""
    workspace = subject.context.workspace
    spec = spec_of(subject.part, subject.profile)
    on_gpu = subject.device != "cpu"
    other = times.start_up
    if on_gpu:
        other += seconds_outside_steps(spec, times.embedding, times.last_embedding, times.checkpoint)
        measured = RungTimes(machine=best.machine, seconds=seconds, switches={best.rung: best.switches})
        workspace.save_rung_times(timing_name(best.machine, spec), measured)
    stored = StepTime(
        given=time.time(),
        device=best.device,
        spec=spec.stored(),
        long=on_gpu,
        seconds_per_step=times.step,
        other_seconds=other,
    )
    workspace.save_step_time(f"{subject.part}-{digest(stored.device)[:8]}", stored)


def _anonymous(text: str, context: WorkerContext) -> str:
    if context.sources.weights:
        text = text.replace(str(context.sources.weights), "WEIGHTS")
    text = text.replace(str(context.workspace.root), "WORKSPACE")
    return text.replace(str(Path.home()), "~")
