"""One real table, which is trained once: examples/third_paper, whose method and dataset are a plugin's."""

import runpy
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from harness.base.files import write_text
from harness.cli.options import app
from harness.spec.dataset import Dataset
from harness.spec.method import Method
from harness.workspace.store import Workspace
from tests.helpers import PROJECT

EXAMPLE = PROJECT / "examples/third_paper"


@contextmanager
def as_another_process():
    """The plugins that are loaded in the block are forgotten after it. It has no MLflow, and draws no charts."""

    def save_blank(charts):
        for file in charts:
            write_text(file, "")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Method, "known", dict(Method.known))
        patch.setattr(Dataset, "known", dict(Dataset.known))
        patch.setattr("harness.tracking.mirror.Mirror.try_sync", lambda self: True)
        patch.setattr("reports.render.plots.save_all", save_blank)
        patch.setattr("harness.planning.plugins.LOADED", {})
        patch.setattr(torch, "set_num_threads", lambda count: None)  # the other tests count on one
        yield


def write_paper(folder):
    """Returns the plugin, with few steps and a re-ranked table, and the data's root."""
    plugin = shutil.copytree(EXAMPLE, folder / "paper", ignore=shutil.ignore_patterns("__pycache__")) / "paper.py"
    source = plugin.read_text().replace("steps_per_epoch=40", "steps_per_epoch=4")
    reranked = 'Table(id="more/table1", title="Re-ranked", rows=ROWS, columns=columns("campus", "across-reranked"))'
    source = source.replace("    trials=2,\n", '    trials=2,\n    citation="Campus, a made-up dataset.",\n')
    plugin.write_text(f"{source}\nRERANKED = {reranked}\n")
    runpy.run_path(EXAMPLE / "make_dataset.py")["write_campus"](folder / "data/Campus")
    return plugin, folder / "data"


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    """It has eight runs: two rows, on two trials, with two seeds. Tests change only copies of it."""
    folder = tmp_path_factory.mktemp("alice")
    plugin, data = write_paper(folder)
    workspace = Workspace(folder / "workspace")
    inputs = ["--plugin", str(plugin), "--data-root", str(data)]
    training = [*inputs, "--device", "cpu", "--debug"]
    here = ["--workspace", str(workspace.root)]
    with as_another_process():
        app(["run", "tiny/table1", "--seeds", "2", *training, *here], standalone_mode=False)
    with as_another_process():
        app(["bundle", "tiny", str(folder / "tiny.zip"), *here], standalone_mode=False)
    return SimpleNamespace(
        folder=folder, workspace=workspace, data=data, inputs=inputs, training=training, bundle=folder / "tiny.zip"
    )


@pytest.fixture
def harness(cli):
    def call(*words):
        with as_another_process():
            return cli(*words)

    return call


@pytest.fixture
def copied(made, workspace):
    """The default workspace is a copy of the one that was made."""
    shutil.copytree(made.workspace.root, workspace.root)
    return workspace


@pytest.fixture
def other(made, tmp_path):
    return Workspace(shutil.copytree(made.workspace.root, tmp_path / "other"))
