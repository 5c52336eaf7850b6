"""One Slurm job for each run, through submitit. Only the run's folder can say that it finished."""

import pickle
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from submitit.helpers import DelayedSubmission

from harness.base.console import plural, say
from harness.base.errors import InputError, OutOfTime, WorkerDied
from harness.base.files import digest, write_text
from harness.execution import tasks
from harness.execution.cluster import Cluster
from harness.execution.prepare import Preparation
from harness.execution.progress import Progress
from harness.execution.tasks import Outcome, WorkerContext
from harness.execution.watch import FORGOTTEN, Watch
from harness.execution.worker import STOP_SIGNALS, Worker
from harness.planning.plan import PlannedRun
from harness.runtime.gpus import usable_devices
from harness.workspace.records import SETTLED, SlurmJob


class Resumable:
    def checkpoint(self) -> Any:
        """submitit calls this on a time-out or pre-emption. The same call goes on where it stopped."""
        return DelayedSubmission(self)  # type: ignore[arg-type]


@dataclass(frozen=True)
class TrainingJob(Resumable):
    context: WorkerContext
    run_id: str
    device: str

    def __call__(self) -> None:
        while self._train().state == "restart":
            pass

    def _train(self) -> Outcome:
        """Trains in a worker, so that the Slurm job outlives a crash of a rung."""
        with Worker(self.context) as worker:
            try:
                return worker.call(_train_in_a_slurm_job, self.device, self.run_id)
            except (WorkerDied, InputError) as error:
                return tasks.after_error(self.context.workspace.run(self.run_id), error)


def _train_in_a_slurm_job(context: WorkerContext, device: str, run_id: str) -> Outcome:
    # The warning goes to every process of a Slurm job. submitit answers in the first, and the worker ends with that.
    for name in STOP_SIGNALS:
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    return tasks.train(context, usable_devices(device)[0], run_id)


@dataclass(frozen=True)
class PreparingJob(Resumable):
    """Leaves a file that is empty, or says what is wrong."""

    context: WorkerContext
    pickled: bytes  # it can hold a plugin's methods, which must be loaded first
    device: str
    outcome: Path

    def __call__(self) -> None:
        self.context.enter()
        try:
            pickle.loads(self.pickled).build(self.context, usable_devices(self.device)[0])
        except (InputError, OSError) as error:
            write_text(self.outcome, tasks.explain(error))
        else:
            write_text(self.outcome, "")


def prepare(context: WorkerContext, preparation: Preparation, cluster: Cluster, deadline: float) -> None:
    """Makes caches and masks in a Slurm job, since a login node is neither meant nor fast enough for that."""
    name = f"prepare-{digest(preparation.inputs)}"
    outcome = context.workspace.cache / "images" / f"{name}.txt"  # so that it goes when the caches do
    if outcome.exists() and not outcome.read_bytes():
        return
    outcome.unlink(missing_ok=True)
    say("Caches and masks are made in a Slurm job first. Keep this command running until the runs are submitted.")
    watch = Watch(cluster, {name: PreparingJob(context, pickle.dumps(preparation), cluster.device, outcome)})
    while True:
        endings = watch.look()
        if outcome.exists():
            break
        if time.time() >= deadline:
            watch.cancel()
            raise OutOfTime
        if name in endings and (why_not := watch.try_again(name, endings[name], label="Caches and masks")):
            raise InputError(f"The caches and masks were not made. {why_not}")
        watch.submit()
        watch.wait()
    if problem := outcome.read_text(encoding="utf-8", errors="replace"):
        raise InputError(problem)


def train(
    context: WorkerContext,
    runs: list[PlannedRun],
    cluster: Cluster,
    progress: Progress,
    on_result: Callable[[], None],
    deadline: float,
) -> None:
    """Submits as many as the site allows, and the rest as those end. A run that is still queued is only watched."""
    by_name = {planned.spec.id: planned for planned in runs}
    watch = Watch(cluster, {name: TrainingJob(context, name, cluster.device) for name in by_name})
    told = False
    while watch.errands:
        if time.time() >= deadline:
            watch.cancel()
            return
        endings = watch.look()
        for name in list(watch.errands):
            if outcome := _outcome(by_name[name], endings.get(name), watch):
                watch.drop(name)
                progress.ended(by_name[name], outcome)
                on_result()
        for name, job_id in watch.submit().items():
            by_name[name].run.write("slurm", SlurmJob(job_id))
        held_back = len(watch.unsubmitted())
        if len(watch.errands) > held_back and not told:
            _say_submitted(len(watch.errands) - held_back, held_back=held_back)
            told = True
        progress.show([by_name[name] for name in watch.errands if by_name[name].run.is_locked()])
        watch.wait()


def _say_submitted(count: int, *, held_back: int) -> None:
    message = f"Slurm has {plural(count, 'job')}. They go on if this command ends; repeat it to watch them."
    if held_back:
        message += f" A fault or the site's limit holds back {held_back}, which this command submits when it can."
    say(message)


def _outcome(planned: PlannedRun, ending: str | None, watch: Watch) -> Outcome | None:
    """Says how the run ended, if it has. `ending` is the state of its Slurm job, if that has ended."""
    status = planned.run.status()
    if status.state in SETTLED:
        return Outcome(status.state, status.reason)
    if ending is None or status.state == "running":
        return None
    # After any other ending, a failure is an earlier command's, or is only the worker's death at Slurm's hands.
    if status.state == "failed" and ending in ("COMPLETED", FORGOTTEN):
        return Outcome(status.state, status.reason)
    why_not = watch.try_again(planned.spec.id, ending, label=planned.label, progress=status.epoch)
    if not why_not:
        return None
    outcome = Outcome("failed", why_not)
    tasks.record(planned.run, outcome)
    return outcome
