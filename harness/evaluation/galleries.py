"""Which images a protocol uses as queries, and which as each of its galleries."""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from harness.base.errors import InputError, MissingData
from harness.data.index import DatasetIndex
from harness.spec.protocol import Protocol

DRAWS = 10
OFFICIAL_DRAWS = "exp/rand_perm_cam.mat"


class Search(NamedTuple):
    """Indices into the dataset's shots."""

    queries: np.ndarray
    galleries: list[np.ndarray]


def searches(dataset: DatasetIndex, trial: int, protocol: Protocol) -> list[Search]:
    queries = []
    folders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in dataset.split(trial).test:
        shot = dataset.shots[index]
        if shot.infrared == protocol.infrared_queries:
            queries.append(index)
        elif not protocol.cameras or shot.camera in protocol.cameras:
            folders[shot.person, shot.camera].append(index)
    folders = {key: sorted(folders[key], key=lambda index: dataset.shots[index].path) for key in sorted(folders)}

    if protocol.draws == "seeded":
        galleries = [list(map(random.Random(draw).choice, folders.values())) for draw in range(DRAWS)]
    elif protocol.draws == "official":
        galleries = _official_draws(dataset, folders, protocol.shots)
    else:
        galleries = [[index for folder in folders.values() for index in folder]]
    if protocol.transposed:
        return [Search(np.array(gallery), [np.array(queries)]) for gallery in galleries]
    return [Search(np.array(queries), [np.array(gallery) for gallery in galleries])]


def _official_draws(dataset: DatasetIndex, folders: dict[tuple[str, str], list[int]], shots: int) -> list[list[int]]:
    from scipy.io import loadmat

    file = dataset.folder / OFFICIAL_DRAWS
    if not file.is_file():
        raise MissingData(f"The official draws need {file}. Get it from github.com/wuancong/SYSU-MM01.")
    galleries: list[list[int]] = [[] for _ in range(DRAWS)]
    try:
        by_camera = loadmat(file)["rand_perm_cam"].ravel()
        for (person, camera), folder in folders.items():
            permutations = by_camera[int(camera) - 1].ravel()[int(person) - 1]
            for gallery, permutation in zip(galleries, permutations, strict=True):
                gallery += [folder[position - 1] for position in permutation[:shots]]
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise InputError(f"{file} does not hold the official draws of these images ({error}). Get it again.") from error
    return galleries
