"""Features as other code saves them."""

import json
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from harness import InputError
from harness.bench.stand_ins import features_like
from harness.evaluation.feature_files import read_features
from harness.evaluation.feature_sides import NAMES, PREFIXES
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


def paths_of(dataset, shots):
    return np.array([dataset.shots[i].path for i in shots])


@pytest.mark.parametrize("name", ["regdb", "llcm"])
def test_a_direction_that_the_labels_leave_open_must_be_stated(generated, tmp_path, name):
    dataset = generated.dataset(name)
    visible, infrared = dataset.by_modality(dataset.split(1).test).values()
    file = save(tmp_path / "f.npz", arrays_of(dataset, visible, "query_") | arrays_of(dataset, infrared, "gall_"))
    features = read_features(file, dataset, 1, infrared_queries=False)
    assert np.array_equal(features.vectors, features_like(dataset, 8)[features.shots])
    with pytest.raises(InputError, match="--queries visible"):
        read_features(file, dataset, 1)


def test_score_guesses_neither_a_direction_nor_a_trial(generated, cli, tmp_path):
    dataset = generated.dataset("regdb")
    visible, infrared = dataset.by_modality(dataset.split(1).test).values()
    labelled = arrays_of(dataset, infrared, "q_") | arrays_of(dataset, visible, "g_")
    save(tmp_path / "labels.npz", labelled)
    save(
        tmp_path / "paths.npz",
        labelled | {"q_paths": paths_of(dataset, infrared), "g_paths": paths_of(dataset, visible)},
    )
    every = Features(np.arange(len(dataset.shots)), features_like(dataset, 8))
    due = {name: Scorer(dataset, 1, dataset.declared.protocol(name))(every).map for name in ("v2i", "i2v")}
    assert due["v2i"] != due["i2v"]

    words = ("--dataset", "regdb", "--profile", "demo", "--json", "--protocol", "v2i")
    assert "Give --trial" in cli("score", "paths.npz", *words).err
    words += ("--trial", 1)
    assert json.loads(cli("score", "paths.npz", *words).out)["map"] == due["v2i"]
    assert "--queries" in cli("score", "labels.npz", *words).err
    assert json.loads(cli("score", "labels.npz", *words, "--queries", "infrared").out)["map"] == due["v2i"]


def test_mixed_up_rows_without_paths_are_scored_only_where_no_gallery_is_drawn(generated, tmp_path):
    dataset = generated.dataset("sysu")
    by_name = sorted(dataset.split(1).test, key=lambda i: dataset.shots[i].path.split("/")[::-1])
    file = save(tmp_path / "f.npz", arrays_of(dataset, by_name))
    with pytest.raises(InputError, match="no known order, so 'all' cannot draw"):
        read_features(file, dataset, 1)
    read_features(file, dataset, 1, protocols=[dataset.declared.protocol("all-full")])
    stated = read_features(file, dataset, 1, in_name_order=True)
    assert np.array_equal(stated.vectors, features_like(dataset, 8)[stated.shots])


