"""One Slurm job for each run, through submitit. The run folder, never the job's result, says how it ended."""

import pickle
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
        from submitit.helpers import DelayedSubmission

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
        """In a worker, so that the job outlives a crash of a rung."""
        with Worker(self.context) as worker:
            try:
                return worker.call(_train_in_a_job, self.device, self.run_id)
            except (WorkerDied, InputError) as error:
                return tasks.after_error(self.context.workspace.run(self.run_id), error)


def _train_in_a_job(context: WorkerContext, device: str, run_id: str) -> Outcome:
    # Slurm warns every process of a job. submitit answers in the first, and the worker ends with that one.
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
    """Makes caches and masks in a job, since a login node is neither meant nor fast enough for that."""
    name = f"prepare-{digest(preparation.inputs)}"
    outcome = context.workspace.cache / "images" / f"{name}.txt"  # so that it goes when the caches do
    if outcome.exists() and not outcome.read_bytes():
        return
    outcome.unlink(missing_ok=True)
    say("Caches and masks are made in a job first. Keep this command running until the training jobs are submitted.")
    job, submitted = PreparingJob(context, pickle.dumps(preparation), cluster.device, outcome), False
    while not outcome.exists():
        if time.time() >= deadline:
            cluster.cancel([name])
            raise OutOfTime
        if (queued := cluster.queued()) is not None and name not in queued and not outcome.exists():
            if submitted:
                raise InputError(
                    "The job that makes caches and masks ended early. Its log is in the workspace's slurm folder."
                )
            submitted = cluster.submit(name, job) is not None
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
    """Submits as many as the site allows, and the rest as those end. A job that is still queued is only watched."""
    waiting, watched, told = list(runs), dict[str, PlannedRun](), False
    while waiting or watched:
        if time.time() >= deadline:
            cluster.cancel([planned.spec.id for planned in (*waiting, *watched.values())])
            return
        if (queued := cluster.queued()) is not None:  # a busy controller is no reason to give up on the jobs
            for name in [name for name, planned in watched.items() if _has_ended(planned, name in queued, progress)]:
                del watched[name]
                on_result()
            watched |= {planned.spec.id: planned for planned in waiting if planned.spec.id in queued}
            waiting = [planned for planned in waiting if planned.spec.id not in watched]
            while waiting and (
                job := cluster.submit(
                    (planned := waiting[0]).spec.id, TrainingJob(context, planned.spec.id, cluster.device)
                )
            ):
                planned.run.write("slurm", job)
                watched[planned.spec.id] = waiting.pop(0)
            if watched and not told:
                jobs = plural(len(watched), "job")
                rest = f" The site's limit holds back {len(waiting)}, which it submits as these end." if waiting else ""
                say(f"Slurm has {jobs}. They go on if this command ends; repeat it to watch them.{rest}")
                told = True
        progress.show([planned for planned in watched.values() if planned.run.is_locked()])
        time.sleep(POLL_SECONDS if waiting or watched else 0)


def _has_ended(planned: PlannedRun, is_queued: bool, progress: Progress) -> bool:
    status = planned.run.status()
    if status.state == "running" or (is_queued and status.state not in SETTLED):
        return False
    outcome = Outcome(status.state, status.reason)
    if status.state not in (*SETTLED, "failed"):
        outcome = Outcome("failed", "Its Slurm job ended early. The job's log is in the workspace's slurm folder.")
        tasks.record(planned.run, outcome)
    progress.ended(planned, outcome)
    return True
