"""MLflow is a mirror, and its failures lose nothing."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from urllib.request import urlopen

import pytest
import sqlalchemy
from msgspec.structs import replace
lazy from alembic.command import upgrade
lazy from mlflow import MlflowClient
lazy from mlflow.store.db.utils import _get_alembic_config
lazy from mlflow.store.tracking.dbmodels.initial_models import Base

from harness.bench.stand_ins import fill
from harness.tracking.mirror import Mirror, valid_name
from harness.tracking.store import sqlite_uri, without_credentials
from harness.workspace.store import Workspace
from tests.filled import filled
from tests.helpers import finish, free_port, mlflow_runs, start, states, wait_until


def points(client, run, key="loss/total"):
    return sorted(metric.step for metric in client.get_metric_history(run.info.run_id, key))


def test_a_run_is_mirrored_whole_once_and_follows_a_move(workspace, tmp_path):
    filled(workspace, "ssrl/table3", seeds=1, profile="demo")
    for _ in range(2):
        Mirror(workspace).sync()
    moved = Workspace(workspace.root.rename(tmp_path / "moved"))
    Mirror(moved).sync()
    client, runs = mlflow_runs(Mirror(moved).store.uri)
    base = next(run for run in runs if run.data.params["method.branches"] == "specific")
    assert len(runs) == 5
    assert points(client, base) == list(range(1, 61))
    assert base.data.metrics["last_epoch/all/rank1"] == 58.7
    assert {"best_on_test/all/map", "learning_rate", "images_per_second", "loss/identity"} <= base.data.metrics.keys()
    assert "not a reproduction" in base.info.run_name
    assert "result.json" in [artifact.path for artifact in client.list_artifacts(base.info.run_id)]
    assert not workspace.root.exists()


def test_a_protocol_that_is_scored_later_in_the_same_night_is_mirrored(workspace):
    filled(workspace, "ssrl/table4", seeds=1)
    mirror = Mirror(workspace)
    mirror.sync()
    run = workspace.runs()[0]
    result = run.result()
    run.write("result", replace(result, scores=result.scores | {"all-reranked": result.scores["all"]}))
    mirror.sync()
    key = "last_epoch/all-reranked/map"
    _, copies = mlflow_runs(mirror.store.uri)
    assert [copy.data.metrics[key] for copy in copies if key in copy.data.metrics] == [result.scores["all"].map]


def test_a_locked_store_warns_and_catches_up_later(workspace, capsys, monkeypatch):
    text = sqlalchemy.sql.text  # MLflow would wait 20 s for each run
    monkeypatch.setattr(
        sqlalchemy.sql, "text", lambda sql: text(re.sub(r"busy_timeout = \d+", "busy_timeout = 100", sql))
    )
    workspace.create()
    Mirror(workspace).sync()
    filled(workspace, "ssrl/table4", seeds=1)
    mirror = Mirror(workspace)
    with closing(sqlite3.connect(mirror.store.database)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert not mirror.try_sync()
    assert "Nothing is lost" in capsys.readouterr().err
    assert mirror.try_sync()
    assert len(mlflow_runs(mirror.store.uri)[1]) == 3


def test_a_deleted_experiment_is_restored_and_the_duration_is_the_trainings(workspace, cli):
    filled(workspace, "ssrl/table4", seeds=1)
    run = workspace.runs()[0]
    run.write("history", [replace(epoch, seconds=2) for epoch in run.history()])
    assert cli("sync").code == 0
    uri = Mirror(workspace).store.uri
    client, runs = mlflow_runs(uri)
    assert max(run.info.end_time - run.info.start_time for run in runs) == 120_000
    client.delete_experiment(runs[0].info.experiment_id)
    assert "is up to date" in cli("sync").out
    assert len(mlflow_runs(uri)[1]) == 3


def test_a_run_that_is_trained_again_is_replaced_and_a_deleted_one_goes(workspace):
    jobs = filled(workspace, "ssrl/table4", seeds=1)
    Mirror(workspace).sync()
    for run in workspace.runs():
        shutil.rmtree(run.folder)
    fill(workspace, jobs, lambda *_: 12.5)
    shutil.rmtree(workspace.runs()[0].folder)
    Mirror(workspace).sync()
    client, runs = mlflow_runs(Mirror(workspace).store.uri)
    assert [run.data.metrics["last_epoch/all/rank1"] for run in runs] == [12.5] * 2
    assert all(m.value <= 12.5 for run in runs for m in client.get_metric_history(run.info.run_id, "test/all/rank1"))


def test_one_artifact_that_cannot_be_written_blocks_no_other_run_and_is_not_up_to_date(workspace, cli, monkeypatch):
    def fails_once(client, *arguments):
        monkeypatch.setattr(MlflowClient, "log_artifacts", original)
        raise OSError("Disk quota exceeded")

    filled(workspace, "ssrl/table4", seeds=1)
    original = MlflowClient.log_artifacts
    monkeypatch.setattr(MlflowClient, "log_artifacts", fails_once)
    done = cli("sync")
    assert done.code == 1
    assert "1 run of 3 could not" in done.err
    assert "quota" in done.err
    assert done.out == ""
    assert sum("harness.mirrored" in run.data.tags for run in mlflow_runs(Mirror(workspace).store.uri)[1]) == 2
    assert cli("sync").code == 0


def test_an_older_mlflows_database_is_upgraded(workspace):
    filled(workspace, "ssrl/table4", seeds=1)
    uri = Mirror(workspace).store.uri
    engine = sqlalchemy.create_engine(uri)
    Base.metadata.create_all(engine)
    engine.dispose()
    upgrade(_get_alembic_config(uri), "97727af70f4d")  # MLflow 2.0's schema
    Mirror(workspace).sync()
    assert len(mlflow_runs(uri)[1]) == 3


def test_the_experiment_can_be_named_and_a_plain_folder_is_explained(workspace, cli, monkeypatch, tmp_path):
    filled(workspace, "ssrl/table4", seeds=1)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/vireid")
    assert cli("sync").code == 0
    client = MlflowClient(Mirror(workspace).store.uri)
    of_table = "tags.`harness.artifacts` LIKE '%ssrl/table4%'"
    assert len(client.search_runs([client.get_experiment_by_name("/Users/me/vireid").experiment_id], of_table)) == 3
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    done = cli("sync")
    assert done.code == 1
    assert "names a plain folder" in done.err
    assert "sync" not in done.err


def test_a_long_first_sync_shows_progress(workspace, cli, monkeypatch):
    filled(workspace, "ssrl/table4", seeds=1)
    monkeypatch.setattr("harness.base.console.FIRST_LINE_SECONDS", 0)
    assert "Mirroring to MLflow" in cli("sync").err


def test_names_are_valid_and_passwords_are_never_stored():
    assert valid_name("loss/Rank@1+x") == "loss/Rank_1_x"
    assert without_credentials("at https://me:p@ss@host/x") == "at https://host/x"


def answers(port):
    with suppress(OSError):
        return urlopen(f"http://127.0.0.1:{port}/health", timeout=2).status == 200


@contextmanager
def mlflow_server(folder, port, *options, **variables):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", sqlite_uri(folder / "server.db"), *options]
    quiet = os.environ | variables | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=quiet, start_new_session=True, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: answers(port))
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_a_sweep_outlives_a_real_server_that_dies_half_way(manifest, workspace, tmp_path):
    port = free_port()
    remote = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    sweep = ("run", "ssrl/table3", "--dataset", manifest, "--profile", "demo", "--set", "epochs=20")
    with mlflow_server(tmp_path, port):
        process = start(workspace, *sweep, environment=remote)
        wait_until(lambda: any(run.mirror_link() for run in workspace.runs()))
    assert process.poll() is None
    assert "MLflow is behind" in finish(process)
    assert states(workspace) == ["finished"] * 5
    with mlflow_server(tmp_path, port):
        finish(start(workspace, "sync", environment=remote))
        client, runs = mlflow_runs(remote["MLFLOW_TRACKING_URI"])
        assert [(run.info.status, points(client, run)) for run in runs] == [("FINISHED", list(range(1, 21)))] * 5


@pytest.mark.slow
def test_a_real_server_that_asks_for_a_password(workspace, tmp_path, monkeypatch):
    filled(workspace, "ssrl/table4", seeds=1)
    port = free_port()
    password = "a-long-password"
    login = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
    remote = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    secrets = {"MLFLOW_AUTH_ADMIN_PASSWORD": password, "MLFLOW_FLASK_SERVER_SECRET_KEY": "key"}
    with mlflow_server(tmp_path, port, "--app-name", "basic-auth", **secrets):
        assert "Set MLFLOW_TRACKING_USERNAME" in finish(start(workspace, "sync", environment=remote), 1)
        assert "up to date" in finish(start(workspace, "sync", environment=remote | login))
        for name, value in login.items():
            monkeypatch.setenv(name, value)
        client, runs = mlflow_runs(remote["MLFLOW_TRACKING_URI"])
        assert [len(points(client, run)) for run in runs] == [60] * 3
    assert not any(password.encode() in file.read_bytes() for file in workspace.root.rglob("*.*") if file.is_file())
