"""One Slurm job for each run, through submitit. The run folder, never the job's result, says how it ended."""

import getpass
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness.base.console import say
from harness.base.errors import InputError
from harness.execution import tasks
from harness.execution.progress import Progress
from harness.execution.tasks import Outcome, WorkerContext
from harness.planning.plan import PlannedRun
from harness.runtime.gpus import usable_devices
from harness.workspace.records import SETTLED, SlurmJob

POLL_SECONDS = 5
MOST_TIME_OUTS = 100
WARNING_SECONDS = 30  # before the time limit, at which a job puts itself back in the queue


@dataclass(frozen=True)
class Allocation:
    partition: str
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int
    extra: Mapping[str, str]  # further sbatch options


@dataclass(frozen=True)
class TrainingJob:
    context: WorkerContext
    run_id: str
    device: str

    def __call__(self) -> None:
        self.context.enter()
        try:
            device = usable_devices(self.device)[0]
        except InputError as error:
            tasks.record(self.context.workspace.run(self.run_id), tasks.failure(error))
            raise
        outcome = tasks.train(self.context, device, self.run_id)
        if outcome.state == "restart":
            os.execv(sys.executable, sys.orig_argv)

    def checkpoint(self) -> Any:
        """submitit calls this on a time-out or pre-emption. The same call resumes from the last epoch."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def check_available() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError as error:
        raise InputError('--slurm needs submitit: run pip install ".[slurm]" in the project\'s folder.') from error
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch, which is not on the PATH. Run this on the cluster's login node.")


def submit(context: WorkerContext, runs: list[PlannedRun], allocation: Allocation) -> dict[str, PlannedRun]:
    """By job id. A run whose job is still in the queue is not submitted again."""
    from submitit import SlurmExecutor

    executor = SlurmExecutor(context.workspace.root / "slurm", max_num_timeout=MOST_TIME_OUTS)
    executor.update_parameters(
        time=allocation.minutes,
        cpus_per_task=allocation.cpus,
        mem=f"{allocation.memory_gb}G",
        signal_delay_s=WARNING_SECONDS,
        additional_parameters={"requeue": True, **allocation.extra},
        **({"partition": allocation.partition} if allocation.partition else {}),
        **(
            {"gres": f"gpu:{allocation.gpus}"}
            if allocation.gpus and not {"gres", "gpus"} & set(allocation.extra)
            else {}
        ),
    )
    if (queued := _queued_jobs()) is None:
        raise InputError("Slurm does not answer: squeue failed. Try again when it does.")
    jobs = {}
    for planned in runs:
        job_id = earlier.job if (earlier := planned.run.slurm_job()) else ""
        if queued.get(job_id) != planned.spec.id:
            executor.update_parameters(job_name=planned.spec.id)
            try:
                job_id = executor.submit(
                    TrainingJob(context, planned.spec.id, "cuda" if allocation.gpus else "cpu")
                ).job_id
            except Exception as error:  # submitit has no public base for its errors
                raise InputError(f"Slurm refused the job: {str(error).strip().splitlines()[0]}") from error
            planned.run.write("slurm", SlurmJob(job_id))
        jobs[job_id] = planned
    say(f"{len(jobs)} jobs are in Slurm's queue. They go on if this command ends; repeat it to watch them again.")
    return jobs


def watch(jobs: dict[str, PlannedRun], progress: Progress, on_result: Callable[[], None], deadline: float) -> None:
    jobs = dict(jobs)
    while jobs:
        if time.time() >= deadline:
            subprocess.run(["scancel", *jobs], check=False)
            return
        time.sleep(POLL_SECONDS)
        if (queued := _queued_jobs()) is None:  # a busy controller is no reason to give up on the jobs
            continue
        for job_id, planned in list(jobs.items()):
            status = planned.run.status()
            if status.state == "running" or (job_id in queued and status.state not in SETTLED):
                continue
            outcome = Outcome(status.state, status.reason)
            if status.state not in (*SETTLED, "failed"):
                outcome = Outcome(
                    "failed", f"Slurm job {job_id} ended early. Its log is in the workspace's slurm folder."
                )
                tasks.record(planned.run, outcome)
            progress.ended(jobs.pop(job_id), outcome)
            on_result()
        progress.show([planned for planned in jobs.values() if planned.run.is_locked()])


def _queued_jobs() -> dict[str, str] | None:
    """Job names by id, or None if Slurm did not answer."""
    command = ["squeue", "--noheader", "--all", "--user", getpass.getuser(), "--format", "%i %j"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else dict(line.partition(" ")[::2] for line in answer.stdout.splitlines())
