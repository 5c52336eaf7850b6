"""MLflow is a mirror, and its failures lose nothing."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from urllib.request import urlopen

import pytest

from harness.execution.mirror import Mirror, sqlite_uri, valid_name, without_credentials
from harness.workspace.store import Workspace
from tests.filled import filled
from tests.helpers import finish, mlflow_runs, start, states, wait_until


def points(client, run, key="loss/total"):
    return sorted(metric.step for metric in client.get_metric_history(run.info.run_id, key))


def test_a_run_is_mirrored_whole_once_and_follows_a_move(workspace, tmp_path):
    filled(workspace, "ssrl/table3", row="Base", seeds=1, profile="demo")
    for _ in range(2):
        Mirror(workspace).sync()
    moved = Workspace(workspace.root.rename(tmp_path / "moved"))
    Mirror(moved).sync()
    client, runs = mlflow_runs(Mirror(moved).uri)
    base = next(run for run in runs if run.data.params["method.branches"] == "specific")
    assert (len(runs), points(client, base)) == (5, list(range(1, 61)))
    assert base.data.metrics["last_epoch/all/rank1"] == 58.7
    assert {"best_on_test/all/map", "learning_rate", "images_per_second", "loss/identity"} <= base.data.metrics.keys()
    assert "not a reproduction" in base.info.run_name
    assert "result.json" in [artifact.path for artifact in client.list_artifacts(base.info.run_id)]
    assert not workspace.root.exists()


def test_a_locked_store_warns_and_catches_up_later(workspace, capsys):
    workspace.create()
    Mirror(workspace).sync()
    filled(workspace, "ssrl/table4", seeds=1)
    mirror = Mirror(workspace)
    mirror.uri += "?timeout=0.1"
    with closing(sqlite3.connect(mirror.database)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert not mirror.try_sync()
    assert "Nothing is lost" in capsys.readouterr().err
    assert mirror.try_sync()
    assert len(mlflow_runs(mirror.uri)[1]) == 3


def test_names_are_valid_and_passwords_are_never_stored():
    assert valid_name("loss/Rank@1+x") == "loss/Rank_1_x"
    assert without_credentials("at https://me:p@ss@host/x") == "at https://host/x"


def answers(port):
    with suppress(OSError):
        return urlopen(f"http://127.0.0.1:{port}/health", timeout=2).status == 200


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", sqlite_uri(folder / "server.db")]
    quiet = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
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
def test_ui_serves_on_loopback_until_it_is_stopped(workspace):
    filled(workspace, "ssrl/table4", seeds=1)
    process = start(workspace, "ui", "--port", port := free_port())
    try:
        wait_until(lambda: answers(port))
        assert len(mlflow_runs(f"http://127.0.0.1:{port}")[1]) == 3
    finally:
        process.terminate()
    finish(process, 130)
    wait_until(lambda: not answers(port))
