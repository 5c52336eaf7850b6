"""Finding a declared dataset under the data root, and checking what its reader lists."""

import re
from pathlib import Path

from harness.base.errors import InputError, MissingData, require, some
from harness.base.folders import Folder, MissingIndex
from harness.data.index import DatasetIndex, Split
from harness.spec.dataset import Dataset
from harness.spec.profiles import trials


def identity_of(path: str) -> str:
    """The identity is the folder: an index's labels start again at 0 in every file."""
    if path.count("/") < 2:
        raise InputError(f"An index lists {path!r}, not modality/person/image. Copy it from the dataset's download.")
    return path.split("/")[-2]


def read_folder(declared: Dataset, root: Path, profile: str = "paper") -> DatasetIndex:
    assert declared.read
    folder = Folder(root)
    try:
        listed = {trial: declared.read(folder, trial) for trial in trials(declared, profile)}
    except MissingIndex as error:
        raise InputError(f"{error} {declared.obtain}".strip()) from error
    shots = sorted({shot for split in listed.values() for part in split for shot in part})
    if shots and not (isinstance(shots[0].person, str) and isinstance(shots[0].camera, str)):
        raise InputError(f"The reader of {declared.title} must give each person and camera as text.")
    position = {shot: index for index, shot in enumerate(shots)}
    splits = {}
    for trial, (train, test) in listed.items():
        if both := {shot.person for shot in train} & {shot.person for shot in test}:
            raise InputError(
                f"{root}, trial {trial}: {some(sorted(both))} are listed for both training and testing. "
                "Copy the index files from the dataset's download."
            )
        splits[trial] = Split(sorted({position[shot] for shot in train}), sorted({position[shot] for shot in test}))
    return DatasetIndex(declared, root, shots, folder.files([shot.path for shot in shots]), splits)


def read_released(declared: Dataset, data_root: Path) -> DatasetIndex:
    """Refuses a copy with other counts than the release: its scores would not be comparable."""
    dataset = read_folder(declared, locate(declared, data_root))
    for trial, split in dataset.splits.items():
        where = f"{dataset.folder}, trial {trial}," if declared.trials > 1 else dataset.folder
        counts = dataset.counts(trial)
        wrong = [
            f"{what}: expected {expected:,}, found {actual:,}"
            for what, actual, expected in zip(counts._fields, counts, declared.counts or counts, strict=True)
            if actual != expected
        ]
        if wrong:
            raise InputError(f"{where} is not the whole {dataset.title} ({'; '.join(wrong)}). Unpack it again.")
        require(all(counts), f"{where} needs visible and infrared images for both training and testing.")
        if not declared.counts:  # known counts vouch for the rest
            visible, infrared = (set(dataset.identities(shots)) for shots in dataset.by_modality(split.train).values())
            require(visible == infrared, f"{where} trains on {some(sorted(visible ^ infrared))} in one modality only.")
    return dataset


def locate(declared: Dataset, data_root: Path) -> Path:
    """Finds the dataset's folder under the root, or the root itself, allowing one extra level from unpacking."""

    def children(folder: Path) -> list[Path]:
        return sorted(child for child in folder.iterdir() if child.is_dir())

    def is_named(folder: Path) -> bool:
        return letters(folder.name) in (letters(declared.name), letters(declared.title))

    nearby = children(data_root)
    landmarks = {name.lower() for name in declared.landmarks}
    named = [folder for folder in (*nearby, data_root) if is_named(folder)]
    if not named:
        named = [inner for outer in nearby for inner in outer.glob("*/") if is_named(inner)]
    for outer in named:
        for folder in (outer, *children(outer)):
            if not landmarks or landmarks & _names_in(folder):
                return folder
    if len(landmarks) > 1:
        whole = [folder for folder in (data_root, *nearby) if landmarks <= _names_in(folder)]
        if len(whole) == 1:  # under another name; its counts will tell whether it is the right one
            return whole[0]
    raise MissingData(f"{declared.title} is not in {data_root}. {_what_is_there(declared, data_root, named)}")


def _names_in(folder: Path) -> set[str]:
    return {child.name.lower() for child in folder.glob("*/")}


def _what_is_there(declared: Dataset, data_root: Path, named: list[Path]) -> str:
    target = data_root / declared.title
    if not named:
        for file in data_root.iterdir():
            if file.is_file() and letters(file.name).startswith(letters(declared.name)):
                return f"{file.name} is there: unpack it as {target}."
    elif inside := sorted(path.name for path in named[0].iterdir()):
        needed = " or ".join(declared.landmarks)
        message = f"{named[0]} holds {some(inside)}, but no folder {needed}, as the release does."
        if any(".npy" in name for name in inside):
            message += " Arrays made by other code cannot be used: it needs the images."
        return f"{message} {declared.obtain}"
    return f"{declared.obtain} Unpack it as {target}.".strip()


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
