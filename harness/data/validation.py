"""Holds identities out of a training set, so that choices can be made without the test set."""

from collections.abc import Collection

from harness.base.errors import require
from harness.base.files import digest
from harness.base.folders import Folder
from harness.data.index import DatasetIndex, Split
from harness.spec.dataset import VALIDATION, dataset_named

FEWEST = 2  # identities, on either side


def a_fifth(identities: Collection[str]) -> set[str]:
    """Their names decide, so every machine and seed holds out the same ones."""
    require(len(identities) >= 2 * FEWEST, f"--validate needs at least {2 * FEWEST} identities in the training set.")
    return set(sorted(identities, key=digest)[: max(FEWEST, round(len(identities) / 5))])


def for_validation(whole: DatasetIndex) -> DatasetIndex:
    """The result lists no image of the test set, so nothing that is given it can open one."""
    declared = whole.declared
    train, test = whole.split(1)
    identities = whole.identities(train)
    if declared.validation_identities:
        held_out = set(declared.validation_identities(Folder(whole.folder)))
        require(
            len(held_out) >= FEWEST and held_out < set(identities),
            f"The validation identities of {whole.title} must be {FEWEST} or more of its training set's, but not all.",
        )
    else:
        held_out = a_fifth(identities)

    shots = [whole.shots[index] for index in train]
    split = Split([], [])
    for index, shot in enumerate(shots):
        if shot.person not in held_out:
            split.train.append(index)
            continue
        split.test.append(index)
        if declared.camera_of:
            shots[index] = shot._replace(camera=declared.camera_of(shot.path))
    require(
        all(shots[index].camera for index in split.test) or not any(whole.shots[index].camera for index in test),
        f"The protocols of {whole.title} need cameras, and its training images have none. Give it a camera_of.",
    )
    files = [whole.files[index] for index in train]
    return DatasetIndex(dataset_named(declared.name + VALIDATION), whole.folder, shots, files, {1: split})
