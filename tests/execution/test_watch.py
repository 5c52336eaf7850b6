"""A night on a made-up cluster, whose clock moves only when the command sleeps."""

import math
from types import SimpleNamespace

import pytest

from harness.base.errors import InputError
from harness.execution import slurm
from harness.execution.cluster import ListedJob, SlurmError
from harness.execution.tasks import WorkerContext
from harness.execution.waits import MOMENT, NIGHT, WHILE
from harness.workspace.records import RunState

TIMED_OUT = "Batch job submission failed: Socket timed out on send/recv operation"
AT_THE_LIMIT = "QOSMaxSubmitJobPerUserLimit"
DOWN = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
NOTEBOOK = ListedJob("", "900", "RUNNING", "gpu", "notebook", "None", "another script")


class FakeRun:
    def __init__(self):
        self.noted = {}

    def note(self, **changes):
        self.noted |= changes

    def status(self):
        return RunState(**self.noted)

    def is_locked(self):
        return False

    def write(self, name, record):
        self.job = record.job

    def log(self, message):
        pass


class FakeSlurm:
    """`fate(id)` is a job's state and reason now. `sbatch()` and `squeue()` give their present error, if any."""

    device = "cpu"

    def __init__(self):
        self.now = 0
        self.runs = {}
        self.names = {}
        self.cancelled = []
        self.without_work = set()
        self.others = []
        self.fate = lambda job_id: ("COMPLETED", "None")
        self.sbatch = self.squeue = lambda: ""

    def sleep(self, seconds):
        self.now += seconds if self.now < 2 * WHILE else WHILE
        assert self.now < 10 * NIGHT, "It waits for ever."

    def accept(self, name):
        job_id = str(len(self.names) + 1)
        self.names[job_id] = name
        return job_id

    def submit(self, name, work):
        if words := self.sbatch():
            raise SlurmError(words)
        return self.accept(name)

    def jobs(self):
        if words := self.squeue():
            raise SlurmError(words)
        jobs = list(self.others)
        for job_id, name in self.names.items():
            state, reason = ("CANCELLED", "None") if job_id in self.cancelled else self.fate(job_id)
            if state == "COMPLETED":
                self.runs[name].note(state="finished")
            if state:
                jobs.append(ListedJob("", job_id, state, self.partition, name, reason, "our script"))
        return jobs

    def is_ours(self, job):
        return job.script == "our script"

    def has_its_work(self, job):
        return job.id not in self.without_work

    def cancel(self, jobs):
        self.cancelled += [job.id for job in jobs]

    def train(self, names="a", deadline=math.inf, partition="gpu"):
        """Returns each run's outcome."""
        self.partition = partition
        planned = [
            SimpleNamespace(spec=SimpleNamespace(id=name), label=name, run=self.runs.setdefault(name, FakeRun()))
            for name in names
        ]
        outcomes = {}
        progress = SimpleNamespace(show=list, ended=lambda run, outcome: outcomes.update({run.label: outcome}))
        slurm.train(WorkerContext(None, None), planned, self, progress, lambda: None, deadline)
        return outcomes


@pytest.fixture
def cluster(monkeypatch):
    fake = FakeSlurm()
    clock = SimpleNamespace(time=lambda: fake.now, monotonic=lambda: fake.now, sleep=fake.sleep)
    monkeypatch.setattr("harness.execution.watch.time", clock)
    monkeypatch.setattr("harness.execution.slurm.time", clock)
    return fake


def pending_until(cluster, seconds, reason):
    return lambda job_id: ("PENDING", reason) if cluster.now < seconds else ("COMPLETED", "None")


@pytest.mark.parametrize(
    ("reason", "patience", "cancelled"),
    [
        ("PartitionTimeLimit", MOMENT, ["1"]),
        ("PartitionConfig", MOMENT, ["1"]),
        ("QOSMaxWallDurationPerJobLimit", MOMENT, ["1"]),
        ("AssocMaxMemPerNode", MOMENT, ["1"]),
        ("QOSMinGRES", MOMENT, ["1"]),
        ("DependencyNeverSatisfied", MOMENT, ["1"]),
        ("JobHeldUser", MOMENT, []),
        ("JobHeldAdmin", MOMENT, []),
        ("launch failed requeued held", MOMENT, []),
        ("InvalidAccount", WHILE, []),
        ("AssocGrpBillingMinutes", WHILE, []),
        ("QOSMaxGRESPerUser", WHILE, []),
        ("AssocGrpCPURunMinutesLimit", NIGHT, []),
        ("PartitionDown", NIGHT, []),
        ("ReqNodeNotAvail, Reserved for maintenance", NIGHT, []),
        ("AReasonOfALaterSlurm", NIGHT, []),
    ],
)
def test_a_job_that_does_not_move_stops_the_command_with_slurms_reason(cluster, reason, patience, cancelled):
    cluster.fate = lambda job_id: ("PENDING", reason)
    with pytest.raises(InputError, match=reason):
        cluster.train()
    assert patience <= cluster.now < 1.5 * patience
    assert cluster.cancelled == cancelled


