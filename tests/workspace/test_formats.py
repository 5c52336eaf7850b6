"""Stored workspaces open whole in every later release. Each archive in tests/workspaces was written by its format.

Never regenerate one: a new format gets a new archive, and a migration that makes the old ones pass.
"""

import json
import shutil

import numpy as np
import pytest

from harness import InputError, load_model
from harness.base.serialisation import decode
from harness.spec.run import RunSpec, StoredSpec
from harness.training.checkpoints import Checkpoints
from harness.workspace.records import FORMAT
from harness.workspace.store import Workspace
from tests.helpers import PROJECT, finish, jobs_for, start, states


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_workspace_opens_whole(version, workspace, cli):
    shutil.unpack_archive(PROJECT / f"tests/workspaces/format-{version}.zip", workspace.root)
    stored = json.loads((workspace.reports / "results.json").read_text())
    finished, interrupted = workspace.runs()
    assert states(workspace) == ["finished", "interrupted"]
    assert [RunSpec.from_stored(run.record.spec).id for run in workspace.runs()] == [finished.id, interrupted.id]
    assert Checkpoints(interrupted).latest().epoch == 1

    shutil.rmtree(workspace.reports)
    assert cli("report").code == 0
    rebuilt = json.loads((workspace.reports / "results.json").read_text())
    for kind in ("cells", "claims"):
        assert [{key: new[key] for key in old} for old, new in zip(stored[kind], rebuilt[kind], strict=True)] == stored[
            kind
        ]

    images = sorted(workspace.root.glob("probe/*.png"))
    features = load_model(finished.weights_file).embed(images, infrared=True)
    np.testing.assert_allclose(features, np.load(workspace.root / "probe/features.npy"), atol=2e-3)


def test_a_plugins_and_hiw_nets_runs_of_format_1_open_whole_and_the_workspace_migrates(workspace):
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-1-plugin.zip", workspace.root)
    stored, probe = json.loads((workspace.reports / "results.json").read_text()), workspace.root / "probe"
    finish(start(workspace, "report"))
    assert json.loads((workspace.root / "workspace.json").read_text()) == {"format": FORMAT}
    rebuilt = json.loads((workspace.reports / "results.json").read_text())
    assert [
        {key: new[key] for key in old} for old, new in zip(stored["cells"], rebuilt["cells"], strict=True)
    ] == stored["cells"]
    assert "90.50" in next(workspace.reports.glob("paper-*-hiw-table1.html")).read_text()
    for run in workspace.runs():
        embed = ("embed", run.weights_file, probe / f"{run.id}.npz", "--folder", probe, "--modality", "infrared")
        finish(start(workspace, *embed, "--plugin", probe / "plugin.py"))
        found, expected = np.load(probe / f"{run.id}.npz")["features"], np.load(probe / f"{run.id}.npy")
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_run_ids_and_the_defaults_behind_them_do_not_drift():
    """If this fails, finished runs would be orphaned, or reused for another recipe. Raise the method's revision."""
    stored = json.loads((PROJECT / "tests/workspaces/paper-specs.json").read_text())
    specs = {spec.id: spec for job in jobs_for("ssrl/table2", "rivals/table1") for spec in job.first_specs().values()}
    assert specs == {run_id: RunSpec.from_stored(decode(StoredSpec, spec)) for run_id, spec in stored.items()}


def test_a_workspace_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        Workspace(tmp_path)
