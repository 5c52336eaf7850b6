"""Against the real one-node Slurm of tests/with_slurm.sh: `tox -e slurm`."""

import json
import os
import shutil
import signal
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from harness.execution.sbatch import named_options
from harness.tracking.mirror import Mirror
from harness.workspace.store import Workspace
from tests.helpers import PROJECT, SHORT, finish, mlflow_runs, scores, start, states, wait_until

pytestmark = pytest.mark.slurm
ON_SLURM = ("--slurm", "--partition", "low", "--cpus", "1", "--memory", "2")


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture(autouse=True)
def leave_the_queue_empty():
    assert os.environ.get("SLURM_CONF"), "Run these through tests/with_slurm.sh."
    assert "ClusterName=test" in Path(os.environ["SLURM_CONF"]).read_text().split(), "They cancel the user's jobs."
    yield
    slurm("scancel", "--me")
    wait_until(lambda: not slurm("squeue", "--noheader"), 60)


def slurm_job_of(run):
    return json.loads((run.folder / "slurm.json").read_text())["job"]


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
    submitted = [slurm_job_of(run) for run in workspace.runs()]
    process = start(workspace, *sweep(manifest, 40), *ON_SLURM)
    slurm("sbatch", "--partition", "high", "--mem", "1G", "--output", os.devnull, "--wrap", "sleep 5")
    finish(process)

    assert [slurm_job_of(run) for run in workspace.runs()] == submitted
    assert sum("Resuming after epoch" in run.log_file.read_text() for run in workspace.runs()) == 1
    assert scores(workspace) == scores(unbroken)
    assert len(mlflow_runs(Mirror(workspace).store.uri)[1]) == 2


def test_a_slurm_job_near_its_time_limit_requeues_and_a_cancelled_one_fails(manifest, workspace):
    process = start(workspace, *sweep(manifest, 40), *ON_SLURM)
    wait_until(lambda: states(workspace) == ["running"] * 2 and all(run.history() for run in workspace.runs()))
    warned, cancelled = workspace.runs()
    slurm("scancel", "--signal", "USR2", slurm_job_of(warned))  # what Slurm sends before the limit
    slurm("scancel", slurm_job_of(cancelled))
    finish(process, 1)
    assert states(workspace) == ["finished", "failed"]
    assert "Resuming after epoch" in warned.log_file.read_text()


def test_a_crash_on_a_rung_does_not_end_the_slurm_job(manifest, workspace):
    words = ("run", "fragile", "--plugin", PROJECT / "tests/fragile_plugin.py", "--row", "first", "--dataset", manifest)
    finish(start(workspace, *words, *SHORT, *ON_SLURM, environment={"FRAGILE_CAPTURE": "SIGSEGV"}))
    (run,) = workspace.runs()
    assert "captured: The worker process was killed by SIGSEGV" in run.environments()[-1].fallback


def test_each_stage_is_submitted_once_the_one_before_has_ended(manifest, workspace):
    words = ("run", "staged/table2", "--plugin", PROJECT / "examples/three_stages.py", "--dataset", manifest)
    finish(start(workspace, *words, *SHORT, *ON_SLURM))
    assert states(workspace) == ["finished"] * 4
    assert len({slurm_job_of(run) for run in workspace.runs()}) == 4


def test_a_partition_that_does_not_exist_is_one_message(manifest, workspace):
    output = finish(start(workspace, *sweep(manifest, 1), "--slurm", "--partition", "nowhere"), 2)
    assert "invalid partition" in output.lower()


def test_a_submit_limit_is_waited_out_with_memory_by_the_core_and_caches_made_in_a_slurm_job(manifest, workspace):
    options = ("--sbatch", "qos=one", "--sbatch", "mem-per-cpu=2G", "--sbatch", "exclusive")
    output = finish(start(workspace, *sweep(manifest, 1), *ON_SLURM, *options))
    assert "limit holds back" in output
    assert "made in a Slurm job" in output
    assert states(workspace) == ["finished"] * 2
    assert "sbatch: error" not in output
    for run in workspace.runs():
        assert {"MinMemoryCPU=2G", "QOS=one"} <= set(slurm("scontrol", "show", "job", slurm_job_of(run)))


