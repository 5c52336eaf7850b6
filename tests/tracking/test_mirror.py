"""MLflow is a mirror, and its failures lose nothing."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import pytest
import sqlalchemy
from msgspec.structs import replace
lazy from alembic.command import upgrade
lazy from mlflow import MlflowClient
lazy from mlflow.store.db.utils import _get_alembic_config
lazy from mlflow.store.tracking.dbmodels.initial_models import Base

from harness.bench.stand_ins import fill
from harness.tracking.addresses import pages_of
from harness.tracking.mirror import Mirror, valid_name
from harness.tracking.store import sqlite_uri
from harness.workspace.store import Workspace
from tests.filled import filled, trained_by_magic
from tests.helpers import PROJECT, finish, free_port, jobs_for, mlflow_runs, start, states, wait_until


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
    assert "migrate to a database backend" in done.err
    assert "Check MLFLOW_TRACKING_URI" in done.err


def test_a_long_first_sync_shows_progress(workspace, cli, monkeypatch):
    filled(workspace, "ssrl/table4", seeds=1)
    monkeypatch.setattr("harness.base.console.FIRST_LINE_SECONDS", 0)
    assert "Mirroring to MLflow" in cli("sync").err


def test_names_are_valid_and_passwords_are_never_stored():
    assert valid_name("loss/Rank@1+x") == "loss/Rank_1_x"
    assert pages_of("https://me:p@ss@host/x?password=secret") == "https://host/x/"
    assert pages_of("https://me:p/ss@host/x") == ""


def test_a_reading_is_in_the_title_name_and_tags(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch)
    assert cli("run", "hiw/table3", "--seeds", 1, "--reading", "losses-as-printed", "--data-root", ".").code == 0
    Mirror(workspace).sync()
    _, copies = mlflow_runs(Mirror(workspace).store.uri)
    assert {copy.data.params["method.wtdfm"].lower() for copy in copies} == {"true", "false"}
    for copy in copies:
        is_changed = copy.data.params["method.branch_losses"] == "printed"
        assert copy.info.run_name == workspace.run(copy.data.tags["harness.run"]).label
        assert ("reading losses-as-printed" in copy.info.run_name) == is_changed
        assert copy.data.tags["harness.reading"] == ("losses-as-printed" if is_changed else "")


def test_the_manuals_filters_list_one_artifacts_runs_under_its_own_rows(workspace):
    _, table4, figure1, _ = filled(workspace, "ssrl/table3", "ssrl/table4", "hiw/fig1", "hiw/fig10", seeds=1)
    mirror = Mirror(workspace)
    mirror.sync()
    client = MlflowClient(mirror.store.uri)
    of_figure, of_row, _, of_no_reading = re.findall(r"``(tags\..*?)``", (PROJECT / "docs/overnight.md").read_text())

    def listed(query):
        return {copy.data.tags["harness.run"] for copy in client.search_runs([mirror.experiment], query)}

    assert listed(of_figure) == {figure1.first_specs()["HIW-Net"].id}
    assert len(listed(of_row)) == 1
    assert listed(of_no_reading) == {run.id for run in workspace.runs()}
    for row, spec in table4.first_specs().items():
        assert listed(f"tags.`ssrl/table4` = '{row}'") == {spec.id}


def test_two_workspaces_with_one_run_id_keep_their_own_entries_in_one_store(workspace, tmp_path, monkeypatch):
    def scores_after_syncing(synced, address):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        Mirror(synced).sync()
        return sorted(copy.data.metrics["last_epoch/all/rank1"] for copy in mlflow_runs(store)[1])

    store = Mirror(workspace).store.uri
    other = Workspace(tmp_path / "other")
    jobs = jobs_for("ssrl/table3", row="Base", seeds=1)
    fill(workspace, jobs, lambda *_: 10)
    fill(other, jobs, lambda *_: 20)
    assert scores_after_syncing(workspace, "") == [10]
    assert scores_after_syncing(other, store) == [10, 20]
    assert scores_after_syncing(workspace, "") == [10, 20]
    moved = Workspace(other.root.rename(tmp_path / "moved"))
    assert scores_after_syncing(moved, store) == [10, 20]
    shutil.rmtree(workspace.runs()[0].folder)
    assert scores_after_syncing(workspace, "") == [20]


@pytest.fixture
def server():
    """It gives every request the status and text that a test sets as its `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = self.server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def sync_to(workspace, cli, monkeypatch):
    def call(address):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        return cli("sync")

    workspace.create()
    return call


@pytest.mark.parametrize(
    "address",
    [
        "me:hunter2@{host}",
        "{host}?password=hunter2",
        "http://me:hunter2@{host}",
        "http://{host}?password=hunter2",
        "http://{host}/x?user=me&password=hun@ter2",
        "http://127.0.0.1:hun/ter2@{host}",  # a user with this name, so that a misreading names no other host
        "unknown://me:hunter2@{host}/db?password=hunter2",
    ],
)
def test_no_part_of_a_password_is_printed(server, sync_to, address):
    server.answer = 403, "No"
    done = sync_to(address.format(host=server.host))
    assert done.code == 1
    assert not re.search("hun|ter2", done.out + done.err)


def test_a_store_that_is_up_to_date_is_named_by_its_host(server, sync_to, monkeypatch):
    monkeypatch.setattr(Mirror, "sync", lambda _: None)
    assert sync_to(f"http://me:hunter2@{server.host}/?password=x").out == f"MLflow at {server.host} is up to date.\n"
    assert sync_to(f"http://me:hun/ter2@{server.host}").out == "MLflow is up to date.\n"


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("http://{host}", 403, "Permission denied"),
        ("http://{host}", 403, "Invalid Host header - possible DNS rebinding attack detected"),
        ("http://{host}/#/experiments", 200, "<!doctype html>"),
        ("localhost:{port}", 200, "unsupported URI 'localhost:"),
        ("arn:aws:sagemaker:region:0:mlflow-tracking-server/mine", 200, "unsupported URI 'arn:"),
    ],
)
def test_a_refusal_is_relayed_in_its_own_words(server, sync_to, address, status, words):
    server.answer = status, words
    done = sync_to(address.format(host=server.host, port=server.server_port))
    assert words in done.err
    assert "Check MLFLOW_TRACKING_URI" in done.err


def test_only_a_server_that_asks_who_we_are_gets_the_advice_of_a_password(server, sync_to):
    server.answer = 401, "Who are you?"
    assert "Set MLFLOW_TRACKING_USERNAME" in sync_to(f"http://{server.host}").err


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
