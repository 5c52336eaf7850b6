import csv
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from harness.base.errors import InputError
from harness.bench.baseline import score_by_loop
from harness.bench.stand_ins import features_like, index_like
from harness.data.index import DatasetIndex, Split
from harness.data.sources import Sources
from harness.evaluation.feature_files import read_features, write_features
from harness.evaluation.metrics import rank, summarise
from harness.evaluation.scoring import Features, Scorer
from harness.spec.dataset import Shot, dataset_named
from tests.helpers import SHARED


def scored(name, protocol, shots, angles):
    dataset = DatasetIndex(
        dataset_named(name),
        None,
        [Shot(str(n), *shot) for n, shot in enumerate(shots)],
        [],
        {1: Split([], range(len(shots)))},
    )
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return Scorer(dataset, 1, dataset_named(name).protocol(protocol))(Features(np.arange(len(shots)), vectors))


def test_ranks_by_hand():
    # In order of similarity the identities are 0, 0, 2, 1, 2: the matches of 2 come third and fifth.
    similarity = np.array([[0.9, 0.8, 0.6, 0.7, 0.5]]).T
    identities = np.array([0, 0, 1, 2, 2])
    by_image = rank(similarity.copy(), np.array([2]), identities, by_identity=False)
    assert by_image.first_match.item() == 3
    assert by_image.average_precision.item() == pytest.approx((1 / 3 + 2 / 5) / 2)
    assert by_image.inverse_negative_penalty.item() == pytest.approx(2 / 5)
    assert rank(similarity.copy(), np.array([2]), identities, by_identity=True).first_match == 2


def test_a_tie_counts_against_the_model():
    assert rank(np.ones((4, 1)), np.array([0]), np.arange(4), by_identity=False).first_match == 4


@pytest.mark.parametrize(("camera", "rank1"), [("3", 100), ("6", 0)])
def test_camera_3_query_ignores_camera_2_gallery(camera, rank1):
    shots = [("a", camera, True), ("b", "2", False), ("a", "1", False)]
    assert scored("sysu", "all", shots, [0, 0.1, 0.2]).rank1 == rank1


def test_llcm_ignores_the_same_identity_in_the_same_camera():
    shots = [("a", "1", True), ("a", "1", False), ("b", "1", False), ("a", "2", False)]
    assert scored("llcm", "i2v", shots, [0, 0.1, 0.2, 0.3]).map == 50


@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(2, 600), st.booleans())
def test_ranks_agree_with_a_loop_and_with_scikit_learn(seed, identities, size, by_identity):
    random = np.random.default_rng(seed)
    gallery = np.sort(random.integers(identities, size=size))
    queries = random.integers(identities + 1, size=9)
    similarity = random.random((9, size))
    ignored = random.random((9, size)) < 0.2
    queries[0] = gallery[0]
    ignored[0] = False
    ranked = rank(np.where(ignored, -np.inf, similarity).T.copy(), queries, gallery, by_identity=by_identity)
    expected = score_by_loop(similarity, ignored, queries, gallery, by_identity=by_identity)
    assert summarise(ranked)[[0, 9, -2, -1]] == pytest.approx(expected)
    assert ranked.average_precision[0] == pytest.approx(average_precision_score(gallery == queries[0], similarity[0]))


@pytest.mark.parametrize("name", ["sysu", "regdb", "llcm"])
def test_every_protocol_matches_the_fields_evaluators(name, data_root, stand_in, tmp_path, cli):
    file = tmp_path / "features.npz"
    stand_in("features", name, 1, file)
    dataset = Sources(tmp_path, data_root).dataset(name)
    with (SHARED / "protocols/expected_scores.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row.pop("dataset") == name]
    assert rows
    for row in rows:
        protocol = row.pop("protocol")
        trial = int(row.pop("trial") or 1)
        scores = Scorer(dataset, trial, dataset_named(name).protocol(protocol))(read_features(file, dataset, trial))
        expected = {key: float(value) for key, value in row.items() if value}
        assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.01), protocol
        assert (scores.draws == "official") == ("official" in protocol)
    done = cli(
        "score", file, "--dataset", name, "--protocol", protocol, "--trial", trial, "--data-root", data_root, "--json"
    )
    assert json.loads(done.out)["map"] == scores.map


