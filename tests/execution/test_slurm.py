"""Against the real one-node Slurm of tests/with_slurm.sh: `tox -e slurm`."""

import os
import signal
import subprocess

import pytest

from harness.execution.mirror import Mirror
from harness.workspace.store import Workspace
from tests.helpers import finish, mlflow_runs, scores, start, states, wait_until

pytestmark = pytest.mark.slurm
ON_SLURM = ("--slurm", "--partition", "low", "--cpus", "1", "--memory", "2")


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()


def sweep(manifest, epochs):
    words = ("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, "--profile", "demo", "--device", "cpu")
    return (*words, "--set", "hct_weight=1,2", "--set", f"epochs={epochs}")


def test_a_sweep_survives_a_preemption_and_a_closed_terminal(manifest, workspace, tmp_path):
    unbroken = Workspace(tmp_path / "unbroken")
    finish(start(unbroken, *sweep(manifest, 40)))

    process = start(workspace, *sweep(manifest, 40), *ON_SLURM)
    wait_until(lambda: states(workspace) == ["running"] * 2 and all(run.history() for run in workspace.runs()))
    os.killpg(process.pid, signal.SIGHUP)
    finish(process, 130)
    jobs = [run.slurm_job() for run in workspace.runs()]
    process = start(workspace, *sweep(manifest, 40), *ON_SLURM)
    slurm("sbatch", "--partition", "high", "--output", os.devnull, "--wrap", "sleep 5")
    finish(process)

    assert [run.slurm_job() for run in workspace.runs()] == jobs
    assert sum("Resuming after epoch" in run.log_file.read_text() for run in workspace.runs()) == 1
    assert scores(workspace) == scores(unbroken)
    assert len(mlflow_runs(Mirror(workspace).uri)[1]) == 2


def test_a_job_near_its_time_limit_requeues_and_a_cancelled_one_fails(manifest, workspace):
    process = start(workspace, *sweep(manifest, 40), *ON_SLURM)
    wait_until(lambda: states(workspace) == ["running"] * 2 and all(run.history() for run in workspace.runs()))
    warned, cancelled = workspace.runs()
    slurm("scancel", "--signal", "USR2", warned.slurm_job().job)  # what Slurm sends before the limit
    slurm("scancel", cancelled.slurm_job().job)
    finish(process, 1)
    assert states(workspace) == ["finished", "failed"]
    assert "Resuming after epoch" in warned.log_file.read_text()


def test_a_partition_that_does_not_exist_is_one_message(manifest, workspace):
    output = finish(start(workspace, *sweep(manifest, 1), "--slurm", "--partition", "nowhere"), 2)
    assert "invalid partition" in output.lower()