@pytest.mark.parametrize("reason", ["Priority", "Resources", "BeginTime", "Dependency"])
def test_a_job_in_line_is_waited_for_and_the_reason_is_said_once(cluster, capsys, reason):
    cluster.fate = pending_until(cluster, 3 * NIGHT, reason)
    assert cluster.train()["a"].state == "finished"
    assert capsys.readouterr().err.count(reason) == 1


def test_a_limit_that_the_users_other_job_fills_is_waited_for(cluster):
    cluster.others = [NOTEBOOK]
    cluster.fate = pending_until(cluster, NIGHT / 2, "QOSMaxGRESPerUser")
    assert cluster.train()["a"].state == "finished"


def test_a_job_that_fits_another_of_its_partitions_is_waited_for(cluster):
    cluster.fate = pending_until(cluster, NIGHT / 2, "PartitionTimeLimit")
    assert cluster.train(partition="short,long")["a"].state == "finished"


def test_a_held_job_stops_the_command_only_after_the_others_have_ended(cluster):
    others = pending_until(cluster, WHILE, "Resources")
    cluster.fate = lambda job_id: ("PENDING", "JobHeldUser") if job_id == "1" else others(job_id)
    with pytest.raises(InputError, match=r"scontrol release.* stay in the queue: 1\."):
        cluster.train("ab")
    assert cluster.runs["b"].status().state == "finished"


@pytest.mark.parametrize(
    ("command", "words", "patience"),
    [
        ("sbatch", AT_THE_LIMIT, MOMENT),
        ("sbatch", "AssocGrpSubmitJobsLimit", WHILE),
        ("sbatch", TIMED_OUT, WHILE),
        ("sbatch", "invalid partition specified: nowhere", 0),
        ("squeue", DOWN, WHILE),
        ("squeue", "No cluster 'nowhere' known by database", 0),
    ],
)
def test_a_command_that_keeps_failing_stops_ours_with_its_words(cluster, command, words, patience):
    setattr(cluster, command, lambda: words)
    with pytest.raises(InputError) as stop:
        cluster.train()
    assert words in str(stop.value)
    assert cluster.now == patience


def test_a_submit_limit_that_other_jobs_fill_is_waited_out(cluster, capsys):
    cluster.others = [NOTEBOOK]
    cluster.sbatch = lambda: AT_THE_LIMIT if cluster.now < NIGHT / 2 else ""
    assert cluster.train()["a"].state == "finished"
    assert capsys.readouterr().err.count(AT_THE_LIMIT) == 1


@pytest.mark.parametrize(("command", "words"), [("sbatch", TIMED_OUT), ("squeue", DOWN)])
def test_a_passing_fault_is_said_and_tried_again(cluster, capsys, command, words):
    setattr(cluster, command, lambda: words if cluster.now < 60 else "")
    assert cluster.train()["a"].state == "finished"
    assert len(cluster.names) == 1
    assert words in capsys.readouterr().err


def test_a_job_that_slurm_took_although_sbatch_timed_out_is_replaced(cluster):
    def sbatch():
        if cluster.names:
            return ""
        cluster.without_work.add(cluster.accept("a"))
        return TIMED_OUT

    cluster.sbatch = sbatch
    cluster.fate = pending_until(cluster, 60, "Priority")
    assert cluster.train()["a"].state == "finished"
    assert cluster.cancelled == ["1"]
    assert cluster.runs["a"].job == "2"


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT", ""])
def test_a_job_that_slurm_ended_or_forgot_is_submitted_again(cluster, state):
    cluster.fate = lambda job_id: (state if job_id == "1" else "COMPLETED", "None")
    assert cluster.train()["a"].state == "finished"
    assert cluster.runs["a"].job == "2"


def test_a_worker_that_a_preemption_killed_does_not_fail_its_run(cluster):
    cluster.runs["a"] = FakeRun()
    cluster.runs["a"].note(state="failed", reason="The worker process was killed by SIGKILL.")
    cluster.fate = lambda job_id: ("PREEMPTED" if job_id == "1" else "COMPLETED", "None")
    assert cluster.train()["a"].state == "finished"


@pytest.mark.parametrize(("state", "jobs"), [("CANCELLED", 1), ("FAILED", 1), ("OUT_OF_MEMORY", 1), ("NODE_FAIL", 5)])
def test_a_run_fails_with_slurms_state_when_another_job_would_not_help(cluster, state, jobs):
    cluster.fate = lambda job_id: (state, "None")
    outcome = cluster.train()["a"]
    assert outcome.state == "failed"
    assert state in outcome.reason
    assert len(cluster.names) == jobs


def test_a_run_that_gains_an_epoch_each_time_outlasts_any_number_of_preemptions(cluster):
    def fate(job_id):
        cluster.runs["a"].note(epoch=len(cluster.names))
        return "PREEMPTED" if int(job_id) < 20 else "COMPLETED", "None"

    cluster.fate = fate
    assert cluster.train()["a"].state == "finished"


def test_the_deadline_cancels_the_jobs_in_spite_of_a_passing_fault(cluster):
    cluster.fate = lambda job_id: ("RUNNING", "None")
    cluster.squeue = lambda: DOWN if cluster.now == 60 else ""
    assert cluster.train("ab", deadline=60) == {}
    assert cluster.cancelled == ["1", "2"]
