"""A user's own dataset, listed in a CSV file."""

import posixpath
from collections import defaultdict
from pathlib import Path

from harness.base.errors import InputError, some
from harness.base.folders import Folder
from harness.base.sheets import Line, read_sheet
from harness.data.index import DatasetIndex, Split
from harness.spec.dataset import MODALITIES, Shot

LARGEST_IMAGE_COUNT = 1_000_000
IS_INFRARED = dict.fromkeys(("visible", "vis", "rgb", "color", "colour"), False) | dict.fromkeys(
    ("infrared", "ir", "nir", "thermal"), True
)
IS_TEST = {"train": False, "training": False, "test": True, "testing": True}
COLUMN_ALIASES = {"file": "path", "filename": "path", "person": "identity", "pid": "identity"}


def read_manifest(file: Path) -> DatasetIndex:
    lines = read_sheet(file, ("path", "identity", "modality", "split"), COLUMN_ALIASES)
    if len(lines) > LARGEST_IMAGE_COUNT:
        raise InputError(f"{file} lists {len(lines):,} images. The limit is {LARGEST_IMAGE_COUNT:,}.")
    tree = Folder(file.parent)
    listed = sorted(((_shot(line, tree), line) for line in lines), key=lambda pair: pair[0])
    shots, lines = [shot for shot, _ in listed], [line for _, line in listed]
    tested = [_word(line, "split", IS_TEST) for line in lines]
    _check_people(shots, tested, lines)

    files = [_find(tree, shot.path) for shot in shots]
    if missing := [f"{s.path} ({line.where})" for s, f, line in zip(shots, files, lines, strict=True) if f is None]:
        raise InputError(
            f"{len(shots):,} images are listed and {len(shots) - len(missing):,} were found. "
            f"Missing: {some(missing)}. Paths are relative to {file.parent}."
        )
    first_listed: dict[str | None, Line] = {}
    for found, line in zip(files, lines, strict=True):
        if (first := first_listed.setdefault(found, line)) is not line:
            raise InputError(f"{line.where} lists {line.cells['path']} again, after {first.where}. Keep one.")

    masks = {}
    for index, line in enumerate(lines):
        if mask := line.cells.get("mask"):
            masks[index] = Path(_find(tree, _tidy(mask, tree)) or file.parent / mask)
    split = Split(*([index for index, test in enumerate(tested) if test == wanted] for wanted in (False, True)))
    dataset = DatasetIndex("manifest", file.parent, shots, [found for found in files if found], {1: split}, masks)
    for name, part in split._asdict().items():
        if len(dataset.people(part)) < 2:
            raise InputError(f"{file} needs at least two people in its {name} split.")
    return dataset


def _shot(line: Line, tree: Folder) -> Shot:
    """The camera is left out: no protocol for a manifest uses it, so editing it must not give new runs."""
    return Shot(_tidy(line.cells["path"], tree), line.cells["identity"], "", _word(line, "modality", IS_INFRARED))


def _word(line: Line, column: str, meanings: dict[str, bool]) -> bool:
    word = line.cells[column]
    if word.lower() not in meanings:
        raise InputError(f"{line.where}: the {column} {word!r} must be one of: {', '.join(meanings)}.")
    return meanings[word.lower()]


def _tidy(path: str, tree: Folder) -> str:
    return posixpath.normpath(path.replace("\\", "/")).removeprefix(f"{tree.root.as_posix()}/")


def _find(tree: Folder, path: str) -> str | None:
    if path.startswith("/") or path[1:3] == ":/":
        return path if Path(path).is_file() else None
    return tree.find(path)


def _check_people(shots: list[Shot], tested: list[bool], lines: list[Line]) -> None:
    rows: dict[str, list[int]] = defaultdict(list)
    for index, shot in enumerate(shots):
        rows[shot.person].append(index)
    spellings: dict[str, str] = {}
    for person, own in rows.items():
        first = own[0]
        other = spellings.setdefault(person.casefold().removesuffix(".0").lstrip("0"), person)
        if other != person:
            raise InputError(
                f"{lines[first].where} has the identity {person!r}, and {lines[rows[other][0]].where} has {other!r}. "
                "Spell them alike if they are one person, and clearly apart if they are two."
            )
        if crossing := [index for index in own if tested[index] != tested[first]]:
            raise InputError(
                f"Person {person!r} is in both splits ({lines[first].where}; {lines[crossing[0]].where}). "
                "Test people must be unseen: put each person in one split."
            )
        if len({shots[index].infrared for index in own}) == 1:
            raise InputError(
                f"Person {person!r} ({lines[first].where}) has only {MODALITIES[shots[first].infrared]} images. "
                "Add images of the other modality, or remove the person."
            )
