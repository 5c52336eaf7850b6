"""Features as other code saves them."""

import json
import os

import numpy as np
import pytest
import torch
from scipy.io import savemat

from harness import InputError
from harness.bench.stand_ins import features_like
from harness.evaluation.feature_files import read_features
from harness.evaluation.scoring import Features, Scorer


def arrays_of(dataset, shots, prefix="", names=("features", "identities", "cameras")):
    cameras = [dataset.shots[i].camera for i in shots]
    values = (
        features_like(dataset, 8)[shots],
        [int(dataset.shots[i].person) for i in shots],
        [int(camera) if camera.isdecimal() else 1 for camera in cameras],
    )
    return {prefix + name: np.array(value) for name, value in zip(names, values, strict=True)}


def for_torch(array):
    if array.dtype.kind == "U":
        return array.tolist()
    if array.ndim > 1:
        return torch.from_numpy(array)
    return array


def save(file, arrays):
    if file.suffix == ".pt":
        torch.save({name: for_torch(array) for name, array in arrays.items()}, file)
    elif file.suffix == ".mat":
        savemat(file, arrays)
    else:
        np.savez(file, **arrays)
    return file


def forms(dataset):
    test = dataset.split(1).test
    visible, infrared = dataset.by_modality(test).values()
    flat = arrays_of(dataset, sorted(test, key=lambda i: dataset.shots[i].person))
    _, renumbered = np.unique(flat["identities"], return_inverse=True)
    short = ("f", "label", "cam")
    return {
        "paths": {
            "paths": np.array([dataset.shots[i].path for i in test]),
            "Features": features_like(dataset, 8)[test],
        },
        "labels": flat,
        "from zero": flat | {"identities": renumbered, "cameras": flat["cameras"] - 1.0},
        "two sides": arrays_of(dataset, infrared, "query_", short) | arrays_of(dataset, visible, "gallery_", short),
    }


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".pt"])
@pytest.mark.parametrize("form", ["paths", "labels", "from zero", "two sides"])
def test_each_form_in_each_format_gives_each_image_its_feature(generated, tmp_path, suffix, form):
    dataset = generated.dataset("sysu")
    features = read_features(save(tmp_path / f"f{suffix}", forms(dataset)[form]), dataset, 1)
    assert features.shots.tolist() == dataset.split(1).test
    assert features.is_one_draw is False
    assert np.array_equal(features.vectors, features_like(dataset, 8)[features.shots])


@pytest.mark.parametrize("name", ["regdb", "llcm"])
def test_where_cameras_do_not_tell_the_modality_the_protocol_does(generated, tmp_path, name):
    dataset = generated.dataset(name)
    visible, infrared = dataset.by_modality(dataset.split(1).test).values()
    file = save(tmp_path / "f.npz", arrays_of(dataset, visible, "query_") | arrays_of(dataset, infrared, "gall_"))
    features = read_features(file, dataset, 1, infrared_queries=False)
    assert np.array_equal(features.vectors, features_like(dataset, 8)[features.shots])
    with pytest.raises(InputError, match="which features are visible"):
        read_features(file, dataset, 1)


def test_one_draw_of_the_gallery_is_scored_as_one_draw_and_only_where_that_is_the_protocol(
    generated, workspace, cli, tmp_path
):
    dataset = generated.dataset("sysu")
    scorer = Scorer(dataset, 1, dataset.declared.protocol("all"))
    queries, galleries = scorer.searches[0]
    save(tmp_path / "f.mat", arrays_of(dataset, queries, "query_") | arrays_of(dataset, galleries[3], "gallery_"))
    words = ("score", "f.mat", "--dataset", "sysu", "--profile", "demo", "--json", "--protocol")
    done = cli(*words, "all")
    saved_draw = scorer.by_draw(Features(np.arange(len(dataset.shots)), features_like(dataset, 8)))[3]
    scores = json.loads(done.out)
    assert scores["map"] == pytest.approx(100 * saved_draw.average_precision.mean())
    assert scores["draws"] == "given"
    assert "one draw" in done.err
    assert cli(*words, "all-full").code == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {n: v[1:] for n, v in a.items()}, "has 1 features of identity 0091 in camera 1"),
        (lambda a: a | {"identities": a["identities"][1:]}, "a row for each identity"),
        (lambda a: a | {"identities": a["identities"] % 7 + 500}, "not those of this test set"),
        (lambda a: {n: v for n, v in a.items() if n != "cameras"}, "lacks the cameras"),
        (lambda a: {"x": a["features"]}, "must hold `paths` and `features`.*It has: x"),
    ],
)
def test_labels_that_do_not_fit_are_refused(generated, tmp_path, change, message):
    dataset = generated.dataset("sysu")
    with pytest.raises(InputError, match=message):
        read_features(save(tmp_path / "f.npz", change(forms(dataset)["labels"])), dataset, 1)


def test_no_code_in_a_file_is_run(generated, tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"features": Folder()}, tmp_path / "f.pt")
    np.savez(tmp_path / "f.npz", paths=np.array([Folder()]), features=np.ones((1, 2)))
    (tmp_path / "f.mat").write_text("<html>")
    for name in ("f.pt", "f.npz", "f.mat"):
        with pytest.raises(InputError, match=name):
            read_features(tmp_path / name, generated.dataset("sysu"), 1)
    assert not (tmp_path / "ran").exists()
