"""Files of test features: ours, and anyone's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from harness.base.errors import InputError, require, some
from harness.base.files import replacing
from harness.base.folders import loosely
from harness.data.index import DatasetIndex
from harness.evaluation.array_files import read_arrays
from harness.evaluation.feature_labels import Placed, by_labels
from harness.evaluation.feature_sides import Side, sides_of
from harness.evaluation.scoring import Features
from harness.spec.dataset import MANIFEST, MODALITIES, whole_dataset
from harness.spec.protocol import Protocol
from harness.workspace.records import TrainedOn

FORMAT = 1


def write_features(file: Path, paths: Sequence[str], vectors: np.ndarray, trained: TrainedOn) -> None:
    seen = {"dataset": trained.dataset, "trained_people": trained.people, "trained_images": trained.images}
    with replacing(file) as temporary, temporary.open("wb") as stream:
        np.savez(stream, format=FORMAT, paths=paths, features=vectors, **seen)  # type: ignore[arg-type]


def read_features(
    file: Path,
    dataset: DatasetIndex,
    trial: int,
    infrared_queries: bool | None = None,
    *,
    protocols: Sequence[Protocol] | None = None,
    in_name_order: bool = False,
) -> Features:
    """Reads features that are to be scored under these `protocols`, or else under all of the dataset's.

    `infrared_queries` and `in_name_order` are what the user states of a file that has no paths.
    """
    arrays = read_arrays(file)
    trained_identities = arrays.get("trained_people", np.array([])).tolist()
    trained_images = arrays.get("trained_images", np.array([])).tolist()
    refuse_leak(TrainedOn(str(arrays.get("dataset")), trained_identities, trained_images), dataset, trial)
    sides = sides_of(file, arrays)
    rows: dict[int, int] = {}
    first_row = 0
    is_one_draw = False
    for side, placed in zip(sides, _place(file, sides, dataset, trial, infrared_queries), strict=True):
        if not (placed.is_order_known or in_name_order):
            _refuse_draws(file, placed, dataset, protocols or dataset.declared.protocols)
        if side.name == "gallery" and (drawn := _as_one_draw(placed, dataset, trial)):
            placed = drawn
            is_one_draw = True
        if twice := rows.keys() & placed.rows.keys():
            raise InputError(f"{file} has two features for {dataset.shots[min(twice)].path}. Keep one.")
        rows |= {shot: first_row + row for shot, row in placed.rows.items()}
        first_row += len(side.vectors)
    vectors = np.concatenate([side.vectors for side in sides]) if len(sides) > 1 else sides[0].vectors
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
    if whole_dataset(trained.dataset) != whole_dataset(dataset.name):
        return
    tested = dataset.identities(test)
    seen = sorted(set(trained.people) & set(tested))
    if not seen:
        return
    if whole_dataset(dataset.name) == MANIFEST:
        where = ""
        remedy = f"If {some(seen)} are other people here, give them other identities in this manifest."
    else:
        where = f" of trial {trial}"
        remedy = "Score each trial with the model trained on it, and name it with --trial."
    raise InputError(
        f"{len(seen)} of the {len(tested)} test identities{where} were in this model's training set. {remedy}"
    )


def _place(
    file: Path, sides: list[Side], dataset: DatasetIndex, trial: int, infrared_queries: bool | None
) -> list[Placed]:
    """Tries each direction that is not ruled out. Paths, cameras and counts may leave only one that fits."""
    test = dataset.split(trial).test
    by_modality = dataset.by_modality(test)
    is_open = infrared_queries is None and any(side.name in ("query", "gallery") and not side.paths for side in sides)
    fitting = []
    errors = []
    for is_infrared in (True, False) if is_open else (bool(infrared_queries),):
        shots = {"": test, **by_modality}
        shots["query"] = by_modality[MODALITIES[is_infrared]]
        shots["gallery"] = by_modality[MODALITIES[not is_infrared]]
        try:
            fitting.append(
                [
                    _by_paths(file, side.paths, dataset, trial)
                    if side.paths
                    else by_labels(file, side, dataset, shots[side.name])
                    for side in sides
                ]
            )
        except InputError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    require(
        len(fitting) == 1,
        f"{file} does not say which features are visible and which infrared. Save paths, or give `score` "
        "--queries visible or --queries infrared, or an Imported row `infrared_queries`.",
    )
    return fitting[0]


def _refuse_draws(file: Path, placed: Placed, dataset: DatasetIndex, protocols: Sequence[Protocol]) -> None:
    """A gallery is drawn by the images' names, so rows in another order would give other galleries."""
    modalities = {dataset.shots[shot].infrared for shot in placed.rows}
    for protocol in protocols:
        if protocol.draws != "none" and (not protocol.infrared_queries) in modalities:
            raise InputError(
                f"{file} has no paths, and its rows are in no known order, so {protocol.name!r} cannot draw its "
                "galleries. Save paths. Or, if each identity's rows in a camera follow the images' names, give "
                "`score` --in-name-order, or an Imported row `in_name_order=True`."
            )


def _as_one_draw(gallery: Placed, dataset: DatasetIndex, trial: int) -> Placed | None:
    """If it has just one image of each identity and camera, that image stands for them all."""
    rows: dict[int, int] = {}
    modalities = {dataset.shots[shot].infrared for shot in gallery.rows}
    shots = [shot for shot in dataset.split(trial).test if dataset.shots[shot].infrared in modalities]
    for group in dataset.by_identity_and_camera(shots).values():
        present = [gallery.rows[shot] for shot in group if shot in gallery.rows]
        if len(present) > 1:
            return None
        if present:
            rows |= dict.fromkeys(group, present[0])
    return Placed(rows) if len(rows) > len(gallery.rows) else None


def _by_paths(file: Path, paths: list[str], dataset: DatasetIndex, trial: int) -> Placed:
    rows = _rows_by_shot(file, paths, dataset, trial, str)
    if not rows and dataset.declared.other_path:
        rows = _rows_by_shot(file, paths, dataset, trial, dataset.declared.other_path)
    return Placed(rows)


def _rows_by_shot(
    file: Path, paths: list[str], dataset: DatasetIndex, trial: int, spell: Callable[[str], str]
) -> dict[int, int]:
    """Matches each path by its longest ending that is a test image, so that absolute and Windows paths work."""
    exact = {spell(dataset.shots[index].path): index for index in dataset.split(trial).test}
    others = {shot.path for shot in dataset.shots} - exact.keys()
    folded = {loosely(path): index for path, index in exact.items()}
    matches: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by shot: the folders skipped, and the row
    for row, path in enumerate(paths):
        parts = path.replace("\\", "/").split("/")
        for skipped in range(len(parts)):
            ending = "/".join(parts[skipped:])
            if ending in others:
                break
            shot = exact.get(ending, folded.get(loosely(ending)))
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
