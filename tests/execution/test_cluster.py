"""What is asked of Slurm. test_slurm.py asks a real one."""

import os

import pytest

from harness.base.errors import InputError
from harness.execution.cluster import Cluster, sbatch_options
from harness.workspace.records import SlurmJob

DEFAULTS = {"mem": "32G", "gres": "gpu:1", "cpus-per-task": "4"}


@pytest.mark.parametrize(
    ("typed", "gone", "added"),
    [
        ("mem-per-cpu=4G", "mem", {"mem-per-cpu": "4G"}),
        ("--gpus-per-node=1", "gres", {"gpus-per-node": "1"}),
        ("cpus_per_task=8", "", {"cpus-per-task": "8"}),
        ("exclusive", "", {"exclusive": True}),
        ("mem=", "mem", {}),
    ],
)
def test_any_default_can_be_replaced_or_removed(typed, gone, added):
    assert sbatch_options(DEFAULTS, [typed]) == {name: v for name, v in DEFAULTS.items() if name != gone} | added


@pytest.mark.parametrize("typed", ["A=vision", "account=x\nrm -r data", "account vision"])
def test_what_is_not_one_long_option_is_refused(typed):
    with pytest.raises(InputError, match="NAME=VALUE"):
        sbatch_options(DEFAULTS, [typed])


def test_the_sbatch_script_asks_for_our_options_and_no_others(tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text("#!/bin/sh\necho Submitted batch job 7\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert Cluster(tmp_path / "logs", {"nodes": "1", "exclusive": True}, "cpu").submit("a", print) == SlurmJob("7")
    lines = (tmp_path / "logs/7_submission.sh").read_text().splitlines()
    asked = {line.removeprefix("#SBATCH --").partition("=")[0] for line in lines if line.startswith("#SBATCH")}
    assert asked == {"nodes", "exclusive", "job-name", "signal", "output", "error", "open-mode"}
