"""Every built-in protocol on small made-up indexes, against a plain loop that shares no code with ours."""

import random

import numpy as np
import pytest
from scipy.io import savemat

from harness import Protocol, Shot
from harness.data.index import DatasetIndex, Split
from harness.evaluation.scoring import Features, Scorer
from harness.spec.dataset import dataset_named

IDENTITIES = 25


def made_up(name, folder):
    chance = np.random.default_rng(1)
    shots = []
    permutations = {}
    for identity in range(1, IDENTITIES + 1):
        for camera in range(1, 7):
            if chance.random() >= 0.7:
                continue
            modalities = [camera in (3, 6)] if name == "sysu" else [False, True]
            for infrared in modalities:
                count = int(chance.integers(10, 14) if name == "sysu" and not infrared else chance.integers(1, 4))
                paths = (f"{infrared}/cam{camera}/{identity:04d}/{n:04d}.jpg" for n in range(count))
                shots += [Shot(path, f"{identity:04d}", str(camera), infrared) for path in paths]
                permutations[camera, identity] = np.array([chance.permutation(count) + 1 for _ in range(10)])
    cells = np.empty((6, 1), object)
    for camera in range(1, 7):
        by_identity = np.empty((IDENTITIES, 1), object)
        for identity in range(1, IDENTITIES + 1):
            by_identity[identity - 1, 0] = permutations.get((camera, identity), np.zeros((10, 0)))
        cells[camera - 1, 0] = by_identity
    (folder / "exp").mkdir()
    savemat(folder / "exp/rand_perm_cam.mat", {"rand_perm_cam": cells})
    shots.sort()
    centres = chance.standard_normal((IDENTITIES + 1, 6))
    vectors = np.array([centres[int(shot.person)] + 0.8 * chance.standard_normal(6) for shot in shots])
    index = DatasetIndex(dataset_named(name), folder, shots, [], {1: Split([], list(range(len(shots))))})
    return index, vectors, permutations


def by_loop(queries, gallery, vector_of, is_ignored, by_identity):
    scores = []
    for query in queries:
        ranked = sorted(gallery, key=lambda shot: -vector_of[shot] @ vector_of[query])
        identities = [shot.person for shot in ranked if not is_ignored(query, shot)]
        places = [place for place, identity in enumerate(identities, 1) if identity == query.person]
        if places:
            if by_identity:
                identities = list(dict.fromkeys(identities))
            first = identities.index(query.person) + 1
            precisions = [n / place for n, place in enumerate(places, 1)]
            scores.append([first <= 1, first <= 5, sum(precisions) / len(precisions), precisions[-1]])
    return 100 * np.mean(scores, axis=0)


def galleries_of(name, protocol, pool, permutations):
    if name == "regdb" or "full" in protocol:
        return [pool]
    folders = {}
    for identity, camera in sorted({(shot.person, shot.camera) for shot in pool}):
        folders[identity, camera] = [shot for shot in pool if shot.person == identity and shot.camera == camera]
    galleries = []
    for draw in range(10):
        if "official" in protocol:
            count = 10 if "10shot" in protocol else 1
            gallery = []
            for (identity, camera), folder in folders.items():
                numbers = permutations[int(camera), int(identity)][draw][:count]
                gallery += [folder[number - 1] for number in numbers]
        else:
            random.seed(draw)
            gallery = [random.choice(folder) for folder in folders.values()]
        galleries.append(gallery)
    return galleries


def expected(name, protocol, shots, vector_of, permutations):
    infrared_queries = not protocol.startswith("v2i")
    queries = [shot for shot in shots if shot.infrared == infrared_queries]
    pool = [shot for shot in shots if shot.infrared != infrared_queries]
    if "indoor" in protocol:
        pool = [shot for shot in pool if shot.camera in ("1", "2")]
    galleries = galleries_of(name, protocol, pool, permutations)

    def is_ignored(query, shot):
        if name == "sysu":
            return query.camera == "3" and shot.camera == "2"
        return name == "llcm" and query.person == shot.person and query.camera == shot.camera

    pairs = [(gallery, queries) if "transposed" in protocol else (queries, gallery) for gallery in galleries]
    return np.mean([by_loop(*pair, vector_of, is_ignored, name != "regdb") for pair in pairs], axis=0)


def unit_vectors(index, vectors):
    return {shot: vector / np.linalg.norm(vector) for shot, vector in zip(index.shots, vectors, strict=True)}


def ours(index, vectors, protocol):
    scores = Scorer(index, 1, protocol)(Features(np.arange(len(vectors)), vectors))
    return pytest.approx([scores.rank1, scores.rank5, scores.map, scores.minp], abs=0.01)


@pytest.mark.parametrize("name", ["sysu", "regdb", "llcm"])
def test_seeded_official_full_and_transposed_galleries_score_as_a_plain_loop_does(name, tmp_path):
    index, vectors, permutations = made_up(name, tmp_path)
    vector_of = unit_vectors(index, vectors)
    seen = set()
    for protocol in index.declared.protocols:
        scores = expected(name, protocol.name, index.shots, vector_of, permutations)
        assert list(scores) == ours(index, vectors, protocol), protocol.name
        seen.add(round(scores[2], 2))
    assert len(seen) == len(index.declared.protocols)


def test_a_rule_of_ones_own_can_treat_the_same_identity_and_others_differently(tmp_path):
    def rule(query_camera, gallery_camera, same_person):
        return query_camera == gallery_camera if same_person else int(query_camera) > int(gallery_camera) + 1

    def is_ignored(query, shot):
        return rule(query.camera, shot.camera, query.person == shot.person)

    index, vectors, _ = made_up("llcm", tmp_path)
    queries = [shot for shot in index.shots if shot.infrared]
    gallery = [shot for shot in index.shots if not shot.infrared]
    scores = by_loop(queries, gallery, unit_vectors(index, vectors), is_ignored, by_identity=False)
    assert list(scores) == ours(index, vectors, Protocol("own", "", True, ignores=rule))