def test_scores_by_identity_add_up_to_the_whole(generated):
    dataset = generated.dataset("sysu")
    features = Features(np.arange(len(dataset.shots)), features_like(dataset, 8))
    scorer = Scorer(dataset, 1, dataset.declared.headline)
    by_identity = scorer.by_identity(features)
    assert by_identity.people == dataset.identities(dataset.split(1).test)
    whole = {metric: np.average(values, weights=by_identity.queries) for metric, values in by_identity.scores.items()}
    assert whole == pytest.approx(scorer(features).by_name(), abs=1e-3)


def test_scoring_works_in_bounded_memory():
    dataset = index_like("sysu", 2)
    features = Features(np.arange(len(dataset.shots)), features_like(dataset, 16))
    scorer = Scorer(dataset, 1, dataset_named("sysu").protocol("all-full"))
    tracemalloc.start()
    scores = scorer(features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.queries * scores.gallery  # a quarter of the similarity matrix


@pytest.fixture
def regdb(generated):
    dataset = generated.dataset("regdb")
    return dataset, [shot.path for shot in dataset.shots], features_like(dataset, 8)


def test_a_model_is_refused_on_another_trials_test_identities(regdb, tmp_path):
    dataset, paths, vectors = regdb
    file = tmp_path / "f.npz"
    write_features(file, paths, vectors, dataset.trained_on(1))
    assert read_features(file, dataset, 1).shots.tolist() == dataset.split(1).test
    with pytest.raises(InputError, match=r"\d+ of the 30 test identities of trial 2 were in this model's training set"):
        read_features(file, dataset, 2)


@pytest.mark.parametrize(
    "respell",
    [str.lower, str.encode, "./{}".format, "/data/RegDB/{}".format, lambda path: "C:\\" + path.replace("/", "\\")],
)
def test_paths_are_matched_however_they_are_spelt_and_ordered(regdb, tmp_path, respell):
    dataset, paths, vectors = regdb
    file = tmp_path / "f.npz"
    np.savez(file, Paths=[respell(path) for path in paths[::-1]], features=vectors[::-1])
    assert np.array_equal(read_features(file, dataset, 1).vectors, vectors[dataset.split(1).test])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p, v, i: {"paths": p, "features": np.where(np.arange(len(v))[:, None] == i, np.nan, v)}, "not finite"),
        (lambda p, v, i: {"paths": p, "features": np.ones_like(v)}, "the same feature"),
        (lambda p, v, i: {"paths": p, "features": v.T}, "a row for each path"),
        (lambda p, v, i: {"paths": np.array(p, dtype=object), "features": v}, "plain arrays"),
        (lambda p, v, i: {"text": p, "features": v}, "must hold `paths` and `features`"),
        (lambda p, v, i: {"paths": [*p, p[i]], "features": v[[*range(len(v)), 0]]}, "two features for"),
        (lambda p, v, i: {"paths": p[:i] + p[i + 1 :], "features": np.delete(v, i, 0)}, "1 of the 300 images"),
    ],
)
def test_broken_features_are_refused(regdb, tmp_path, spoil, message):
    dataset, paths, vectors = regdb
    file = tmp_path / "f.npz"
    np.savez(file, **spoil(paths, vectors, dataset.split(1).test[5]))
    with pytest.raises(InputError, match=message):
        Scorer(dataset, 1, dataset_named("regdb").protocol("i2v"))(read_features(file, dataset, 1))


def test_a_score_near_chance_is_flagged(manifest, tmp_path, cli):
    paths = [shot.path for shot in Sources(tmp_path, manifest=manifest).dataset("manifest").shots]
    np.savez(tmp_path / "f.npz", paths=paths, features=np.random.default_rng(1).standard_normal((len(paths), 8)))
    done = cli("score", "f.npz", "--dataset", manifest, "--protocol", "v2i")
    assert done.code == 0
    assert "near chance" in done.err
