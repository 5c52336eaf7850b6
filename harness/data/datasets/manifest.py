"""A user's own dataset, listed in a CSV file."""

import posixpath
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from harness.base.errors import InputError, require, some
from harness.base.folders import Folder, loosely
from harness.base.sheets import Line, read_sheet
from harness.data.fingerprint import contents_of
from harness.data.index import DatasetIndex, Split
from harness.data.validation import a_fifth
from harness.spec.dataset import MANIFEST, MODALITIES, VALIDATION, Dataset, Shot, dataset_named
from harness.spec.protocol import BOTH_WAYS

LARGEST_IMAGE_COUNT = 1_000_000
IS_INFRARED = {
    **dict.fromkeys(("visible", "vis", "rgb", "color", "colour"), False),
    **dict.fromkeys(("infrared", "ir", "nir", "thermal"), True),
}
VALIDATION_SPLITS = ("val", "valid", "validation")  # trained on too, but under --validate
IS_TEST = {
    **dict.fromkeys(("train", "training", *VALIDATION_SPLITS), False),
    **dict.fromkeys(("test", "testing", "query", "gallery"), True),
}
COLUMN_ALIASES = {"file": "path", "filename": "path", "person": "identity", "pid": "identity"}
OWN_DATA = Dataset(
    name=MANIFEST, title="Own data", read=None, protocols=BOTH_WAYS, main_protocols=("i2v", "v2i"), revision=1
)


def located(file: Path) -> Path:
    """Gives a manifest one path, however it was reached.

    A link stands for its target, unless the images are beside the link.
    """
    file = file.parent.resolve() / file.name
    if not file.is_symlink():
        return file
    first_image = _read_lines(file)[0].cells["path"].replace("\\", "/")
    if not _is_absolute(first_image) and Folder(file.parent).find(posixpath.normpath(first_image)):
        return file
    return file.resolve()


def _read_lines(file: Path) -> list[Line]:
    return read_sheet(file, ("path", "identity", "modality", "split"), COLUMN_ALIASES)


def is_junk(identity: str) -> bool:
    """The field labels -1 the crops that count neither as right nor as wrong."""
    return re.fullmatch(r"-0*1(\.0*)?", identity) is not None


def read_manifest(file: Path, cache_folder: Path, *, validates: bool = False) -> DatasetIndex:
    file = located(file)
    lines = _read_lines(file)
    if len(lines) > LARGEST_IMAGE_COUNT:
        raise InputError(f"{file} lists {len(lines):,} images. The limit is {LARGEST_IMAGE_COUNT:,}.")
    lines = [line for line in lines if not is_junk(line.cells["identity"])]
    folder = Folder(file.parent)
    listed = sorted(((_shot(line, folder), line) for line in lines), key=lambda pair: pair[0])
    shots = [shot for shot, _ in listed]
    lines = [line for _, line in listed]
    tested = [meaning(line, "split", IS_TEST) for line in lines]
    _check_identities(shots, tested, lines)
    if validates:  # before any image is opened
        shots = [shot for shot, is_test in zip(shots, tested, strict=True) if not is_test]
        lines = [line for line, is_test in zip(lines, tested, strict=True) if not is_test]
        tested = _held_out(shots, lines)
        _check_identities(shots, tested, lines)
    files = _image_files(shots, lines, folder, file)

    masks = {}
    only = {}
    for index, line in enumerate(lines):
        if mask := line.cells.get("mask"):
            _, mask_file = listed_file(mask, folder)
            masks[index] = Path(mask_file)
        role = line.cells["split"].lower()
        if role in ("query", "gallery"):
            only[index] = role
    split = Split(
        train=[index for index, is_test in enumerate(tested) if not is_test],
        test=[index for index, is_test in enumerate(tested) if is_test],
    )
    contents = contents_of(files, cache_folder)
    _check_copies(shots, tested, lines, contents.of_each)
    cameras = [line.cells.get("camera", "") for line in lines]
    declared = dataset_named(MANIFEST + VALIDATION) if validates else OWN_DATA
    dataset = DatasetIndex(declared, file.parent, shots, files, {1: split}, masks, only, contents, cameras)

    require(
        len(dataset.identities(split.test)) >= 2,
        f"{file} needs at least two identities in its {'val' if validates else 'test'} split.",
    )
    visible, infrared = dataset.by_modality(split.test).values()
    if set(dataset.identities(visible)).isdisjoint(dataset.identities(infrared)):
        raise InputError(f"No test identity of {file} has images of both modalities, so none can be found.")
    return dataset


