"""One Slurm job for each run, through submitit. The run folder, never the Slurm job's result, says how it ended."""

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
from harness.execution.worker import STOP_SIGNALS, Worker
from harness.planning.plan import PlannedRun
from harness.runtime.gpus import usable_devices
from harness.workspace.records import SETTLED

POLL_SECONDS = 5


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
    preparing = PreparingJob(context, pickle.dumps(preparation), cluster.device, outcome)
    submitted = False
    while not outcome.exists():
        if time.time() >= deadline:
            cluster.cancel([name])
            raise OutOfTime
        queued = cluster.queued()
        if queued is not None and name not in queued and not outcome.exists():
            if submitted:
                raise InputError(
                    "The Slurm job that makes caches and masks ended early. Its log is in the workspace's slurm folder."
                )
            submitted = cluster.submit(name, preparing) is not None
        time.sleep(POLL_SECONDS)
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
    waiting = list(runs)
    watched: dict[str, PlannedRun] = {}
    told = False
    while waiting or watched:
        if time.time() >= deadline:
            cluster.cancel([planned.spec.id for planned in (*waiting, *watched.values())])
            return
        queued = cluster.queued()
        if queued is not None:  # a busy controller is no reason to give up on the Slurm jobs
            for name, planned in list(watched.items()):
                if outcome := _ending(planned, is_queued=name in queued):
                    progress.ended(planned, outcome)
                    del watched[name]
                    on_result()
            watched |= {planned.spec.id: planned for planned in waiting if planned.spec.id in queued}
            waiting = [planned for planned in waiting if planned.spec.id not in watched]
            while waiting and _submit(context, waiting[0], cluster):
                planned = waiting.pop(0)
                watched[planned.spec.id] = planned
            if watched and not told:
                _say_submitted(len(watched), held_back=len(waiting))
                told = True
        progress.show([planned for planned in watched.values() if planned.run.is_locked()])
        if waiting or watched:
            time.sleep(POLL_SECONDS)


def _submit(context: WorkerContext, planned: PlannedRun, cluster: Cluster) -> bool:
    """Returns False if the site's limit holds it back."""
    slurm_job = cluster.submit(planned.spec.id, TrainingJob(context, planned.spec.id, cluster.device))
    if slurm_job is None:
        return False
    planned.run.write("slurm", slurm_job)
    return True


def _say_submitted(count: int, *, held_back: int) -> None:
    message = f"Slurm has {plural(count, 'job')}. They go on if this command ends; repeat it to watch them."
    if held_back:
        message += f" The site's limit holds back {held_back}, which it submits as these end."
    say(message)


def _ending(planned: PlannedRun, *, is_queued: bool) -> Outcome | None:
    """Says how the run ended, if it has. One that its Slurm job left unfinished is recorded as failed."""
    status = planned.run.status()
    if status.state == "running" or (is_queued and status.state not in SETTLED):
        return None
    if status.state in (*SETTLED, "failed"):
        return Outcome(status.state, status.reason)
    outcome = Outcome("failed", "Its Slurm job ended early. The job's log is in the workspace's slurm folder.")
    tasks.record(planned.run, outcome)
    return outcome
