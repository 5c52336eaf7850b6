"""Tiny plugins, and a way to load each as a new process would."""

import sys
from contextlib import contextmanager

import pytest

from harness import Dataset, Method
from harness.planning import plugins
from harness.planning.importing import Scope

METHOD = '''
from dataclasses import dataclass

from harness import Method
{top}

@dataclass(frozen=True)
class Mine(Method):
    """A method."""

    name = "mine"
    demo_changes = (("epochs", 3), ("steps_per_epoch", 2), ("people_per_batch", 4))
    weight: float = 1.0

    def build(self, setup):
        {build}

    def loss_weights(self):
        return {{"identity": self.weight}}
'''
TABLE = """
from harness import Row, Table, columns

TABLE = Table(
    id="mine/table1",
    title="Mine",
    columns=columns("sysu", "all", "rank1"),
    rows=(Row("Whole", Mine()), Row("Half", Mine(weight=0.5))),
)
"""
NET = """
from torch import nn

import harness

SCALE = 1.0


class Net(harness.Network):
    def __init__(self, setup):
        super().__init__()
        self.layer = nn.Conv2d(3, 8, 3, stride=2)
        self.neck = harness.Neck(8, setup.classes)

    def pooled(self, images):
        return self.layer(SCALE * images).relu().mean(dim=(2, 3)).float()

    def loss_terms(self, batch):
        return {"identity": self.neck.identity_loss(self.pooled(batch.images()), batch.labels)}

    def embed(self, images, infrared):
        return self.neck(self.pooled(images))
"""


def plugin(top="", build="return None"):
    return METHOD.format(top=top, build=build) + TABLE


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@contextmanager
def restarting():
    """Yields the function that forgets every plugin."""
    methods = dict(Method.known)
    datasets = dict(Dataset.known)
    with pytest.MonkeyPatch.context() as monkeypatch:

        def restart():
            names = {*scope.names for scope in Scope.all}
            for name in [name for name in sys.modules if name.partition(".")[0] in names]:
                del sys.modules[name]
            Scope.all.clear()
            ours = {name: kind for name, kind in methods.items() if kind.__module__.startswith("harness.")}
            monkeypatch.setattr(Method, "known", ours)
            monkeypatch.setattr(
                Dataset, "known", {name: datasets[name] for name in ("sysu", "regdb", "llcm", "manifest")}
            )
            monkeypatch.setattr(plugins, "LOADED", {})

        monkeypatch.setattr(Scope, "all", [])
        restart()
        yield restart
        restart()
