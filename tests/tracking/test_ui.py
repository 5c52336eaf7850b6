"""`ui` lets in its owner, and no other user of the machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from harness.tracking.mirror import Mirror
from harness.workspace.store import Workspace
from tests.filled import filled
from tests.helpers import STARTED, finish, free_port, mlflow_runs, start
from tests.reports.test_browser import CHROMIUM

SEARCH = "/ajax-api/2.0/mlflow/runs/search"
DELETE = "/api/2.0/mlflow/experiments/delete"
ASSISTANT = "/ajax-api/3.0/mlflow/assistant/config"
BODY = {"experiment_ids": ["1"], "experiment_id": "1"}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("ui") / "workspace")
    filled(workspace, "ssrl/table4", seeds=1)
    port = free_port()
    process = start(workspace, "ui", "--port", port)
    STARTED.remove(process)  # it serves every test here
    try:
        announcement = next(line for line in process.stdout if "http://" in line or "Warning" in line)
        assert "Warning" not in announcement
        address = re.search(r"http://\S+", announcement)[0]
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


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.slow
def test_a_run_opens_in_the_layout_for_training_with_no_assistant(ui):
    _, address, _ = ui
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=offline).new_page()
        page.set_default_timeout(120_000)
        page.goto(address)
        page.get_by_role("link", name="ssrl/table4").first.click()
        page.get_by_role("tab", name="Model metrics").wait_for()
        expect(page.get_by_text("Assistant").filter(visible=True)).to_have_count(0)
        expect(page.get_by_role("link", name="Model registry")).to_be_visible()  # the layout for GenAI has none


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer guess"}, {"Authorization": "Bearer "}])
def test_without_the_token_nothing_is_read_or_changed(ui, headers):
    server, _, _ = ui
    for path in ("/", "/?token=", "/?token=guess", "/graphql", SEARCH, DELETE, ASSISTANT):
        for verb in ("get", "post"):
            assert requests.request(verb, server + path, json=BODY, headers=headers).status_code == 403


def test_the_token_is_on_no_command_line_and_in_no_environment(ui):
    _, address, pid = ui
    token = re.search(r"token=([\w-]+)", address)[1].encode()
    process = Path(f"/proc/{pid}")
    for file in (*process.glob("cmdline"), *process.glob("environ")):  # only Linux has them
        assert token not in file.read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix" or os.geteuid() or not shutil.which("curl"), reason="needs root and curl")
def test_a_second_account_is_refused(ui):
    server, _, _ = ui
    curl = ["curl", "--silent", "--noproxy", "*", "--json", '{"experiment_id": "1"}', "-w", "%{http_code}"]
    for path in (SEARCH, DELETE, ASSISTANT):
        done = subprocess.run([*curl, server + path], user="nobody", capture_output=True, text=True)
        assert done.stdout.endswith("token.403")
