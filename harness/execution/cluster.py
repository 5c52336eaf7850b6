"""Slurm's commands: submitting, listing and cancelling Slurm jobs."""

import io
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

lazy import submitit

from harness.base.errors import require
from harness.execution.sbatch import Submission

MOST_TIME_OUTS = 100
WARNING_SECONDS = 30  # before the time limit, at which a Slurm job puts itself back in the queue
ANSWER_SECONDS = 180  # sbatch itself tries for two minutes when the queue is full
NO_ANSWER = "no answer"
# These would filter what squeue and scancel see, or give srun the sizes of a job that this command itself runs in.
MISLEADING = r"SQUEUE_|SCANCEL_|SRUN_|SLURM_(ARRAY|CLUSTERS|CPU|GPU|GRES|JOB|MEM|NPROCS|NTASKS|TIMELIMIT|TRES)"
ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class SlurmError(Exception):
    """A command of Slurm's failed, and the message is what it said."""

    def __init__(self, words: str) -> None:
        lines = [re.sub(r"^\w+: error: ", "", line).strip().rstrip(".") for line in words.splitlines()]
        super().__init__(". ".join(filter(None, lines))[:600] or NO_ANSWER)


class ListedJob(NamedTuple):
    """A Slurm job as squeue describes it."""

    cluster: str
    id: str
    state: str
    partition: str
    name: str
    reason: str
    script: str

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED


class Cluster:
    def __init__(self, logs: Path, submission: Submission, device: str) -> None:
        require(
            bool(find_spec("submitit")), '--slurm needs submitit: run pip install ".[slurm]" in the project\'s folder.'
        )
        for command in ("sbatch", "srun", "squeue", "scancel"):
            require(
                bool(shutil.which(command)),
                f"--slurm needs {command}, which is not on the PATH. Run this on a login node.",
            )
        self.logs = logs
        self.options = submission.options
        self.device = device
        self.names = str(self.options.get("clusters", "")).split(",")  # "" is the local one
        self._hidden = [*submission.overruled, *(name for name in os.environ if re.match(MISLEADING, name))]

    def submit(self, name: str, work: Callable[[], None]) -> str:
        """Returns the Slurm job's id."""
        removed = tuple(f"#SBATCH --{option}=" for option in ("time", "nodes", "wckey") if option not in self.options)
        # The script has these too, but only the command line beats every variable.
        flags = [f"--{option}" if value is True else f"--{option}={value}" for option, value in self.options.items()]
        sbatch = [*self._command("sbatch"), *flags]

        class SlurmExecutor(submitit.SlurmExecutor):
            """submitit has defaults of its own, and cannot be told to leave them out or how to call sbatch."""

            def _make_submission_file_text(self, command: str, uid: str) -> str:
                lines = super()._make_submission_file_text(command, uid).splitlines(keepends=True)
                return "".join(line for line in lines if not line.startswith(removed))

            def _make_submission_command(self, submission_file_path: Path) -> list[str]:
                return [*sbatch, str(submission_file_path)]

        executor = SlurmExecutor(self.logs, max_num_timeout=MOST_TIME_OUTS)
        executor.update_parameters(job_name=name, signal_delay_s=WARNING_SECONDS, additional_parameters=self.options)
        try:
            with redirect_stderr(io.StringIO()):  # what it prints there is in its error too
                return executor.submit(work).job_id
        except RuntimeError as error:  # the only base that submitit's errors share
            raise SlurmError(str(error)) from error

    def jobs(self) -> list[ListedJob]:
        """Lists all of the user's Slurm jobs, with those that ended in the last few minutes."""
        columns = ("%i", "%T", "%P", "%j", "%r", "%o")
        options = ("--noheader", "--all", "--me", "--states=all", "--format", "\t".join(columns))
        jobs = []
        for cluster in self.names:
            rows = (line.split("\t") for line in self._ask("squeue", cluster, *options).splitlines())
            jobs += [ListedJob(cluster, *row) for row in rows if len(row) == len(columns)]
        return jobs

    def is_ours(self, job: ListedJob) -> bool:
        return job.script.startswith(f"{self.logs}/")

    def has_its_work(self, job: ListedJob) -> bool:
        """Slurm can accept a job although sbatch fails. submitit then has no id to store the work under."""
        return (self.logs / f"{job.id}_submitted.pkl").exists()

    def cancel(self, jobs: Iterable[ListedJob]) -> None:
        ids_by_cluster: dict[str, list[str]] = {}
        for job in jobs:
            ids_by_cluster.setdefault(job.cluster, []).append(job.id)
        for cluster, ids in ids_by_cluster.items():
            self._ask("scancel", cluster, *ids)

    def _ask(self, command: str, cluster: str, *options: str) -> str:
        where = ["--clusters", cluster] if cluster else []
        words = [*self._command(command), *where, *options]
        answer = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
        if answer.returncode:
            raise SlurmError(answer.stderr)
        return answer.stdout

    def _command(self, name: str) -> list[str]:
        """submitit takes neither an environment nor a time limit, so both are part of the command."""
        unset = [f"-u{variable}" for variable in self._hidden]
        return ["env", *unset, "timeout", "--foreground", str(ANSWER_SECONDS), name]
