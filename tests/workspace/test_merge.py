"""Merging, with real runs."""

import os
import shutil

import pytest
from msgspec.structs import replace

from harness.data.sources import Sources
from harness.methods.hiw import HIW
from harness.training.step import Step
from harness.workspace.checksums import damaged_files
from harness.workspace.merge import merge
from harness.workspace.seal import write_seal
from harness.workspace.store import Workspace
from tests.filled import filled, results_of
from tests.helpers import short_spec, states, train_here


@pytest.fixture(scope="module")
def sources(manifest, tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=manifest)


@pytest.fixture(scope="module")
def whole(sources, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("whole") / "workspace")
    train_here(workspace, sources, short_spec(sources))
    return workspace


def stopped(workspace, sources, epochs):
    set_epoch = Step.set_epoch

    def set_epoch_or_crash(step, epoch):
        if epoch >= epochs:
            raise ZeroDivisionError
        set_epoch(step, epoch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "set_epoch", set_epoch_or_crash)
        train_here(workspace, sources, short_spec(sources))
    return workspace


def test_workspaces_from_two_machines_merge(cli, workspace, tmp_path):
    other = Workspace(tmp_path / "other")
    both = Workspace(tmp_path / "both")
    for filling, target, seeds in ((workspace, "ssrl/table3", 1), (other, "ssrl/table3", 2), (other, "hiw/table4", 1)):
        for place in (filling, both):
            filled(place, target, seeds=seeds)
    assert "8 copied, 5 already here" in cli("merge", other.root, "--trust").out
    assert states(workspace) == ["finished"] * 13
    assert results_of(workspace) == results_of(both)


def test_an_unfinished_run_goes_on_from_whichever_side_got_further(whole, sources, workspace, tmp_path):
    behind = stopped(workspace, sources, 1)
    ahead = stopped(Workspace(tmp_path / "ahead"), sources, 2)
    assert merge(ahead, behind).counts["already here"] == 1
    assert merge(behind, ahead).counts["copied"] == 1
    run, _ = train_here(behind, sources, short_spec(sources))
    assert "Resuming after epoch 2" in run.log_file.read_text()
    assert run.result() == whole.runs()[0].result()
    assert merge(behind, ahead).counts["already here"] == 1
    assert merge(ahead, behind).counts["copied"] == 1
    assert states(ahead) == ["finished"]
    assert ahead.runs()[0].checkpoint_files() == {}


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def zeroed(file):
    content = bytearray(file.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 512] = bytes(512)
    file.write_bytes(content)


@pytest.mark.parametrize("name", ["weights.safetensors", "features.npz", "history.json", "result.json"])
@pytest.mark.parametrize("spoil", [cut, zeroed])
def test_a_half_copied_workspace_is_named_and_then_mended(whole, workspace, tmp_path, name, spoil):
    half = Workspace(shutil.copytree(whole.root, tmp_path / "half"))
    (original,) = whole.runs()
    spoil(half.run(original.id).folder / name)
    assert any(f"{name} is damaged" in warning for warning in merge(workspace, half).warnings)
    for place in (workspace, half):
        assert not any("here" in warning for warning in merge(place, whole).warnings)
        run = place.run(original.id)
        assert (run.folder / name).read_bytes() == (original.folder / name).read_bytes()
        assert run.status().state == "finished"
        assert damaged_files(run) == []


@pytest.mark.parametrize(("spoil", "message"), [(cut, "cut off"), (zeroed, "does not match its checksum")])
def test_damaged_weights_are_not_exported(whole, workspace, cli, tmp_path, spoil, message):
    shutil.copytree(whole.root, workspace.root)
    (run,) = workspace.runs()
    spoil(run.weights_file)
    done = cli("export-weights", run.id, "model.safetensors")
    assert done.code == 2
    assert message in done.err
    assert not (tmp_path / "model.safetensors").exists()


def test_a_merge_that_mixes_two_machines_masks_says_so(sources, workspace, tmp_path):
    other = Workspace(tmp_path / "other")
    method = HIW(interaction="none", wtdfm=False)
    here, _ = train_here(workspace, sources, short_spec(sources, method, seed=0, epochs=1))
    there, _ = train_here(other, sources, short_spec(sources, method, seed=1, epochs=1))
    assert here.environments()[0].mask_content in here.record.spec.masks
    copy = Workspace(shutil.copytree(workspace.root, tmp_path / "copy"))
    assert merge(copy, other).warnings == []
    there.write("environment", [replace(there.environments()[0], mask_content="as another SAM made them")])
    write_seal(there, there.result().scores)
    assert "not all trained on the same masks" in merge(workspace, other).warnings[0]
