"""How Slurm's commands are called, with scripts in their place. test_slurm.py asks a real Slurm."""

import os

import pytest

from harness.execution.cluster import Cluster, ListedJob, SlurmError
from harness.execution.sbatch import Submission


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Each command leaves its arguments and environment in a file beside itself."""

    def write(name, script):
        (tmp_path / name).write_text(f'#!/bin/sh\n{{ printf "%s\\n" "$@"; env; }} > "$0.saw"\n{script}\n')
        (tmp_path / name).chmod(0o755)

    for name in ("sbatch", "srun", "squeue", "scancel"):
        write(name, "echo Submitted batch job 7")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return write


def cluster_in(folder, options=None, overruled=()):
    return Cluster(folder / "logs", Submission(options or {}, list(overruled)), "cpu")


def test_the_sbatch_script_asks_for_our_options_and_no_others(tmp_path, install):
    assert cluster_in(tmp_path, {"nodes": "1", "exclusive": True}).submit("a", print) == "7"
    lines = (tmp_path / "logs/7_submission.sh").read_text().splitlines()
    asked = {line.removeprefix("#SBATCH --").partition("=")[0] for line in lines if line.startswith("#SBATCH")}
    assert asked == {"nodes", "exclusive", "job-name", "signal", "output", "error", "open-mode"}


@pytest.mark.parametrize("variable", ["SBATCH_PARTITION", "SQUEUE_STATES", "SCANCEL_STATE", "SLURM_MEM_PER_CPU"])
def test_no_command_sees_a_variable_that_would_mislead_it(tmp_path, install, monkeypatch, variable):
    monkeypatch.setenv(variable, "x")
    monkeypatch.setenv("SBATCH_ACCOUNT", "vision")
    cluster = cluster_in(tmp_path, {"partition": "gpu"}, ["SBATCH_PARTITION"])
    cluster.submit("a", print)
    cluster.jobs()
    cluster.cancel([ListedJob("", "7", "RUNNING", "gpu", "a", "None", "")])
    for command in ("sbatch", "squeue", "scancel"):
        assert f"{variable}=x" not in (tmp_path / f"{command}.saw").read_text().splitlines()
    assert {"--partition=gpu", "SBATCH_ACCOUNT=vision"} <= set((tmp_path / "sbatch.saw").read_text().splitlines())


def test_a_reason_and_a_path_may_hold_spaces(tmp_path, install):
    install("squeue", r"printf 'CLUSTER: far\n7\tPENDING\tgpu\ta\tlaunch failed requeued held\t/my logs/a.sh\n'")
    job = ListedJob("far", "7", "PENDING", "gpu", "a", "launch failed requeued held", "/my logs/a.sh")
    assert cluster_in(tmp_path, {"clusters": "far"}).jobs() == [job]


def test_a_failure_has_slurms_words_and_a_hang_ends(tmp_path, install, monkeypatch):
    install("sbatch", "echo 'sbatch: error: Socket timed out' >&2; exit 1")
    with pytest.raises(SlurmError, match=r"^Socket timed out$"):
        cluster_in(tmp_path).submit("a", print)
    install("squeue", "exec sleep 600")
    monkeypatch.setattr("harness.execution.cluster.ANSWER_SECONDS", 0.05)
    with pytest.raises(SlurmError, match="no answer"):
        cluster_in(tmp_path).jobs()


def test_the_settings_file_gives_plain_numbers_as_minutes_and_gb(tmp_path, install, cli, monkeypatch):
    def stop(command, _):
        print(command.cluster.options["time"], command.cluster.options["mem"])
        raise SystemExit

    monkeypatch.setattr("harness.workflow.run.run", stop)
    (tmp_path / "harness.toml").write_text("slurm = true\ntime_limit = 90\nmemory = 48\n")
    assert cli("run", "ssrl/table3").out == "90 48G\n"
    assert cli("run", "ssrl/table3", "--time-limit", "24:00:00", "--memory", "32G").out == "1440 32G\n"
