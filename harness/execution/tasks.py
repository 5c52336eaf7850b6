"""What a worker process does. Each task records its own outcome, and torch is imported only here."""

import errno
import gc
import os
import time
import traceback
from bdb import BdbQuit
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import Timeout
lazy import torch

from harness.base.errors import Collapsed, InputError, RunFailed, WorkerDied
from harness.base.files import discard_partial
from harness.base.processes import cpu_count
from harness.data.sources import Sources
from harness.planning.copies import keep_copy
from harness.planning.jobs import Job
from harness.planning.plugins import load_plugins, plugins_named
from harness.planning.revisions import code_digest, where_in_users_code
from harness.runtime.devices import cpu_threads
from harness.spec.run import RunSpec
from harness.training.rungs import EAGER
from harness.workspace.records import SETTLED, CaptureFault, State
from harness.workspace.run import Run
from harness.workspace.store import Workspace
from harness.workspace.stored_code import later_code
lazy from harness.execution.drawing import draw_job
lazy from harness.execution.scored_only import score_only
lazy from harness.training.checkpoints import Checkpoints
lazy from harness.training.loop import Training


@dataclass(frozen=True)
class WorkerContext:
    workspace: Workspace
    sources: Sources
    plugins: Sequence[Path] = ()
    picture_seed: int = 0
    debug: bool = False  # all is done in the command's own process, and errors are not caught

    def enter(self) -> None:
        """Call it once in each worker, before torch is imported."""
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(self.workspace.cache / "compiled"))
        load_plugins(self.plugins)


class Outcome(NamedTuple):
    state: State | Literal["busy", "restart"]  # busy: another process has it
    reason: str = ""
    may_be_the_device: bool = False


def failure(error: Exception) -> Outcome:
    may_be_the_device = isinstance(error, WorkerDied) or not isinstance(error, RunFailed | InputError)
    return Outcome("failed", explain(error), may_be_the_device)


def train(context: WorkerContext, device: str, run_id: str) -> Outcome:
    run = context.workspace.run(run_id)
    try:
        with run.lock():
            status = run.status()
            if status.state in SETTLED:
                return Outcome(status.state, status.reason)
            return _train_and_record(context, device, run)
    except Timeout:
        return Outcome("busy")


def _train_and_record(context: WorkerContext, device: str, run: Run) -> Outcome:
    try:
        discard_partial(run.folder)
        spec = RunSpec.from_stored(run.record.spec)
        run.note(state="running", reason="", rung="", epochs=spec.recipe.epochs, seconds_left=None)
        _keep_code(context, run, spec)
        taken = take_device(device, cpu_threads(spec.recipe))
        if spec.trains:
            Training(context.workspace, run, spec, context.sources, taken, is_plain=context.debug)()
        else:
            score_only(run, spec, context.workspace, context.sources, taken)
        outcome = Outcome("finished")
    except Collapsed as error:
        Checkpoints(run).discard()
        outcome = Outcome("collapsed", str(error))
    except Exception as error:
        if context.debug and not isinstance(error, RunFailed):
            raise
        with suppress(OSError):
            run.log(traceback.format_exc())
        return after_error(run, error)
    record(run, outcome)
    return outcome


def after_error(run: Run, error: Exception) -> Outcome:
    """A crash on a rung costs that rung, and the run starts again in a new process. Any other error fails it."""
    noted = run.noted()
    outcome = failure(error)
    if is_a_crash(error):
        with suppress(OSError):
            if noted.rung == EAGER:  # so the rungs were not to blame
                run.note(capture_faults=())
            elif noted.rung:
                fault = CaptureFault(noted.rung, outcome.reason, noted.machine, time.time())
                run.note(rung="", capture_faults=(*noted.capture_faults, fault))
                return Outcome("restart")
    if run.status().state not in SETTLED:
        record(run, outcome)
    return outcome


def is_a_crash(error: Exception) -> bool:
    if isinstance(error, WorkerDied):
        return error.is_a_crash
    return not isinstance(error, RunFailed | InputError | OSError)


def _keep_code(context: WorkerContext, run: Run, spec: RunSpec) -> None:
    """Refuses other code than the run was planned with, and copies the user's into its folder."""
    method = spec.method
    stands_for = {run.record.code, *later_code(run).carried_to} - {""}
    if spec.revision != method.revision and code_digest(method) not in stands_for:
        raise RunFailed(f"The code of {method.name!r} changed after this run was planned. Repeat the command.")
    has_begun = run.checkpoint_files() or run.weights_file.exists()
    if not (has_begun and run.code_folder.exists()):  # it keeps the code that it began with
        keep_copy(run, spec, plugins_named(context.plugins))


def record(run: Run, outcome: Outcome) -> None:
    with suppress(OSError):  # on a full disk the run stays "interrupted", which is true too
        run.note(state=outcome.state, reason=outcome.reason)
        run.log(f"{outcome.state.capitalize()}. {outcome.reason}".strip())


def draw(context: WorkerContext, device: str, job: Job) -> Outcome:
    threads = min((cpu_threads(spec.recipe) for spec in job.first_specs().values()), default=cpu_count())
    try:
        draw_job(job, context.workspace, context.sources, take_device(device, threads), context.picture_seed)
    except Exception as error:
        return failure(error)
    return Outcome("finished")


def explain(error: Exception) -> str:
    if isinstance(error, RunFailed | InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space (`clean` helps), and repeat the command."
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__ or "can't allocate memory" in str(error):
        return (
            "Out of memory. The batch is part of the recipe and is never shrunk: free the device, or use a larger one."
        )
    if isinstance(error, BdbQuit):
        return f"{where_in_users_code(error)}breakpoint() works only with --debug."
    lines = str(error).splitlines() or [""]
    return f"{where_in_users_code(error)}{type(error).__name__}: {lines[0]}"


def take_device(name: str, cpu_thread_count: int) -> torch.device:
    """Makes the device ready for a new task."""
    device = torch.device(name)
    gc.collect()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.empty_cache()
    else:
        torch.set_num_threads(cpu_thread_count)
    return device
