"""Slurm's commands: what a Slurm job asks for, and submitting, listing and cancelling those of this workspace."""

import getpass
import io
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path

lazy import submitit

from harness.base.errors import InputError, require
from harness.workspace.records import SlurmJob

MOST_TIME_OUTS = 100
LIMIT_SECONDS = 60  # between tries at a site's limit, which the user's other Slurm jobs may fill
WARNING_SECONDS = 30  # before the time limit, at which a Slurm job puts itself back in the queue
# The options that each take the place of one of our defaults, which Slurm would refuse or obey beside them.
REPLACES = {
    "mem": r"mem-per-(cpu|gpu)",
    "gres": r"gpus(-per-\w+)?|tres-per-task",
    "cpus-per-task": "cpus-per-gpu",
    "requeue": "no-requeue",
}
AT_A_LIMIT = r"MaxSubmit|GrpSubmit|temporarily un"


def sbatch_options(defaults: dict[str, str | bool], typed: Sequence[str]) -> dict[str, str | bool]:
    """`NAME=VALUE` sets an option, `NAME` alone is a flag, and `NAME=` removes a default."""
    given: dict[str, str | bool] = {}
    for text in typed:
        name, equals, value = text.strip().lstrip("-").partition("=")
        is_long = re.fullmatch(r"[a-z][a-z_-]+", name) is not None and value.isprintable()
        require(is_long, f"--sbatch takes a long option as NAME=VALUE, such as account=vision, not {text!r}.")
        option = "clusters" if name == "cluster" else name.replace("_", "-")
        given[option] = value if equals else True
    options = dict(defaults)
    for name, others in REPLACES.items():
        if any(re.fullmatch(others, option) for option in given):
            options[name] = ""
    options |= given
    return {name: value for name, value in options.items() if value}


class Cluster:
    def __init__(self, logs: Path, options: dict[str, str | bool], device: str) -> None:
        require(
            bool(find_spec("submitit")), '--slurm needs submitit: run pip install ".[slurm]" in the project\'s folder.'
        )
        require(
            bool(shutil.which("sbatch")), "--slurm needs sbatch, which is not on the PATH. Run this on a login node."
        )
        self.logs = logs
        self.options = options
        self.device = device
        self.names = str(options.get("clusters", "")).split(",")  # "" is the local one
        self._held_until = 0.0
        self._queued_count = 0

    def submit(self, name: str, work: Callable[[], None]) -> SlurmJob | None:
        """Returns None if the site's limit on Slurm jobs is reached."""
        if time.monotonic() < self._held_until:
            return None
        options = {option: value for option, value in self.options.items() if option != "job-name"}
        removed = tuple(f"#SBATCH --{option}=" for option in ("time", "nodes", "wckey") if option not in options)

        class SlurmExecutor(submitit.SlurmExecutor):
            """submitit has defaults of its own, and cannot be told to leave them out."""

            def _make_submission_file_text(self, command: str, uid: str) -> str:
                lines = super()._make_submission_file_text(command, uid).splitlines(keepends=True)
                return "".join(line for line in lines if not line.startswith(removed))

        executor = SlurmExecutor(self.logs, max_num_timeout=MOST_TIME_OUTS)
        executor.update_parameters(job_name=name, signal_delay_s=WARNING_SECONDS, additional_parameters=options)
        try:
            with redirect_stderr(io.StringIO()):  # what it prints there is in its error too
                return SlurmJob(executor.submit(work).job_id)
        except RuntimeError as error:  # the only base that submitit's errors share
            if re.search(AT_A_LIMIT, str(error)):
                self._held_until = time.monotonic() + LIMIT_SECONDS
                return None
            raise InputError(f"Slurm refused the job: {' '.join(str(error).split())[:300]}") from error

    def queued(self) -> dict[str, tuple[str, str]] | None:
        """Gives the cluster and id of this workspace's Slurm jobs by name, or None if Slurm did not answer."""
        queued: dict[str, tuple[str, str]] = {}
        for cluster in self.names:
            options = ["--noheader", "--all", "--user", getpass.getuser(), "--format", "%i %j %o"]
            answer = _ask("squeue", cluster, *options)
            if answer.returncode:
                if cluster and "cluster" in answer.stderr.lower():
                    raise InputError(f"Slurm: {answer.stderr.strip()}")
                return None
            for line in answer.stdout.splitlines():
                if line.count(" ") < 2:
                    continue
                slurm_id, name, script = line.split(" ", 2)
                if script.startswith(f"{self.logs}/"):
                    queued[name] = cluster, slurm_id
        if len(queued) < self._queued_count:  # a slot is free
            self._held_until = 0
        self._queued_count = len(queued)
        return queued

    def cancel(self, names: Collection[str]) -> None:
        by_cluster: dict[str, list[str]] = defaultdict(list)
        for name, (cluster, slurm_id) in (self.queued() or {}).items():
            if name in names:
                by_cluster[cluster].append(slurm_id)
        for cluster, slurm_ids in by_cluster.items():
            _ask("scancel", cluster, *slurm_ids)


def _ask(command: str, cluster: str, *options: str) -> subprocess.CompletedProcess[str]:
    where = ["--clusters", cluster] if cluster else []
    return subprocess.run([command, *where, *options], capture_output=True, text=True, check=False)
