"""k-reciprocal re-ranking, against its authors' code and against the paper's equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import InputError
from harness.bench.baseline import score_by_loop
from harness.bench.stand_ins import features_like, index_like
from harness.evaluation.reranking import Reranker
from harness.evaluation.scoring import Features, Scorer
from harness.execution.prepare import Preparation
from harness.execution.tasks import WorkerContext
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from harness.spec.artifacts import Row, Table, columns
from tests.helpers import BASE

# From python-version/re_ranking_ranklist.py of github.com/zhunzhong07/person-re-ranking at 278f2c7, given the Euclidean
# distances of unit(0, 100), cut after 60: queries 0, 7, 33 and 59 against gallery images 0, 5, 21 and 39, and the sum.
RELEASED = [
    [0.21244, 0.69011, 0.66523, 0.76047],
    [0.80834, 0.81175, 0.71994, 0.73498],
    [0.75603, 0.85249, 0.24252, 0.64770],
    [0.74616, 0.81633, 0.62841, 0.69801],
]
RELEASED_SUM = 1763.6686


def unit(seed, count):
    random = np.random.default_rng(seed)
    centres = random.standard_normal((12, 16))
    vectors = (centres[np.arange(count) % 12] + random.standard_normal((count, 16))).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def by_the_equations(queries, gallery):
    vectors = np.r_[queries, gallery].astype(float)
    distance = ((vectors[:, None] - vectors) ** 2).sum(axis=2)
    distance /= distance.max(axis=1, keepdims=True)
    order = distance.argsort(axis=1).tolist()

    def reciprocal(k):
        return [{j for j in nearest[:k] if i in order[j][:k]} for i, nearest in enumerate(order)]

    full = reciprocal(21)
    half = reciprocal(11)
    encoded = np.zeros_like(distance)
    for i, neighbours in enumerate(full):
        expanded = set(neighbours)
        for j in neighbours:
            if len(half[j] & neighbours) > 2 / 3 * len(half[j]):
                expanded |= half[j]
        members = list(expanded)
        encoded[i, members] = np.exp(-distance[i, members]) / np.exp(-distance[i, members]).sum()
    encoded = np.array([encoded[nearest[:6]].mean(axis=0) for nearest in order])
    of_queries = encoded[: len(queries), None]
    of_gallery = encoded[len(queries) :]
    jaccard = 1 - np.minimum(of_queries, of_gallery).sum(axis=2) / np.maximum(of_queries, of_gallery).sum(axis=2)
    return 0.7 * jaccard + 0.3 * distance[: len(queries), len(queries) :]


def test_it_gives_the_released_codes_distances():
    queries, gallery = np.split(unit(0, 100), [60])
    distances = Reranker(queries, 40)(gallery).T
    np.testing.assert_allclose(distances[np.ix_([0, 7, 33, 59], [0, 5, 21, 39])], RELEASED, atol=1e-5)
    assert distances.sum() == pytest.approx(RELEASED_SUM, abs=1e-3)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 50), st.integers(1, 40), st.integers(1, 40))
def test_each_gallery_is_reranked_as_if_it_were_the_only_one(seed, count, first, second):
    queries, *galleries = np.split(unit(seed, count + first + second), [count, count + first])
    reranker = Reranker(queries, max(first, second))
    for gallery in galleries:
        np.testing.assert_allclose(reranker(gallery).T, by_the_equations(queries, gallery), atol=1e-5)


def test_a_reranked_protocol_is_labelled_and_keeps_its_draws_and_camera_rule(generated):
    dataset = generated.dataset("sysu")
    features = Features(np.arange(len(dataset.shots)), features_like(dataset, 8))
    scorer = Scorer(dataset, 1, dataset.declared.protocol("indoor-reranked"))
    queries, galleries = scorer.searches[0]
    cameras = np.array([shot.camera for shot in dataset.shots])
    expected = []
    for gallery in galleries:
        ignored = (cameras[queries] == "3")[:, None] & (cameras[gallery] == "2")
        similarity = -by_the_equations(features.unit(queries), features.unit(gallery))
        expected.append(
            score_by_loop(similarity, ignored, scorer.identities[queries], scorer.identities[gallery], by_identity=True)
        )
    scores = scorer(features)
    assert [scores.rank1, scores.rank10, scores.map, scores.minp] == pytest.approx(np.mean(expected, axis=0), abs=0.1)
    assert scorer.protocol.title == "indoor search, re-ranked"


def test_too_many_images_are_refused():
    dataset = index_like("sysu", scale=10)
    with pytest.raises(InputError, match="limit of 30,000"):
        Scorer(dataset, 1, dataset.declared.protocol("all-reranked"))


def test_too_many_images_are_refused_before_anything_trains(generated, workspace, monkeypatch):
    monkeypatch.setattr("harness.evaluation.scoring.MOST_RERANKED", 50)
    table = Table(id="mine/table1", title="", rows=(Row("Base", BASE),), columns=columns("sysu", "all all-reranked"))
    jobs = Resolver(Choices(profile="demo"), generated).jobs([Target.of(table)])
    with pytest.raises(InputError, match=r"Re-ranking \d+ images is past the limit of 50"):
        Preparation(list(jobs[0].first_specs().values()), [], jobs).check(WorkerContext(workspace, generated))
