"""Stored workspaces open whole in every later release. Each archive in tests/workspaces was written by its format.

Never regenerate one: a new format gets a new archive, and a migration that makes the old ones pass.
"""

import json
import shutil

import numpy as np
import pytest

from harness import InputError, load_model
from harness.base.serialisation import decode
from harness.planning.catalog import Catalog
from harness.spec.run import RunSpec, StoredSpec
from harness.training.checkpoints import Checkpoints
from harness.workspace.records import FORMAT
from harness.workspace.requests import all_requests
from harness.workspace.store import Workspace
from tests.helpers import PROJECT, finish, jobs_for, start, states


def assert_kept(stored, rebuilt):
    """A later release may add keys."""
    for old, new in zip(stored, rebuilt, strict=True):
        assert {key: new[key] for key in old} == old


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
    assert_kept(stored["cells"], rebuilt["cells"])
    assert_kept(stored["claims"], rebuilt["claims"])

    images = sorted(workspace.root.glob("probe/*.png"))
    features = load_model(finished.weights_file).embed(images, infrared=True)
    np.testing.assert_allclose(features, np.load(workspace.root / "probe/features.npy"), atol=2e-3)


def test_a_plugins_and_hiw_nets_runs_of_format_1_open_whole_and_the_workspace_migrates(workspace):
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-1-plugin.zip", workspace.root)
    stored = json.loads((workspace.reports / "results.json").read_text())
    probe = workspace.root / "probe"
    finish(start(workspace, "report"))
    assert json.loads((workspace.root / "workspace.json").read_text()) == {"format": FORMAT}
    rebuilt = json.loads((workspace.reports / "results.json").read_text())
    assert_kept(stored["cells"], rebuilt["cells"])
    assert "90.50" in next(workspace.reports.glob("paper-*-hiw-table1.html")).read_text()
    for run in workspace.runs():
        embed = ("embed", run.weights_file, probe / f"{run.id}.npz", "--folder", probe, "--modality", "infrared")
        finish(start(workspace, *embed, "--plugin", probe / "plugin.py"))
        features = np.load(probe / f"{run.id}.npz")["features"]
        np.testing.assert_allclose(features, np.load(probe / f"{run.id}.npy"), atol=1e-3)


def test_run_ids_and_the_defaults_behind_them_do_not_drift():
    """If this fails, finished runs would be orphaned, or reused for another recipe. Raise the method's revision."""
    stored = json.loads((PROJECT / "tests/workspaces/paper-specs.json").read_text())
    specs = {spec.id: spec for job in jobs_for("ssrl/table2", "rivals/table1") for spec in job.first_specs().values()}
    assert specs == {run_id: RunSpec.from_stored(decode(StoredSpec, spec)) for run_id, spec in stored.items()}


def test_a_workspace_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        Workspace(tmp_path)


def test_the_flags_of_format_2_become_the_sources_roles_and_kinds_that_are_declared_now(workspace):
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-2-requests.zip", workspace.root)
    declared = Catalog([workspace.root / "plugin.py"]).artifacts
    stored = [request.artifact for request in all_requests(workspace)]
    assert len(stored) == 8

    def meaning(artifact):
        rows = [(row.label, row.source, row.role, row.trained_on) for row in artifact.rows]
        return artifact.kind, artifact.shows_people, rows

    def claims(artifact):
        return [(claim.winner, claim.over, claim.is_best) for claim in artifact.claims]

    for artifact in stored:
        assert meaning(artifact) == meaning(declared[artifact.id]), artifact.id
        if artifact.paper == "mine":  # the built-in papers have other claims than they had then
            assert claims(artifact) == claims(declared[artifact.id]), artifact.id
