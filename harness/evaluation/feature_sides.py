"""Sorts a file's arrays into its sides, such as queries and gallery, under the names that the field's scripts use."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.base.errors import InputError, require, some
from harness.base.folders import is_image

NAMES = {
    "features": ("features", "feature", "feats", "feat", "f"),
    "paths": ("paths", "path", "files", "file", "filenames", "names", "images", "imgs", "img", "img_paths", "img_path"),
    "identities": ("identities", "identity", "labels", "label", "pids", "pid", "ids", "id"),
    "cameras": ("cameras", "camera", "camids", "camid", "cams", "cam"),
}
PREFIXES = {
    "": ("",),
    "query": ("query_", "q_", "q"),
    "gallery": ("gallery_", "gall_", "g_", "g"),
    "visible": ("visible_", "rgb_"),
    "infrared": ("infrared_", "thermal_", "ir_"),
}


class Side(NamedTuple):
    """It has paths or identities, with one for each row of `vectors`."""

    name: str  # a key of PREFIXES
    vectors: np.ndarray
    paths: list[str] | None
    identities: list[str] | None = None
    cameras: list[str] | None = None


def sides_of(file: Path, arrays: Mapping[str, np.ndarray]) -> list[Side]:
    by_path = {name: np.ravel(array) for name, array in arrays.items() if is_image(name.rpartition("/")[2])}
    if by_path:
        require(len(set(map(len, by_path.values()))) == 1, f"The features in {file} differ in length.")
        arrays = {"paths": np.array(list(by_path)), "features": np.stack(list(by_path.values()))}
    sides = [side for name in PREFIXES if (side := _side(file, arrays, name))]
    require(
        len({side.vectors.shape[1] for side in sides}) == 1,
        f"{file} must hold `paths` and `features`; or `features`, `identities` and `cameras`, also as `query_` "
        f"and `gallery_` arrays of one width. It has: {some(arrays, 8)}.",
    )
    return sides


def _side(file: Path, arrays: Mapping[str, np.ndarray], name: str) -> Side | None:
    def array_of(kind: str) -> np.ndarray | None:
        keys = [prefix + spelling for prefix in PREFIXES[name] for spelling in NAMES[kind]]
        return next((arrays[key] for key in keys if key in arrays), None)

    vectors, paths, identities, cameras = map(array_of, NAMES)
    if vectors is None or (paths is None and identities is None):
        return None
    if vectors.ndim > 2:
        vectors = vectors.squeeze()  # pooled maps, or batches of one
    if paths is None:
        side = Side(name, vectors, None, _texts(identities), _texts(cameras))
    elif paths.dtype.kind in "US":
        side = Side(name, vectors, _texts(paths))
    else:
        raise InputError(
            f"The paths in {file} must hold text, not {paths.dtype}. Save plain arrays: numpy.array(paths, dtype=str)."
        )
    counts = {len(labels) for labels in (side.paths, side.identities, side.cameras) if labels is not None}
    require(
        vectors.dtype.kind in "fiub" and vectors.ndim == 2 and counts == {len(vectors)},
        f"The {f'{name} features'.strip()} in {file} must be numbers, with a row for each "
        f"{'path' if side.paths else 'identity and camera'}, not {vectors.dtype} of shape {vectors.shape}.",
    )
    return side


def _texts(array: np.ndarray | None) -> list[str] | None:
    if array is None:
        return None
    items = np.ravel(array).tolist()
    return [(item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() for item in items]
