"""Feature files: `.npz` archives with `paths` and `features`, ours or anyone's."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from harness.base.errors import InputError, some
from harness.base.files import replacing
from harness.data.index import DatasetIndex
from harness.evaluation.scoring import Features
from harness.spec.dataset import MANIFEST
from harness.workspace.records import TrainedOn

FORMAT = 1
LARGEST_BYTES = 8 * 10**9


def write_features(file: Path, paths: Sequence[str], vectors: np.ndarray, trained: TrainedOn) -> None:
    seen = {"dataset": trained.dataset, "trained_people": trained.people, "trained_images": trained.images}
    with replacing(file) as temporary, temporary.open("wb") as stream:
        np.savez(stream, format=FORMAT, paths=paths, features=vectors, **seen)  # type: ignore[arg-type]


def read_features(file: Path, dataset: DatasetIndex, trial: int) -> Features:
    arrays = _read_arrays(file)
    paths, vectors = arrays["paths"].reshape(-1), arrays["features"]
    if paths.dtype.kind not in "US":
        raise InputError(f"`paths` in {file} must hold text, not {paths.dtype}.")
    if vectors.dtype.kind not in "fiu" or vectors.ndim != 2 or len(vectors) != len(paths):
        raise InputError(
            f"`features` in {file} must be numbers with one row for each of its {len(paths)} paths, "
            f"not {vectors.dtype} of shape {vectors.shape}."
        )
    people, images = (arrays.get(name, np.array([])).tolist() for name in ("trained_people", "trained_images"))
    refuse_leak(TrainedOn(str(arrays.get("dataset")), people, images), dataset, trial)

    paths = np.char.decode(paths, "utf-8") if paths.dtype.kind == "S" else paths
    rows = _rows_by_shot(file, paths, dataset, trial, str)
    if not rows and dataset.declared.other_path:
        rows = _rows_by_shot(file, paths, dataset, trial, dataset.declared.other_path)
    shots = np.array(sorted(rows), dtype=int)
    features = Features(shots, vectors[[rows[shot] for shot in shots]].astype(np.float32, copy=False))
    if len(unusable := features.unusable()):
        named = some(dataset.shots[index].path for index in unusable)
        raise InputError(f"The feature of {named} in {file} is zero or not finite. The model that made it is broken.")
    if modality := features.constant_modality(dataset):
        raise InputError(f"Every {modality} image has the same feature in {file}. The model that made it is dead.")
    return features


def refuse_leak(trained: TrainedOn, dataset: DatasetIndex, trial: int) -> None:
    test = dataset.split(trial).test
    tested, images = dataset.people(test), set(trained.images)
    if dataset.contents and (again := [dataset.shots[i].path for i in test if dataset.contents.of_each[i] in images]):
        raise InputError(f"This model was trained on the test images {some(again)}. Test it on people it has not seen.")
    if trained.dataset == dataset.name and (seen := sorted(set(trained.people) & set(tested))):
        where, remedy = f" of trial {trial}", "Score each trial with the model trained on it, and name it with --trial."
        if dataset.name == MANIFEST:
            where, remedy = "", f"If {some(seen)} are other people here, give them other identities in this manifest."
        raise InputError(
            f"{len(seen)} of the {len(tested)} test people{where} were in this model's training set. {remedy}"
        )


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {file} as an .npz file ({error}). Write it with numpy.savez.") from error
    if size > LARGEST_BYTES:
        raise InputError(f"{file} unpacks to more than the limit of {LARGEST_BYTES // 10**9} GB. Save it as float16.")
    with np.load(file) as stored:
        names = {name.lower(): name for name in stored.files}
        if not {"paths", "features"} <= names.keys():
            raise InputError(f"{file} must hold the arrays `paths` and `features`. It has: {some(stored.files, 8)}.")
        try:
            wanted = names.keys() & {"paths", "features", "dataset", "trained_people", "trained_images"}
            return {name: stored[names[name]] for name in wanted}
        except (ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Cannot read an array of {file} ({error}). Save plain arrays: numpy.array(paths, dtype=str)."
            ) from error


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
            if (ending := "/".join(parts[skipped:])) in others:
                break
            if (shot := exact.get(ending, folded.get(ending.casefold()))) is not None:
                matches[shot].append((skipped, row))
                break
    for shot, found in matches.items():
        if len(found) > 1 and [skipped for skipped, _ in found].count(0) != 1:
            raise InputError(f"{file} has two features for {dataset.shots[shot].path}. Keep one.")
    return {shot: min(found)[1] for shot, found in matches.items()}