def test_slurm_jobs_on_a_named_cluster_are_watched_and_cancelled_there(manifest, workspace, tmp_path):
    for name in ("squeue", "scancel"):  # as if the local cluster were another, which knows none of our Slurm jobs
        (tmp_path / name).write_text(f'#!/bin/sh\n[ "$1" != --clusters ] || exec {shutil.which(name)} "$@"\n')
        (tmp_path / name).chmod(0o755)
    words = (*sweep(manifest, 10_000), *ON_SLURM, "--sbatch", "clusters=test")
    soon = f"{datetime.now() + timedelta(seconds=60):%H:%M:%S}"
    output = finish(start(workspace, *words, "--until", soon, environment={"PATH": f"{tmp_path}:{os.environ['PATH']}"}))
    assert "Stopped on time, with 2 runs to go" in output
    wait_until(lambda: not slurm("squeue", "--noheader"), 30)
    assert states(workspace) == ["interrupted"] * 2
    assert len(list(workspace.root.glob("slurm/*_submission.sh"))) == 3


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--partition", "short"), "PartitionTimeLimit"),
        (("--sbatch", "qos=brief"), "QOSMaxWallDurationPerJobLimit"),
        (("--cpus", "64"), "PartitionConfig"),
        (("--sbatch", "qos=zero"), "QOSMaxSubmitJobPerUserLimit"),
    ],
)
def test_a_job_that_can_never_start_stops_the_command_and_leaves_the_queue(manifest, workspace, options, reason):
    output = finish(start(workspace, *sweep(manifest, 1), *ON_SLURM, *options), 2)
    assert reason in output.splitlines()[-1]
    assert not slurm("squeue", "--noheader")


def test_a_held_job_stops_the_command_which_goes_on_after_its_release(manifest, workspace):
    output = finish(start(workspace, *sweep(manifest, 1), *ON_SLURM, "--sbatch", "hold"), 2)
    assert "JobHeldUser" in output.splitlines()[-1]
    (held,) = slurm("squeue", "--noheader", "--format", "%i")
    slurm("scontrol", "release", held)
    finish(start(workspace, *sweep(manifest, 1), *ON_SLURM))
    assert states(workspace) == ["finished"] * 2


def test_typed_options_beat_the_environment_which_gives_the_rest(manifest, workspace):
    environment = {
        "SBATCH_PARTITION": "short",
        "SBATCH_TIMELIMIT": "5",
        "SBATCH_MEM_PER_CPU": "9G",
        "SBATCH_GPUS": "1",
        "SBATCH_JOB_NAME": "mine",
        "SBATCH_ARRAY_INX": "1-2",
        "SBATCH_QOS": "one",
        "SQUEUE_STATES": "SUSPENDED",
        "SQUEUE_PARTITION": "high",
        "SQUEUE_NAMES": "mine",
        "SLURM_MEM_PER_CPU": "9000",
        "SLURM_ARRAY_JOB_ID": "999",
    }
    options = ("--slurm", "--partition", "low", "--time-limit", "24:00:00", "--memory", "2500M")
    finish(start(workspace, *sweep(manifest, 1), *options, "--cpus", "1", environment=environment))
    assert states(workspace) == ["finished"] * 2
    for run in workspace.runs():
        asked = set(slurm("scontrol", "show", "job", slurm_job_of(run)))
        assert {"Partition=low", "TimeLimit=1-00:00:00", "MinMemoryNode=2500M", "QOS=one"} <= asked


def test_a_job_that_a_preemption_cancels_is_submitted_again(manifest, workspace):
    process = start(workspace, *sweep(manifest, 40), *ON_SLURM, "--partition", "spot")
    wait_until(lambda: states(workspace) == ["running"] * 2 and all(run.history() for run in workspace.runs()))
    slurm("sbatch", "--partition", "high", "--mem", "1G", "--output", os.devnull, "--wrap", "sleep 1")
    assert "in the state PREEMPTED. It is submitted again." in finish(process)
    assert states(workspace) == ["finished"] * 2
    assert sum("Resuming after epoch" in run.log_file.read_text() for run in workspace.runs()) == 1


def test_a_job_that_slurm_took_although_sbatch_timed_out_is_replaced(manifest, workspace, tmp_path):
    script = f"""#!/bin/sh
        [ -e "$0.failed" ] && exec {shutil.which("sbatch")} "$@"
        {shutil.which("sbatch")} --parsable "$@" > "$0.failed"
        echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
        exit 1
    """
    (tmp_path / "sbatch").write_text(script)
    (tmp_path / "sbatch").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "Socket timed out" in finish(start(workspace, *sweep(manifest, 1), *ON_SLURM, environment=environment))
    assert states(workspace) == ["finished"] * 2
    assert "JobState=CANCELLED" in slurm("scontrol", "show", "job", (tmp_path / "sbatch.failed").read_text().strip())


@pytest.mark.parametrize("typed", ["90", "24:00", "1:01", "24:00:00", "1-12", "1-02:30", "1-00:00:01", "infinite"])
def test_slurm_reads_a_time_limit_as_we_do(typed):
    ours = named_options(partition="", time_limit=typed, cpus=None, memory="", on_gpu=True)["time"]
    for limit in (typed, ours):
        slurm("sbatch", "--hold", "--time", limit, "--wrap", "true")
    limits = slurm("squeue", "--noheader", "--states", "PENDING", "--format", "%l")
    assert limits == [limits[0]] * 2
