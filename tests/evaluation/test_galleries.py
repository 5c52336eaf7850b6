"""Every built-in protocol on small made-up indexes, against a plain loop that shares no code with ours."""

import random

import numpy as np
import pytest
from scipy.io import savemat

from harness import Protocol, Shot
from harness.data.index import DatasetIndex, Split
from harness.evaluation.scoring import Features, Scorer
from harness.spec.dataset import dataset_named

PEOPLE = 25


def made_up(name, folder):
    chance, shots, permutations = np.random.default_rng(1), [], {}
    for person in range(1, PEOPLE + 1):
        for camera in range(1, 7):
            modalities = [camera in (3, 6)] if name == "sysu" else [False, True]
            for infrared in modalities if chance.random() < 0.7 else []:
                count = int(chance.integers(10, 14) if name == "sysu" and not infrared else chance.integers(1, 4))
                paths = (f"{infrared}/cam{camera}/{person:04d}/{n:04d}.jpg" for n in range(count))
                shots += [Shot(path, f"{person:04d}", str(camera), infrared) for path in paths]
                permutations[camera, person] = np.array([chance.permutation(count) + 1 for _ in range(10)])
    cells = np.empty((6, 1), object)
    for camera in range(1, 7):
        cells[camera - 1, 0] = by_person = np.empty((PEOPLE, 1), object)
        for person in range(1, PEOPLE + 1):
            by_person[person - 1, 0] = permutations.get((camera, person), np.zeros((10, 0)))
    (folder / "exp").mkdir()
    savemat(folder / "exp/rand_perm_cam.mat", {"rand_perm_cam": cells})
    shots.sort()
    centres = chance.standard_normal((PEOPLE + 1, 6))
    vectors = np.array([centres[int(shot.person)] + 0.8 * chance.standard_normal(6) for shot in shots])
    index = DatasetIndex(dataset_named(name), folder, shots, [], {1: Split([], list(range(len(shots))))})
    return index, vectors, permutations


def by_loop(queries, gallery, vector_of, is_ignored, by_person):
    scores = []
    for query in queries:
        ranked = sorted(gallery, key=lambda shot: -vector_of[shot] @ vector_of[query])
        people = [shot.person for shot in ranked if not is_ignored(query, shot)]
        places = [place for place, person in enumerate(people, 1) if person == query.person]
        if places:
            first = (list(dict.fromkeys(people)) if by_person else people).index(query.person) + 1
            precisions = [n / place for n, place in enumerate(places, 1)]
            scores.append([first <= 1, first <= 5, sum(precisions) / len(precisions), precisions[-1]])
    return 100 * np.mean(scores, axis=0)


def expected(name, protocol, shots, vector_of, permutations):
    infrared_queries = not protocol.startswith("v2i")
    queries = [shot for shot in shots if shot.infrared == infrared_queries]
    pool = [s for s in shots if s.infrared != infrared_queries and ("indoor" not in protocol or s.camera in "12")]
    folders = [[s for s in pool if (s.person, s.camera) == key] for key in sorted({(s.person, s.camera) for s in pool})]
    galleries = []
    for draw in range(10):
        if name == "regdb" or "full" in protocol:
            galleries = [pool]
        elif "official" in protocol:
            count = 10 if "10shot" in protocol else 1
            picks = ((own, permutations[int(own[0].camera), int(own[0].person)][draw][:count]) for own in folders)
            galleries.append([own[number - 1] for own, numbers in picks for number in numbers])
        else:
            random.seed(draw)
            galleries.append([random.choice(own) for own in folders])

    def is_ignored(query, shot):
        if name == "sysu":
            return query.camera == "3" and shot.camera == "2"
        return name == "llcm" and query.person == shot.person and query.camera == shot.camera

    pairs = [(gallery, queries) if "transposed" in protocol else (queries, gallery) for gallery in galleries]
    return np.mean([by_loop(*pair, vector_of, is_ignored, name != "regdb") for pair in pairs], axis=0)


def unit_vectors(index, vectors):
    return {shot: vector / np.linalg.norm(vector) for shot, vector in zip(index.shots, vectors, strict=True)}


def ours(index, vectors, protocol):
    found = Scorer(index, 1, protocol)(Features(np.arange(len(vectors)), vectors))
    return pytest.approx([found.rank1, found.rank5, found.map, found.minp], abs=0.01)


@pytest.mark.parametrize("name", ["sysu", "regdb", "llcm"])
def test_seeded_official_full_and_transposed_galleries_score_as_a_plain_loop_does(name, tmp_path):
    index, vectors, permutations = made_up(name, tmp_path)
    vector_of, seen = unit_vectors(index, vectors), set()
    for protocol in index.declared.protocols:
        scores = expected(name, protocol.name, index.shots, vector_of, permutations)
        assert list(scores) == ours(index, vectors, protocol), protocol.name
        seen.add(round(scores[2], 2))
    assert len(seen) == len(index.declared.protocols)


def test_a_rule_of_ones_own_can_treat_the_same_person_and_others_differently(tmp_path):
    def rule(query_camera, gallery_camera, same_person):
        return query_camera == gallery_camera if same_person else int(query_camera) > int(gallery_camera) + 1

    index, vectors, _ = made_up("llcm", tmp_path)
    queries, gallery = ([shot for shot in index.shots if shot.infrared == wanted] for wanted in (True, False))
    scores = by_loop(
        queries,
        gallery,
        unit_vectors(index, vectors),
        lambda q, g: rule(q.camera, g.camera, q.person == g.person),
        False,
    )
    assert list(scores) == ours(index, vectors, Protocol("own", "", True, ignores=rule))
