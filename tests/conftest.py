import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from harness.cli import main
from harness.data.sources import Sources
from harness.workspace.store import Workspace
from tests.helpers import SHARED, write_manifest

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
for name in ("HARNESS_DATA_ROOT", "HARNESS_WORKSPACE", "HARNESS_CONFIG", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def cli(workspace, capsys, monkeypatch):
    """Runs a command in this process, in a folder whose default workspace is the `workspace` fixture."""
    monkeypatch.chdir(workspace.root.parent)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return call


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), generated=True)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Fourteen generated people with masks. Tests that change it make their own."""
    return write_manifest(tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="session")
def stand_in():
    """The tool that writes full-size trees and features from the datasets' real indexes, which are not ours to ship."""
    tool = SHARED / "tools/stand_in.py"
    if not tool.exists():
        pytest.skip("needs the datasets' index files")
    return lambda *words: subprocess.run([sys.executable, tool, *map(str, words)], check=True)


@pytest.fixture(scope="session")
def data_root(stand_in, tmp_path_factory):
    root = tmp_path_factory.mktemp("campus")
    stand_in("tree", root)
    return root