def _held_out(shots: list[Shot], lines: list[Line]) -> list[bool]:
    marked = [line.cells["split"].lower() in VALIDATION_SPLITS for line in lines]
    if any(marked):
        return marked
    identities = a_fifth({shot.person for shot in shots})
    return [shot.person in identities for shot in shots]


def _image_files(shots: list[Shot], lines: list[Line], folder: Folder, manifest: Path) -> list[str]:
    """Finds each shot's file. It refuses a file that is missing or listed twice."""
    files = []
    missing = []
    for shot, line in zip(shots, lines, strict=True):
        if file := _find(folder, shot.path):
            files.append(file)
        else:
            missing.append(f"{shot.path} ({line.where})")
    if missing:
        raise InputError(
            f"{len(shots):,} images are listed and {len(files):,} were found. "
            f"Missing: {some(missing)}. Paths are relative to {manifest.parent}."
        )
    first_listed: dict[str, Line] = {}
    for file, line in zip(files, lines, strict=True):
        first = first_listed.setdefault(file, line)
        if first is not line:
            raise InputError(f"{line.where} lists {line.cells['path']} again, after {first.where}. Keep one.")
    return files


def listed_file(typed: str, folder: Folder) -> tuple[str, str]:
    """Returns a cell's path as it is shown, and where its file is or should be."""
    path = _tidy(typed, folder)
    return path, _find(folder, path) or str(folder.root / path)


def _shot(line: Line, folder: Folder) -> Shot:
    """The camera is left out: no protocol for a manifest uses it, so editing it must not give new runs."""
    return Shot(_tidy(line.cells["path"], folder), line.cells["identity"], "", meaning(line, "modality", IS_INFRARED))


def meaning(line: Line, column: str, meanings: dict[str, bool]) -> bool:
    word = line.cells[column]
    if word.lower() not in meanings:
        raise InputError(f"{line.where}: the {column} {word!r} must be one of: {', '.join(meanings)}.")
    return meanings[word.lower()]


def _tidy(path: str, folder: Folder) -> str:
    """An absolute path into the manifest's folder, by whatever links, becomes a relative one."""
    path = posixpath.normpath(path.replace("\\", "/"))
    if not _is_absolute(path):
        return path
    parent, _, name = path.rpartition("/")
    return _within(folder.root, parent) + name


@cache
def _within(root: Path, folder: str) -> str:
    for above in (Path(folder), *Path(folder).parents):
        if above.resolve() == root:
            return "".join(f"{part}/" for part in Path(folder).relative_to(above).parts)
    return f"{folder}/"


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or path[1:3] == ":/"


def _find(folder: Folder, path: str) -> str | None:
    if _is_absolute(path):
        return path if Path(path).is_file() else None
    return folder.find(path)


def _check_identities(shots: list[Shot], tested: list[bool], lines: list[Line]) -> None:
    rows_of: dict[str, list[int]] = defaultdict(list)
    for index, shot in enumerate(shots):
        rows_of[shot.person].append(index)
    spellings: dict[str, str] = {}
    for identity, rows in rows_of.items():
        first = rows[0]
        other = spellings.setdefault(loosely(identity).removesuffix(".0").lstrip("0"), identity)
        if other != identity:
            raise InputError(
                f"{lines[first].where} has the identity {identity!r}, and {lines[rows_of[other][0]].where} has "
                f"{other!r}. Spell them alike if they are one person, and clearly apart if they are two."
            )
        if crossing := [index for index in rows if tested[index] != tested[first]]:
            raise InputError(
                f"Identity {identity!r} is in both splits ({lines[first].where}; {lines[crossing[0]].where}). "
                "Test identities must be unseen: put each identity in one split."
            )
        if not tested[first] and len({shots[index].infrared for index in rows}) == 1:
            raise InputError(
                f"Identity {identity!r} ({lines[first].where}) has only {MODALITIES[shots[first].infrared]} images to "
                "train on. Add images of the other modality, or remove the identity."
            )


def _check_copies(shots: list[Shot], tested: list[bool], lines: list[Line], contents: list[str]) -> None:
    """Compares images by content, so that a copy, a link and a path through .. are all found."""
    first_seen: dict[str, int] = {}
    clashes = []
    for index, content in enumerate(contents):
        first = first_seen.setdefault(content, index)
        if tested[first] != tested[index]:
            clash = "in both splits"
        elif shots[first].person != shots[index].person:
            clash = "under two identities"
        elif shots[first].infrared != shots[index].infrared:
            clash = "under both modalities"
        else:
            continue
        clashes.append(f"{lines[first].where} and {lines[index].where} list one image {clash}")
    if clashes:
        raise InputError(f"{some(clashes)}. Scores would be wrong, so keep one row for each image.")