def test_llcm_in_the_order_of_its_index_gets_the_reference_score(stand_in, data_root, cli, tmp_path):
    """Its makers' extractor saves the index's own labels, and the cameras from the files' names."""
    stand_in("features", "llcm", 0, tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as stored:
        by_name = dict(zip((path.rpartition("/")[2] for path in stored["paths"]), stored["features"], strict=True))
    words = ("--dataset", "llcm", "--data-root", data_root, "--protocol", "i2v", "--json")
    arrays = {}
    for side, modality in {"query": "nir", "gallery": "vis"}.items():
        lines = [line.split() for line in (data_root / f"LLCM/idx/test_{modality}.txt").read_text().splitlines()]
        names = [path.rpartition("/")[2] for path, _ in lines]
        arrays[f"{side}_f"] = np.array([by_name[name] for name in names])
        arrays[f"{side}_label"] = np.array([int(label) for _, label in lines])
        arrays[f"{side}_cam"] = np.array([int(name.split("_c")[1][:2]) for name in names])
    arrays["gallery_label"] = np.array([int(name[:4]) for name in names])  # true labels serve as well
    save(tmp_path / "listed.mat", arrays)
    scores = json.loads(cli("score", "listed.mat", *words).out)
    assert scores == json.loads(cli("score", "all.npz", *words).out)


CONTAINERS = {
    "arrays.npz": lambda file, arrays: np.savez(file, **arrays),
    "packed.npz": lambda file, arrays: np.savez_compressed(file, **arrays),
    "arrays.mat": lambda file, arrays: savemat(file, arrays, do_compression=True),
    "arrays.pt": lambda file, arrays: torch.save(arrays, file),
    "tensors.pt": save,
    "rows.pth": lambda file, arrays: torch.save({name: as_rows(array) for name, array in arrays.items()}, file),
}


def as_rows(array):
    if array.ndim == 1:
        return array.tolist()
    return list(torch.from_numpy(array).bfloat16().requires_grad_())


@given(
    container=st.sampled_from(list(CONTAINERS)),
    dtype=st.sampled_from(["float16", "float32", "float64", "uint8", "int64", "bool"]),
    layout=st.sampled_from(["one set", "two sides", "by path"]),
    names=st.tuples(*map(st.sampled_from, NAMES.values())),
    prefixes=st.tuples(st.sampled_from(PREFIXES["query"]), st.sampled_from(PREFIXES["gallery"])),
    case=st.sampled_from([str.lower, str.title]),
    seed=st.integers(0, 99),
)
def test_order_container_dtype_and_names_never_change_a_score(
    generated, tmp_path_factory, container, dtype, layout, names, prefixes, case, seed
):
    dataset = generated.dataset("sysu")
    signs = features_like(dataset, 32) > 0  # which every dtype holds exactly
    shots = np.random.default_rng(seed).permutation(dataset.split(1).test).tolist()

    def side(prefix, shots):
        _, identities, cameras = arrays_of(dataset, shots).values()
        arrays = signs[shots].astype(dtype), paths_of(dataset, shots), identities, cameras
        return {case(prefix + name): array for name, array in zip(names, arrays, strict=True)}

    if layout == "two sides":
        visible, infrared = dataset.by_modality(shots).values()
        arrays = side(prefixes[0], infrared) | side(prefixes[1], visible)
    elif layout == "by path" and not container.endswith(".mat"):
        arrays = dict(zip(paths_of(dataset, shots).tolist(), signs[shots].astype(dtype), strict=True))
    else:
        arrays = side("", shots)
    file = tmp_path_factory.getbasetemp() / container
    CONTAINERS[container](file, arrays)
    scorer = Scorer(dataset, 1, dataset.declared.headline)
    assert scorer(read_features(file, dataset, 1)) == scorer(Features(np.arange(len(signs)), signs))


@pytest.mark.parametrize("container", ["packed.npz", "arrays.mat", "arrays.pt"])
def test_a_damaged_file_is_one_line_and_never_a_traceback(generated, tmp_path, container):
    dataset = generated.dataset("sysu")
    file = tmp_path / container
    CONTAINERS[container](file, forms(dataset)["paths"])
    whole = file.read_bytes()
    refused = 0
    for place in np.linspace(0, len(whole) - 9, 25, dtype=int):
        for damaged in (whole[:place], whole[:place] + b"\xff" * 8 + whole[place + 8 :]):
            file.write_bytes(damaged)
            try:
                read_features(file, dataset, 1)
            except InputError:
                refused += 1
    assert refused >= 25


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

    with_paths = {"query_path": paths_of(dataset, queries), "gallery_path": paths_of(dataset, galleries[3])}
    save(
        tmp_path / "f.mat",
        arrays_of(dataset, queries, "query_") | arrays_of(dataset, galleries[3], "gallery_") | with_paths,
    )
    assert cli(*words, "all").out == done.out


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
