"""Finds the images behind features that the field's scripts save with identities and cameras instead of paths."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from harness.base.errors import InputError, require, some
from harness.data.index import DatasetIndex

NAMES = {
    "features": ("features", "feature", "feats", "feat", "f"),
    "identities": ("identities", "identity", "labels", "label", "pids", "pid", "ids", "id"),
    "cameras": ("cameras", "camera", "camids", "camid", "cams", "cam"),
}
SIDES = {"": ("",), "query": ("query_", "q_", "q"), "gallery": ("gallery_", "gall_", "g_", "g")}
SIDES |= {"visible": ("visible_", "rgb_"), "infrared": ("infrared_", "thermal_", "ir_")}


def by_labels(
    file: Path, arrays: Mapping[str, np.ndarray], dataset: DatasetIndex, trial: int, infrared_queries: bool | None
) -> tuple[dict[int, int], np.ndarray, bool]:
    """Each test shot's row, the features, and whether the gallery is a single draw.

    The images of one person and camera are taken to be in the order of their names, as the field lists them.
    """
    rows: dict[int, int] = {}
    blocks: list[np.ndarray] = []
    is_one_draw, test = False, dataset.split(trial).test
    directions = {"visible": False, "infrared": True}
    directions |= {} if infrared_queries is None else {"query": infrared_queries, "gallery": not infrared_queries}
    for side, prefixes in SIDES.items():
        own = {
            kind: next((arrays[p + n] for p in prefixes for n in names if p + n in arrays), None)
            for kind, names in NAMES.items()
        }
        if (vectors := own.pop("features")) is None or own["identities"] is None:
            continue
        labels = {kind: [_plain(item) for item in np.ravel(array)] for kind, array in own.items() if array is not None}
        require(
            vectors.dtype.kind in "fiu" and vectors.ndim == 2 and {len(vectors)} == set(map(len, labels.values())),
            f"The {side} features in {file} must be numbers, with a row for each identity and camera, "
            f"not {vectors.dtype} of shape {vectors.shape}.",
        )
        pool = [
            index
            for index in test
            if dataset.shots[index].infrared == directions.get(side, dataset.shots[index].infrared)
        ]
        listed, known = defaultdict(list), _folders(file, dataset, pool, has_cameras="cameras" in labels)
        people = _matched(file, "identities", labels["identities"], {person for person, _ in known})
        cameras = {camera for _, camera in known}
        seen_by = (
            _matched(file, "cameras", labels["cameras"], cameras) if len(cameras) > 1 else [*cameras] * len(people)
        )
        for row, key in enumerate(zip(people, seen_by, strict=True), sum(map(len, blocks))):
            listed[key].append(row)
        is_drawn = side == "gallery" and all(len(found) == 1 for found in listed.values())
        for key, found in listed.items():
            shots = known.get(key, [])
            is_one_draw |= is_drawn and len(shots) > 1
            require(
                len(found) == len(shots) or (is_drawn and bool(shots)),
                f"{file} has {len(found)} features of person {key[0]} in camera {key[1]}, and {dataset.title}'s test "
                f"set has {len(shots)} such images. Check the dataset and the trial, or save paths.",
            )
            require(
                not rows.keys() & set(shots), f"{file} has two features for {dataset.shots[shots[0]].path}. Keep one."
            )
            rows |= dict(zip(shots, found * len(shots), strict=False))
        blocks.append(vectors)
    require(
        len({block.shape[1] for block in blocks}) == 1,
        f"{file} must hold `paths` and `features`; or `features`, `identities` and `cameras`, also as `query_` "
        f"and `gallery_` arrays of one width. It has: {some(arrays, 8)}.",
    )
    return rows, np.concatenate(blocks), is_one_draw


def _folders(
    file: Path, dataset: DatasetIndex, shots: list[int], *, has_cameras: bool
) -> dict[tuple[str, str], list[int]]:
    """By person and camera, which must tell the modality."""
    found = defaultdict(list)
    for index in sorted(shots, key=lambda index: dataset.shots[index].path):
        found[dataset.shots[index].person, dataset.shots[index].camera].append(index)
    cameras = {camera for _, camera in found}
    if any(len({dataset.shots[i].infrared for i in own}) > 1 for own in found.values()) or cameras == {
        "visible",
        "thermal",
    }:
        raise InputError(
            f"{file} does not say which features are visible and which infrared. Name its arrays "
            "`visible_features`, `infrared_identities` and so on, or in a row give `infrared_queries`."
        )
    require(has_cameras or len(cameras) == 1, f"{file} lacks the cameras, which {dataset.title}'s protocols need.")
    return found


def _plain(label: object) -> str:
    """6, 6.0 and "0006" are one label."""
    text = (label.decode() if isinstance(label, bytes) else str(label)).strip().removesuffix(".0")
    return str(int(text)) if text.isdecimal() else text


def _matched(file: Path, kind: str, labels: list[str], names: Iterable[str]) -> list[str]:
    """By name; else counted from 0 where the dataset counts from 1; else renumbered in order. Counts then check it."""
    by_name, distinct = {_plain(name): name for name in names}, set(labels)

    def ordered(some_labels: Iterable[str]) -> list[str]:
        return sorted(some_labels, key=lambda label: (len(label), label))

    from_zero = {str(int(name) - 1): own for name, own in by_name.items() if name.isdecimal()}
    renumbered = dict(zip(ordered(distinct), map(by_name.__getitem__, ordered(by_name)), strict=False))
    for meanings in (by_name, from_zero, renumbered if len(distinct) == len(by_name) else {}):
        if distinct <= meanings.keys():
            return [meanings[label] for label in labels]
    raise InputError(
        f"The {kind} in {file}, such as {some(ordered(distinct - by_name.keys()))}, are not those of this test "
        f"set: {some(ordered(by_name))}."
    )
