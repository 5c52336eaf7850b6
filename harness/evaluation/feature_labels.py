"""Finds the images behind features that the field's scripts save with identities and cameras instead of paths."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError, require, some
from harness.base.folders import Folder
from harness.data.datasets.manifest import is_junk
from harness.data.index import DatasetIndex
from harness.evaluation.feature_sides import Side

Group = tuple[str, str]  # an identity and a camera


class Placed(NamedTuple):
    """The images behind one side of a file."""

    rows: dict[int, int]  # by shot
    is_order_known: bool = True  # else a row is only some image of the right identity and camera


def by_labels(file: Path, side: Side, dataset: DatasetIndex, shots: list[int]) -> Placed:
    """Places a side among these shots. A gallery may have only one image of each identity and camera."""
    assert side.identities is not None
    rows = [row for row, identity in enumerate(side.identities) if not is_junk(identity)]
    identities = [_plain(side.identities[row]) for row in rows]
    cameras = [_plain(side.cameras[row]) for row in rows] if side.cameras else []
    if listed := _in_index_order(dataset, shots, identities, cameras):
        return Placed(dict(zip(listed, rows, strict=True)))

    shots_of = _shots_by_group(file, dataset, shots, has_cameras=bool(cameras))
    groups = _groups_of_rows(file, identities, cameras, shots_of)
    rows_of = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        rows_of[group].append(row)
    is_drawn = side.name == "gallery" and len(rows_of) == len(rows)
    placed: dict[int, int] = {}
    for (identity, camera), group_rows in rows_of.items():
        group_shots = shots_of.get((identity, camera), [])
        if len(group_rows) != len(group_shots) and not (is_drawn and group_shots):
            raise InputError(
                f"{file} has {len(group_rows)} features of identity {identity} in camera {camera}, and "
                f"{dataset.title}'s test set has {len(group_shots)} such images. "
                "Check the dataset and the trial, or save paths."
            )
        placed.update(zip(group_shots, group_rows, strict=False))
    # The field's scripts list one folder after another, each sorted by name.
    return Placed(placed, is_order_known=len(list(groupby(groups))) == len(rows_of))


def _in_index_order(dataset: DatasetIndex, shots: list[int], identities: list[str], cameras: list[str]) -> list[int]:
    """Gives the shots as the dataset's own index lists them, if the labels follow that list row for row."""
    declared = dataset.declared
    if not declared.test_index:
        return []
    by_path = {(declared.other_path or str)(dataset.shots[index].path): index for index in shots}
    listed = [by_path[path] for path in declared.test_index(Folder(dataset.folder)) if path in by_path]
    has_its_identities = _pattern(identities) == _pattern([dataset.shots[index].person for index in listed])
    has_its_cameras = not cameras or _pattern(cameras) == _pattern([dataset.shots[index].camera for index in listed])
    return listed if has_its_identities and has_its_cameras else []


def _pattern(labels: Sequence[Hashable]) -> list[int]:
    """Numbers the labels in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _shots_by_group(
    file: Path, dataset: DatasetIndex, shots: list[int], *, has_cameras: bool
) -> dict[Group, list[int]]:
    """Groups the shots by identity and camera, which must tell the modality."""
    groups = dataset.by_identity_and_camera(shots)
    cameras = {camera for _, camera in groups}
    mixes_modalities = any(len({dataset.shots[index].infrared for index in group}) > 1 for group in groups.values())
    if mixes_modalities or cameras == {"visible", "thermal"}:
        raise InputError(
            f"{file} does not say which features are visible and which infrared. Save paths, or name its arrays "
            "`visible_features`, `infrared_identities` and so on."
        )
    require(has_cameras or len(cameras) == 1, f"{file} lacks the cameras, which {dataset.title}'s protocols need.")
    return groups


def _groups_of_rows(file: Path, identities: list[str], cameras: list[str], groups: Iterable[Group]) -> list[Group]:
    """Gives each row's identity and camera, as the dataset's `groups` name them."""
    identities = _matched(file, "identities", identities, {identity for identity, _ in groups})
    known_cameras = {camera for _, camera in groups}
    if len(known_cameras) > 1:
        cameras = _matched(file, "cameras", cameras, known_cameras)
    else:
        cameras = list(known_cameras) * len(identities)
    return list(zip(identities, cameras, strict=True))


def _plain(label: str) -> str:
    """6, 6.0 and "0006" are one label."""
    text = label.removesuffix(".0")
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
