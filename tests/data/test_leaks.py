"""Test people and images stay unseen, and one manifest is one dataset however it is reached."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from harness import Dataset
from harness.base.errors import InputError
from harness.cli.inspect import plan_for
from harness.cli.options import Options
from harness.data.sources import Sources
from harness.evaluation.feature_files import read_features, write_features
from harness.workspace.records import TrainedOn
from tests.helpers import write_manifest


@pytest.fixture
def own(tmp_path):
    return write_manifest(tmp_path / "own")


def read(manifest):
    return Sources(manifest.parent / "cache", manifest=manifest).dataset("manifest")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("copy.png,005,visible,0,train", "line 86 and manifest.csv, line 2 list one image in both splits"),
        ("link.png,005,visible,0,train", "in both splits"),
        ("../own/visible/000/0.png,005,visible,0,train", "in both splits"),
        ("copy.png,001,visible,0,test", "under two people"),
        ("copy.png,000,infrared,0,test", "under both modalities"),
    ],
)
def test_one_image_in_two_roles_is_refused_with_its_rows(own, row, message):
    shutil.copy(own.parent / "visible/000/0.png", own.parent / "copy.png")
    (own.parent / "link.png").symlink_to("visible/000/0.png")
    own.write_text(f"{own.read_text()}{row}\n")
    with pytest.raises(InputError, match=message):
        read(own)


def test_a_released_datasets_copies_are_reported_and_not_refused(generated, tmp_path, cli, monkeypatch):
    dataset = generated.dataset("regdb")
    copy = shutil.copytree(dataset.folder, tmp_path / "RegDB")
    train, test = (copy / dataset.shots[part[0]].path for part in dataset.split(1))
    shutil.copy(train, test)
    monkeypatch.setitem(Dataset.known, "regdb", dataset.declared)
    replace(dataset.declared, counts=tuple(dataset.counts()), trials=2)  # a small release
    done = cli("check-data", "--data-root", tmp_path, "--json")
    assert (done.code, json.loads(done.out)["datasets"][0]["test_images_also_in_training"]) == (0, 1)


@pytest.mark.parametrize("renamed", [False, True])
def test_another_manifest_cannot_test_a_models_training_images(own, tmp_path, renamed):
    text = own.read_text().replace(",test,", ",swap,").replace(",train,", ",test,").replace(",swap,", ",train,")
    (other := own.with_name("other.csv")).write_text(text.replace("png,0", "png,p0") if renamed else text)
    dataset = read(own)
    vectors = np.random.default_rng(0).standard_normal((len(dataset.shots), 4))
    write_features(file := tmp_path / "f.npz", [shot.path for shot in dataset.shots], vectors, dataset.trained_on(1))
    assert len(read_features(file, dataset, 1).shots) == 24
    with pytest.raises(InputError, match="trained on the test images"):
        read_features(file, read(other), 1)


def test_nor_other_images_of_its_training_people(own, tmp_path):
    dataset = read(own)
    trained = TrainedOn("manifest", ["002", "900"])
    write_features(file := tmp_path / "f.npz", [shot.path for shot in dataset.shots], np.eye(84), trained)
    with pytest.raises(InputError, match=r"1 of the 4 test people were in this model's training set. If 002"):
        read_features(file, dataset, 1)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_manifest_reached_through_dots_or_links_gives_the_same_runs_and_section(own, tmp_path, absolute):
    if absolute:
        own.write_text(own.read_text().replace("\nvisible/", f"\n{own.parent}/visible/"))
    (tmp_path / "folder-link").symlink_to(own.parent)
    (tmp_path / "file-link.csv").symlink_to(own)
    ways = (
        own,
        own.parent / "visible/../manifest.csv",
        tmp_path / "folder-link/manifest.csv",
        tmp_path / "file-link.csv",
    )
    plans = [plan_for(Options(workspace=tmp_path / "w", dataset=str(way)), ["ssrl/table4"]) for way in ways]
    assert len({(plan.jobs[0].setting, plan.runs[0].spec.id) for plan in plans}) == 1
