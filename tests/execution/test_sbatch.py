"""What a Slurm job asks for. test_slurm.py asks a real Slurm."""

import pytest

from harness.base.errors import InputError
from harness.execution.sbatch import DEFAULTS, named_options, submission


def named(**given):
    return named_options(**{"partition": "", "time_limit": "", "cpus": None, "memory": "", "on_gpu": True} | given)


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
    assert submission({}, [typed], {}).options == {name: v for name, v in DEFAULTS.items() if name != gone} | added


@pytest.mark.parametrize("typed", ["A=vision", "account=x\nrm -r data", "account vision"])
def test_what_is_not_one_long_option_is_refused(typed):
    with pytest.raises(InputError, match="NAME=VALUE"):
        submission({}, [typed], {})


def test_an_option_that_hides_the_job_is_refused():
    with pytest.raises(InputError, match="--sbatch array"):
        submission({}, ["array=1-3"], {})


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [
        ("120", "120"),
        ("24:00:00", "1440"),
        ("24:00", "24"),
        ("1:01", "2"),
        ("2-0", "2880"),
        ("1-12", "2160"),
        ("1-02:30", "1590"),
        ("1-00:00:01", "1441"),
        ("infinite", "UNLIMITED"),
    ],
)
def test_a_time_limit_is_read_as_slurm_reads_it(typed, minutes):
    assert named(time_limit=typed) == {"time": minutes}


@pytest.mark.parametrize(("typed", "size"), [("32", "32G"), ("32G", "32G"), ("32gb", "32G"), ("1500M", "1500M")])
def test_memory_is_in_gb_unless_it_has_a_unit(typed, size):
    assert named(memory=typed) == {"mem": size}


@pytest.mark.parametrize("typed", ["0", "1", "01:00", "4h", "1.5", "-5", "1:2:3:4", "1:00-2", "99999-0"])
def test_a_wrong_time_limit_is_refused(typed):
    with pytest.raises(InputError, match="--time-limit"):
        named(time_limit=typed)


@pytest.mark.parametrize("typed", ["0", "0G", "1.5G", "-4", "32B", "32GiB", "G"])
def test_a_wrong_size_is_refused(typed):
    with pytest.raises(InputError, match="--memory"):
        named(memory=typed)


@pytest.mark.parametrize(
    ("given", "typed", "variable"),
    [
        ({"partition": "gpu"}, [], "SBATCH_PARTITION"),
        ({"time_limit": "60"}, [], "SBATCH_TIMELIMIT"),
        ({"memory": "8"}, [], "SBATCH_MEM_PER_NODE"),
        ({"memory": "8"}, [], "SBATCH_MEM_PER_CPU"),
        ({"cpus": 8}, [], "SBATCH_CPUS_PER_GPU"),
        ({"on_gpu": False}, [], "SBATCH_GPUS_PER_NODE"),
        ({}, ["gpus=1"], "SBATCH_GRES"),
        ({}, ["account="], "SBATCH_ACCOUNT"),
        ({}, ["requeue"], "SBATCH_NO_REQUEUE"),
        ({}, [], "SBATCH_JOB_NAME"),
        ({}, [], "SBATCH_ARRAY_INX"),
        ({}, [], "SBATCH_WAIT"),
    ],
)
def test_what_is_typed_or_reserved_beats_the_environment(given, typed, variable):
    options, overruled = submission(named(**given), typed, {variable: "1", "SBATCH_QOS": "long"})
    assert options == submission(named(**given), typed, {}).options
    assert overruled == [variable]


@pytest.mark.parametrize(("variable", "gone"), [("SBATCH_TIMELIMIT", "time"), ("SBATCH_GPUS", "gres")])
def test_the_environment_beats_our_defaults(variable, gone):
    options, overruled = submission(named(), [], {variable: "5"})
    assert DEFAULTS.keys() - options.keys() == {gone}
    assert not overruled


@pytest.mark.parametrize("variable", ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_the_environments_cluster_is_watched_unless_another_is_typed(variable):
    assert submission({}, [], {variable: "far"}).options["clusters"] == "far"
    assert submission({}, ["cluster=near"], {variable: "far"}).options["clusters"] == "near"
