"""Ways to spoil a workspace or a bundle, and what a report of it says."""

import json
import zipfile

import numpy as np

from harness.base.serialisation import encode
from harness.workspace.store import Workspace
from tests.filled import report_of, results_of


def edit_json(file, change):
    stored = json.loads(file.read_text())
    change(stored)
    file.write_text(json.dumps(stored))


def set_rank_1(run, value=99.0):
    edit_json(run.folder / "result.json", lambda result: result["scores"]["across"].update(rank1=value))


def edit_features(file, change):
    arrays = dict(np.load(file))
    change(arrays["features"])
    np.savez(file, **arrays)


def contents(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezipped(bundle, target, change):
    """`change` is given the list of names and contents."""
    members = list(contents(bundle).items())
    change(members)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return target


def reported(workspace):
    """Gives every number, verdict, spec and curve that its pages show."""
    workspace = Workspace(workspace.root)
    results = results_of(workspace)
    runs = {
        run.id: encode([run.label, run.state, run.spec, run.result, run.history, run.by_identity, run.environments])
        for run in report_of(workspace).runs
    }
    return results["cells"], results["claims"], runs
