"""Files of test features: ours, and anyone's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from harness.base.errors import InputError, some
from harness.base.files import replacing
from harness.data.index import DatasetIndex
from harness.evaluation.array_files import read_arrays
from harness.evaluation.feature_labels import by_labels
from harness.evaluation.scoring import Features
from harness.spec.dataset import MANIFEST
from harness.workspace.records import TrainedOn

FORMAT = 1


def write_features(file: Path, paths: Sequence[str], vectors: np.ndarray, trained: TrainedOn) -> None:
    seen = {"dataset": trained.dataset, "trained_people": trained.people, "trained_images": trained.images}
    with replacing(file) as temporary, temporary.open("wb") as stream:
        np.savez(stream, format=FORMAT, paths=paths, features=vectors, **seen)  # type: ignore[arg-type]


def read_features(file: Path, dataset: DatasetIndex, trial: int, infrared_queries: bool | None = None) -> Features:
    """`infrared_queries` tells the modalities of a file that has queries and a gallery, and no paths."""
    arrays = read_arrays(file)
    trained_identities = arrays.get("trained_people", np.array([])).tolist()
    trained_images = arrays.get("trained_images", np.array([])).tolist()
    refuse_leak(TrainedOn(str(arrays.get("dataset")), trained_identities, trained_images), dataset, trial)
    if {"paths", "features"} <= arrays.keys():
        rows, vectors = _by_paths(file, arrays["paths"].reshape(-1), arrays["features"], dataset, trial)
        is_one_draw = False
    else:
        rows, vectors, is_one_draw = by_labels(file, arrays, dataset, trial, infrared_queries)
    shots = np.array(sorted(rows), dtype=int)
    features = Features(shots, vectors[[rows[shot] for shot in shots]].astype(np.float32, copy=False), is_one_draw)
    unusable = features.unusable()
    if len(unusable):
        named = some(dataset.shots[index].path for index in unusable)
        raise InputError(f"The feature of {named} in {file} is zero or not finite. The model that made it is broken.")
    if modality := features.constant_modality(dataset):
        raise InputError(f"Every {modality} image has the same feature in {file}. The model that made it is dead.")
    return features


def refuse_leak(trained: TrainedOn, dataset: DatasetIndex, trial: int) -> None:
    test = dataset.split(trial).test
    if dataset.contents:
        trained_images = set(trained.images)
        leaked = [dataset.shots[index].path for index in test if dataset.contents.of_each[index] in trained_images]
        if leaked:
            raise InputError(
                f"This model was trained on the test images {some(leaked)}. Test it on identities it has not seen."
            )
    if trained.dataset != dataset.name:
        return
    tested = dataset.identities(test)
    seen = sorted(set(trained.people) & set(tested))
    if not seen:
        return
    if dataset.name == MANIFEST:
        where = ""
        remedy = f"If {some(seen)} are other people here, give them other identities in this manifest."
    else:
        where = f" of trial {trial}"
        remedy = "Score each trial with the model trained on it, and name it with --trial."
    raise InputError(
        f"{len(seen)} of the {len(tested)} test identities{where} were in this model's training set. {remedy}"
    )


def _by_paths(
    file: Path, paths: np.ndarray, vectors: np.ndarray, dataset: DatasetIndex, trial: int
) -> tuple[dict[int, int], np.ndarray]:
    if paths.dtype.kind not in "US":
        raise InputError(
            f"`paths` in {file} must hold text, not {paths.dtype}. Save plain arrays: numpy.array(paths, dtype=str)."
        )
    if vectors.dtype.kind not in "fiu" or vectors.ndim != 2 or len(vectors) != len(paths):
        raise InputError(
            f"`features` in {file} must be numbers with one row for each of its {len(paths)} paths, "
            f"not {vectors.dtype} of shape {vectors.shape}."
        )
    if paths.dtype.kind == "S":
        paths = np.char.decode(paths, "utf-8")
    rows = _rows_by_shot(file, paths, dataset, trial, str)
    if not rows and dataset.declared.other_path:
        rows = _rows_by_shot(file, paths, dataset, trial, dataset.declared.other_path)
    return rows, vectors


def _rows_by_shot(
    file: Path, paths: np.ndarray, dataset: DatasetIndex, trial: int, spell: Callable[[str], str]
) -> dict[int, int]:
    """Matches each path by its longest ending that is a test image, so that absolute and Windows paths work."""
    exact = {spell(dataset.shots[index].path): index for index in dataset.split(trial).test}
    others = {shot.path for shot in dataset.shots} - exact.keys()
    folded = {path.casefold(): index for path, index in exact.items()}
    matches: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by shot: the folders skipped, and the row
    for row, path in enumerate(paths.tolist()):
        parts = path.strip().replace("\\", "/").split("/")
        for skipped in range(len(parts)):
            ending = "/".join(parts[skipped:])
            if ending in others:
                break
            shot = exact.get(ending, folded.get(ending.casefold()))
            if shot is not None:
                matches[shot].append((skipped, row))
                break
    rows = {}
    for shot, candidates in matches.items():
        whole_paths = sum(skipped == 0 for skipped, _ in candidates)
        if len(candidates) > 1 and whole_paths != 1:
            raise InputError(f"{file} has two features for {dataset.shots[shot].path}. Keep one.")
        _, rows[shot] = min(candidates)
    return rows
