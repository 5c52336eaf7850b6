import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"  # read once, when Triton is imported

from harness.base.processes import collect_garbage_less_often
from harness.cli import main
from harness.data.sources import Sources
from harness.workspace.store import Workspace
from tests.helpers import NOT_OURS, PROJECT, SHARED, STARTED, write_manifest

NO_GPU = "needs a CUDA device"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
collect_garbage_less_often()
for name in ("HARNESS_DATA_ROOT", "HARNESS_WORKSPACE", "HARNESS_CONFIG", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if re.search(r"(?<!not )\bgpu\b", item.config.option.markexpr):
            pytest.fail("The GPU tests were asked for, and torch sees no CUDA device.", pytrace=False)
        pytest.skip(NO_GPU)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so any other skip there is a test that has quietly stopped running."""
    report = yield
    if report.skipped and os.environ.get("CI") and not report.longrepr[2].endswith((NO_GPU, NOT_OURS)):
        report.outcome = "failed"
        report.longrepr = f"Unexpected skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def leave_nothing_running():
    yield
    while STARTED:
        process = STARTED.pop()
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def cli(workspace, capsys, monkeypatch):
    """Runs a command in this process, in a folder whose default workspace is the `workspace` fixture."""
    monkeypatch.chdir(workspace.root.parent)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), generated=True)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """It lists fourteen generated identities with masks. Tests that change it make their own."""
    return write_manifest(tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Gives an environment in which Python finds this project's wheel, and nothing of its folder."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, PROJECT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    return {"PYTHONPATH": str(folder / "site"), "HOME": str(folder / "home"), "PATH": "/usr/bin:/bin"}


@pytest.fixture(scope="session")
def stand_in():
    """Runs a tool that writes full-size trees and features from the real indexes, which are not ours to ship."""
    tool = SHARED / "tools/stand_in.py"
    if not tool.exists():
        pytest.skip(NOT_OURS)
    return lambda *words: subprocess.run([sys.executable, tool, *map(str, words)], check=True)


@pytest.fixture(scope="session")
def data_root(stand_in, tmp_path_factory):
    root = tmp_path_factory.mktemp("campus")
    stand_in("tree", root)
    return root
