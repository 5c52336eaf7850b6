"""What is asked of Slurm. test_slurm.py asks a real one."""

import pytest

from harness.base.errors import InputError
from harness.execution.cluster import sbatch_options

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
