"""Test identities and images stay unseen, and one manifest is one dataset however it is reached."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from harness import Dataset
from harness.base.errors import InputError
from harness.cli.options import Options
from harness.data.sources import Sources
from harness.evaluation.feature_files import read_features, write_features
from harness.workflow.run import plan_of
from harness.workspace.records import TrainedOn
from tests.helpers import write_manifest


@pytest.fixture
def manifest(tmp_path):
    """Tests here change their manifest, so each gets a fresh one."""
    return write_manifest(tmp_path / "own")


def read(manifest):
    return Sources(manifest.parent / "cache", manifest=manifest).dataset("manifest")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("copy.png,005,visible,0,train", "line 86 and manifest.csv, line 2 list one image in both splits"),
        ("link.png,005,visible,0,train", "in both splits"),
        ("../own/visible/000/0.png,005,visible,0,train", "in both splits"),
        ("copy.png,001,visible,0,test", "under two identities"),
        ("copy.png,000,infrared,0,test", "under both modalities"),
    ],
)
def test_one_image_in_two_roles_is_refused_with_its_rows(manifest, row, message):
    shutil.copy(manifest.parent / "visible/000/0.png", manifest.parent / "copy.png")
    (manifest.parent / "link.png").symlink_to("visible/000/0.png")
    manifest.write_text(f"{manifest.read_text()}{row}\n")
    with pytest.raises(InputError, match=message):
        read(manifest)


def test_a_released_datasets_copies_are_reported_and_not_refused(generated, tmp_path, cli, monkeypatch):
    dataset = generated.dataset("regdb")
    copy = shutil.copytree(dataset.folder, tmp_path / "RegDB")
    train, test = (copy / dataset.shots[part[0]].path for part in dataset.split(1))
    shutil.copy(train, test)
    monkeypatch.setitem(Dataset.known, "regdb", dataset.declared)
    replace(dataset.declared, counts=tuple(dataset.counts()), trials=2)  # a small release
    done = cli("check-data", "--data-root", tmp_path, "--json")
    assert done.code == 0
    assert json.loads(done.out)["datasets"][0]["test_images_also_in_training"] == 1


@pytest.mark.parametrize("renamed", [False, True])
def test_another_manifest_cannot_test_a_models_training_images(manifest, tmp_path, renamed):
    text = manifest.read_text().replace(",test,", ",swap,").replace(",train,", ",test,").replace(",swap,", ",train,")
    if renamed:
        text = text.replace("png,0", "png,p0")
    other = manifest.with_name("other.csv")
    other.write_text(text)
    dataset = read(manifest)
    vectors = np.random.default_rng(0).standard_normal((len(dataset.shots), 4))
    file = tmp_path / "f.npz"
    write_features(file, [shot.path for shot in dataset.shots], vectors, dataset.trained_on(1))
    assert len(read_features(file, dataset, 1).shots) == 24
    with pytest.raises(InputError, match="trained on the test images"):
        read_features(file, read(other), 1)


def test_nor_other_images_of_its_training_identities(manifest, tmp_path):
    dataset = read(manifest)
    trained = TrainedOn("manifest", ["002", "900"])
    file = tmp_path / "f.npz"
    write_features(file, [shot.path for shot in dataset.shots], np.eye(84), trained)
    with pytest.raises(InputError, match=r"1 of the 4 test identities were in this model's training set. If 002"):
        read_features(file, dataset, 1)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_manifest_reached_through_dots_or_links_gives_the_same_runs_and_section(manifest, tmp_path, absolute):
    if absolute:
        manifest.write_text(manifest.read_text().replace("\nvisible/", f"\n{manifest.parent}/visible/"))
    (tmp_path / "folder-link").symlink_to(manifest.parent)
    (tmp_path / "file-link.csv").symlink_to(manifest)
    ways = (
        manifest,
        manifest.parent / "visible/../manifest.csv",
        tmp_path / "folder-link/manifest.csv",
        tmp_path / "file-link.csv",
    )
    options = [Options(workspace=tmp_path / "w", dataset=str(way)) for way in ways]
    plans = [plan_of(each.command(["ssrl/table4"], until="")) for each in options]
    assert len({plan.jobs[0].setting for plan in plans}) == 1
    assert len({plan.runs[0].spec.id for plan in plans}) == 1
