"""Whole commands, broken in every way that a night can break them."""

import errno
import json
import os
import random
import re
import signal
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from harness.base.files import discard_partial, replacing
from harness.data.sources import Sources
from harness.execution.prepare import Preparation
from harness.execution.progress import Progress
from harness.execution.queue import Lane, Queue
from harness.execution.tasks import WorkerContext
from harness.planning.catalog import Catalog
from harness.planning.plan import make_plan
from harness.planning.resolve import Choices, Resolver
from harness.planning.revisions import code_digest
from harness.tracking.mirror import Mirror
from harness.workspace.store import Workspace
from tests.filled import filled
from tests.helpers import PROJECT, SHORT, finish, mlflow_runs, scores, start, states, wait_until, write_manifest

FRAGILE = PROJECT / "tests/fragile_plugin.py"
ENDLESS = ("--profile", "demo", "--device", "cpu", "--set", "epochs=100000", "--set", "steps_per_epoch=2")


def epochs_done(workspace):
    return sum(run.status().epoch for run in workspace.runs())


@pytest.mark.parametrize(("kills", "epochs"), [(3, 30), pytest.param(20, 150, marks=pytest.mark.slow)])
def test_a_sweep_killed_again_and_again_ends_as_an_unbroken_one(kills, epochs, manifest, workspace, tmp_path):
    sweep = ("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, "--profile", "demo", "--device", "cpu")
    sweep += ("--set", "hct_weight=1,2", "--set", f"epochs={epochs}", "--set", "steps_per_epoch=2")
    sweep += ("--set", f"decay_epochs={epochs - 5}")
    unbroken = Workspace(tmp_path / "unbroken")
    finish(start(unbroken, *sweep))

    chance = random.Random(0)
    for kill in range(kills):
        before = epochs_done(workspace)
        process = start(workspace, *sweep)
        if kill % 3:  # while it trains and saves
            wait_until(lambda: epochs_done(workspace) > before or process.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 0.25))
        else:  # while it starts
            time.sleep(chance.uniform(0, 2.5))
        assert process.poll() is None, process.communicate()[0]
        if kill % 2:
            os.killpg(process.pid, signal.SIGKILL)
        else:  # workers must not outlive the command
            os.kill(process.pid, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
        wait_until(lambda: "running" not in states(workspace))
        assert set(states(workspace)) <= {"pending", "interrupted", "finished"}
        if kill % 5 == 2:
            Mirror(workspace).sync()
    assert "interrupted" in states(workspace)
    finish(start(workspace, *sweep))

    assert scores(workspace) == scores(unbroken)
    client, mirrored = mlflow_runs(Mirror(workspace).store.uri)
    assert [run.info.status for run in mirrored] == ["FINISHED"] * 2
    for run in mirrored:
        logged = client.get_metric_history(run.info.run_id, "loss/total")
        assert sorted(metric.step for metric in logged) == list(range(1, epochs + 1))


def test_a_run_that_raises_or_is_killed_ends_only_itself(manifest, workspace, cli, monkeypatch):
    sweep = ("run", "fragile/table1", "--plugin", FRAGILE, "--dataset", manifest, *SHORT)
    monkeypatch.setenv("FRAGILE", "1")
    done = cli(*sweep)
    assert done.code == 1
    assert states(workspace) == ["finished", "failed", "failed", "finished"]
    reasons = [run["reason"] for run in json.loads(cli("status", "--json").out)["runs"]]
    assert re.fullmatch(r".*fragile_plugin.py, line \d+: ValueError: on purpose", reasons[1])
    assert "killed by SIGKILL" in reasons[2]
    assert (workspace.reports / "index.html").exists()

    monkeypatch.delenv("FRAGILE")
    logs = [run.log_file.read_text() for run in workspace.runs()]
    assert cli(*sweep).code == 0
    assert states(workspace) == ["finished"] * 4
    untouched = [run.log_file.read_text() == log for run, log in zip(workspace.runs(), logs, strict=True)]
    assert untouched == [True, False, False, True]


@pytest.mark.parametrize(
    ("crash", "reason"),
    [("raises", "CaptureBroke: half-way"), ("SIGSEGV", "The worker process was killed by SIGSEGV.")],
)
def test_a_crash_on_a_rung_restarts_the_run_in_a_new_process(crash, reason, manifest, workspace, monkeypatch):
    monkeypatch.setenv("FRAGILE_CAPTURE", crash)
    sources = Sources(workspace.cache, manifest=manifest)
    choices = Choices(profile="demo", dataset="manifest", row="first", overrides=["epochs=1", "steps_per_epoch=1"])
    jobs = Resolver(choices, sources).jobs(Catalog([FRAGILE]).select(["fragile"]))
    (planned,) = make_plan(jobs, workspace, sources, "cpu").runs
    planned.run.create(planned.spec, "", "", code_digest(planned.spec.method))
    lane = Lane("cpu")
    queue = Queue(WorkerContext(workspace, sources, [FRAGILE]), [lane], Progress(1), lambda: None)
    try:
        queue.work([planned], [], float("inf"))
    finally:
        lane.retire()
    assert planned.run.status().state == "finished"
    assert re.fullmatch(f"The step is eager. Not used: captured: .*{reason}", planned.run.status().fallback)


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGHUP, marks=pytest.mark.slow)])
def test_a_duplicate_is_refused_and_an_interruption_is_recorded(manifest, workspace, cli, number):
    words = ("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, *ENDLESS)
    process = start(workspace, *words)
    try:
        wait_until(lambda: epochs_done(workspace))
        (shown,) = json.loads(cli("status", "--json").out)["runs"]
        assert shown["state"] == "running"
        assert shown["artifacts"] == ["ssrl/table3"]
        duplicate = cli(*words)
        assert duplicate.code == 2
        assert "already running" in duplicate.err
        assert cli("clean", "--yes").code == 2
    finally:
        os.killpg(process.pid, number)
    assert "Traceback" not in finish(process, 130)
    assert states(workspace) == ["interrupted"]
    assert mlflow_runs(Mirror(workspace).store.uri)[1][0].info.status == "KILLED"


@pytest.mark.slow
def test_two_commands_on_an_empty_store_share_a_run_and_keep_their_own(manifest, workspace):
    words = ("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, *SHORT, "--set")
    processes = [start(workspace, *words, weights) for weights in ("hct_weight=1,2", "hct_weight=1,3")]
    for process in processes:
        finish(process)
    assert states(workspace) == ["finished"] * 3
    assert [run.log_file.read_text().count("Epoch 1:") for run in workspace.runs()] == [1] * 3
    assert len(mlflow_runs(Mirror(workspace).store.uri)[1]) == 3


@pytest.mark.slow
def test_until_stops_cleanly(manifest, workspace, cli):
    soon = f"{datetime.now() + timedelta(seconds=12):%H:%M:%S}"
    done = cli("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, *ENDLESS, "--until", soon)
    assert done.code == 0
    assert "Stopped on time" in done.err
    assert states(workspace) in (["interrupted"], ["pending"], [])


def test_until_also_stops_the_making_of_masks_and_caches(manifest, workspace, cli, monkeypatch):
    monkeypatch.setattr("harness.execution.execute.Preparation", EndlessPreparation)
    soon = f"{datetime.now() + timedelta(seconds=3):%H:%M:%S}"
    done = cli("run", "ssrl/table3", "--row", "Base", "--dataset", manifest, *SHORT, "--until", soon)
    assert done.code == 0
    assert "Stopped on time" in done.err
    assert workspace.runs() == []


class EndlessPreparation(Preparation):
    def build(self, context, device):
        time.sleep(300)
        raise AssertionError


def test_another_table_that_shares_the_run_waits_for_it(manifest, workspace):
    rows = (("ssrl/table3", "--row", "Base"), ("ssrl/table4", "--row", "Specific Branch"))
    processes = [start(workspace, "run", *row, "--dataset", manifest, *SHORT) for row in rows]
    for process in processes:
        finish(process)
    assert [run.log_file.read_text().count("Epoch 1:") for run in workspace.runs()] == [1]


def test_a_run_that_starts_leaves_alone_a_record_that_another_command_is_writing(tmp_path):
    (tmp_path / ".partial-0-checkpoint-1.pt").touch()
    with replacing(tmp_path / "spec.json") as temporary:
        temporary.write_text("{}")
        discard_partial(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["spec.json"]


def test_a_file_system_without_locks_is_refused_at_the_start(manifest, workspace, cli, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    workspace.create()
    monkeypatch.setattr("fcntl.flock", unsupported)
    done = cli("run", "ssrl/table3", "--dataset", manifest, *SHORT)
    assert done.code == 2
    assert "cannot lock files" in done.err
    assert workspace.runs() == []


def test_a_reader_that_blocks_a_rename_as_on_windows_never_fails_a_run(workspace, monkeypatch):
    filled(workspace, "ssrl/table3", row="Base", seeds=1)
    run = workspace.runs()[0]
    rename = Path.replace
    refusals = 2

    def replace(source, target):
        nonlocal refusals
        if refusals:
            refusals -= 1
            raise PermissionError
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr("time.sleep", lambda _: None)
    run.note(state="failed", reason="first")
    refusals = 99
    run.note(reason="second")
    assert run.noted().reason == "first"


@pytest.mark.slow
def test_a_run_works_under_an_awkward_path_in_an_ascii_locale(tmp_path):
    manifest = write_manifest(tmp_path / "my dätä")
    workspace = Workspace(tmp_path / "wörk 100% space")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = ("run", "ssrl/fig8", "--row", "lambda2=0.5", "--dataset", manifest, *SHORT)
    finish(start(workspace, *words, environment=ascii_only))
    assert states(workspace) == ["finished"]
    assert "λ2" in (workspace.reports / "index.html").read_text(encoding="utf-8")
    Mirror(workspace).sync()  # SQLAlchemy cannot spell this path in ASCII, so MLflow had to wait
    assert len(mlflow_runs(Mirror(workspace).store.uri)[1]) == 1
    for path in workspace.root.rglob("*"):  # Windows refuses such names
        assert not set(path.name) & set('<>:"\\|?*'), path
        assert not path.name.endswith((".", " ")), path
