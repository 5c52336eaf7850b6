"""`ui` lets in its owner, and no other user of the machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests

from harness.tracking.mirror import Mirror
from harness.workspace.store import Workspace
from tests.filled import filled
from tests.helpers import STARTED, finish, free_port, mlflow_runs, start

SEARCH, DELETE = "/ajax-api/2.0/mlflow/runs/search", "/api/2.0/mlflow/experiments/delete"
ASSISTANT = "/ajax-api/3.0/mlflow/assistant/config"
BODY = {"experiment_ids": ["1"], "experiment_id": "1"}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    filled(workspace := Workspace(tmp_path_factory.mktemp("ui") / "workspace"), "ssrl/table4", seeds=1)
    process = start(workspace, "ui", "--port", port := free_port())
    STARTED.remove(process)  # it serves every test here
    try:
        address = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
        yield f"http://127.0.0.1:{port}", address, process.pid
    finally:
        process.terminate()
    finish(process, 130)
    assert len(mlflow_runs(Mirror(workspace).store.uri)[1]) == 3


def test_the_printed_address_opens_the_list_of_runs_with_the_assistant_off(ui):
    server, address, _ = ui
    assert address.endswith("#/experiments/1/runs?workflowType=machine_learning")
    with requests.Session() as owner:
        assert owner.get(address).ok
        assert len(owner.post(server + SEARCH, json=BODY).json()["runs"]) == 3
        assert owner.get(server + ASSISTANT).status_code == 404
        assert owner.post(server + DELETE, json=BODY, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer guess"}, {"Authorization": "Bearer "}])
def test_without_the_token_nothing_is_read_or_changed(ui, headers):
    for path in ("/", "/?token=", "/?token=guess", "/graphql", SEARCH, DELETE, ASSISTANT):
        for verb in ("get", "post"):
            assert requests.request(verb, ui[0] + path, json=BODY, headers=headers).status_code == 403


def test_the_token_is_on_no_command_line_and_in_no_environment(ui):
    token = re.search(r"token=([\w-]+)", ui[1])[1].encode()
    assert not any(token in file.read_bytes() for file in Path(f"/proc/{ui[2]}").glob("[ce][mn][dv]*"))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix" or os.geteuid() or not shutil.which("curl"), reason="needs root and curl")
def test_a_second_account_is_refused(ui):
    for path in (SEARCH, DELETE, ASSISTANT):
        call = [
            "curl",
            "--silent",
            "--noproxy",
            "*",
            "--json",
            '{"experiment_id": "1"}',
            "-w",
            "%{http_code}",
            ui[0] + path,
        ]
        assert subprocess.run(call, user="nobody", capture_output=True, text=True).stdout.endswith("token.403")
