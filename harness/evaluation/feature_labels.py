"""Finds the images behind features that the field's scripts save with identities and cameras instead of paths."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from harness.base.errors import InputError, require, some
from harness.data.index import DatasetIndex

NAMES = {
    "features": ("features", "feature", "feats", "feat", "f"),
    "identities": ("identities", "identity", "labels", "label", "pids", "pid", "ids", "id"),
    "cameras": ("cameras", "camera", "camids", "camid", "cams", "cam"),
}
SIDES = {
    "": ("",),
    "query": ("query_", "q_", "q"),
    "gallery": ("gallery_", "gall_", "g_", "g"),
    "visible": ("visible_", "rgb_"),
    "infrared": ("infrared_", "thermal_", "ir_"),
}
Group = tuple[str, str]  # an identity and a camera


def by_labels(
    file: Path, arrays: Mapping[str, np.ndarray], dataset: DatasetIndex, trial: int, infrared_queries: bool | None
) -> tuple[dict[int, int], np.ndarray, bool]:
    """Returns each test shot's row, the features, and whether the gallery is a single draw.

    The images of one identity and camera are taken to be in the order of their names, as the field lists them.
    """
    test = dataset.split(trial).test
    is_infrared = {"visible": False, "infrared": True}
    if infrared_queries is not None:
        is_infrared["query"] = infrared_queries
        is_infrared["gallery"] = not infrared_queries

    rows: dict[int, int] = {}
    blocks: list[np.ndarray] = []
    is_one_draw = False
    for side in SIDES:
        vectors = _array_of(arrays, side, "features")
        if vectors is None:
            continue
        identities = _labels_of(arrays, side, "identities")
        if identities is None:
            continue
        cameras = _labels_of(arrays, side, "cameras")
        _check_shape(file, side, vectors, identities, cameras)
        pool = test
        if side in is_infrared:
            pool = [index for index in test if dataset.shots[index].infrared == is_infrared[side]]
        shots_of = _shots_by_group(file, dataset, pool, has_cameras=cameras is not None)
        rows_of = _rows_by_group(file, identities, cameras or [], shots_of, first_row=sum(map(len, blocks)))

        is_drawn = side == "gallery" and all(len(group_rows) == 1 for group_rows in rows_of.values())
        for (identity, camera), group_rows in rows_of.items():
            shots = shots_of.get((identity, camera), [])
            if is_drawn and len(shots) > 1:  # the drawn image stands for them all
                is_one_draw = True
                group_rows = group_rows * len(shots)
            if len(group_rows) != len(shots):
                raise InputError(
                    f"{file} has {len(group_rows)} features of identity {identity} in camera {camera}, and "
                    f"{dataset.title}'s test set has {len(shots)} such images. "
                    "Check the dataset and the trial, or save paths."
                )
            if rows.keys() & set(shots):
                raise InputError(f"{file} has two features for {dataset.shots[shots[0]].path}. Keep one.")
            rows.update(zip(shots, group_rows, strict=True))
        blocks.append(vectors)
    require(
        len({block.shape[1] for block in blocks}) == 1,
        f"{file} must hold `paths` and `features`; or `features`, `identities` and `cameras`, also as `query_` "
        f"and `gallery_` arrays of one width. It has: {some(arrays, 8)}.",
    )
    return rows, np.concatenate(blocks), is_one_draw


def _array_of(arrays: Mapping[str, np.ndarray], side: str, kind: str) -> np.ndarray | None:
    for prefix in SIDES[side]:
        for name in NAMES[kind]:
            if prefix + name in arrays:
                return arrays[prefix + name]
    return None


def _labels_of(arrays: Mapping[str, np.ndarray], side: str, kind: str) -> list[str] | None:
    array = _array_of(arrays, side, kind)
    if array is None:
        return None
    return [_plain(label) for label in np.ravel(array)]


def _check_shape(file: Path, side: str, vectors: np.ndarray, identities: list[str], cameras: list[str] | None) -> None:
    is_matrix = vectors.dtype.kind in "fiu" and vectors.ndim == 2
    has_camera_each = cameras is None or len(cameras) == len(identities)
    require(
        is_matrix and len(vectors) == len(identities) and has_camera_each,
        f"The {side} features in {file} must be numbers, with a row for each identity and camera, "
        f"not {vectors.dtype} of shape {vectors.shape}.",
    )


def _shots_by_group(
    file: Path, dataset: DatasetIndex, shots: list[int], *, has_cameras: bool
) -> dict[Group, list[int]]:
    """Groups the shots by identity and camera, which must tell the modality."""
    groups = defaultdict(list)
    for index in sorted(shots, key=lambda index: dataset.shots[index].path):
        shot = dataset.shots[index]
        groups[shot.person, shot.camera].append(index)
    cameras = {camera for _, camera in groups}
    mixes_modalities = any(len({dataset.shots[index].infrared for index in group}) > 1 for group in groups.values())
    if mixes_modalities or cameras == {"visible", "thermal"}:
        raise InputError(
            f"{file} does not say which features are visible and which infrared. Name its arrays "
            "`visible_features`, `infrared_identities` and so on, or in a row give `infrared_queries`."
        )
    require(has_cameras or len(cameras) == 1, f"{file} lacks the cameras, which {dataset.title}'s protocols need.")
    return groups


def _rows_by_group(
    file: Path, identities: list[str], cameras: list[str], groups: Collection[Group], *, first_row: int
) -> dict[Group, list[int]]:
    """Groups the file's rows by identity and camera, as the dataset's `groups` name them."""
    identities = _matched(file, "identities", identities, {identity for identity, _ in groups})
    known_cameras = {camera for _, camera in groups}
    if len(known_cameras) > 1:
        cameras = _matched(file, "cameras", cameras, known_cameras)
    else:
        cameras = list(known_cameras) * len(identities)
    rows = defaultdict(list)
    for row, group in enumerate(zip(identities, cameras, strict=True), first_row):
        rows[group].append(row)
    return rows


def _plain(label: object) -> str:
    """6, 6.0 and "0006" are one label."""
    text = label.decode() if isinstance(label, bytes) else str(label)
    text = text.strip().removesuffix(".0")
    return str(int(text)) if text.isdecimal() else text


def _matched(file: Path, kind: str, labels: list[str], names: Iterable[str]) -> list[str]:
    """Gives each label its name in the dataset. Counts then check the match.

    Labels are matched by name; else as counted from 0 where the dataset counts from 1; else as renumbered in order.
    """
    distinct = set(labels)
    by_name = {_plain(name): name for name in names}
    from_zero = {str(int(label) - 1): name for label, name in by_name.items() if label.isdecimal()}
    for meanings in (by_name, from_zero):
        if distinct <= meanings.keys():
            return [meanings[label] for label in labels]
    if len(distinct) == len(by_name):
        renumbered = dict(zip(_ordered(distinct), _ordered(by_name), strict=True))
        return [by_name[renumbered[label]] for label in labels]
    raise InputError(
        f"The {kind} in {file}, such as {some(_ordered(distinct - by_name.keys()))}, are not those of this test "
        f"set: {some(_ordered(by_name))}."
    )


def _ordered(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda label: (len(label), label))
