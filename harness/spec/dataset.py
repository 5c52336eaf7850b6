"""A dataset, as it is declared: how to find and read it, and how to test on it. Declaring one registers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from harness.base.errors import require, require_name, unknown
from harness.base.folders import Folder
from harness.base.serialisation import check_fields
from harness.spec.protocol import RERANKED, Protocol

MODALITIES = ("visible", "infrared")
MANIFEST = "manifest"  # the name of whichever dataset a user's CSV file lists
VALIDATION = ".val"  # ends the name of a dataset's training set, with some identities held out in place of its test set


class Shot(NamedTuple):
    """One image."""

    path: str  # relative to the dataset's folder, with forward slashes
    person: str
    camera: str
    infrared: bool


class Counts(NamedTuple):
    train_identities: int
    train_visible: int
    train_infrared: int
    test_identities: int
    test_visible: int
    test_infrared: int


class Sizes(NamedTuple):
    """The sizes of a training set, which a network can be built for."""

    classes: int
    images: int = 0
    cameras: int = 2


Listed = tuple[Sequence[Shot], Sequence[Shot]]  # training and test images


@dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    title: str  # also the name of its folder under --data-root
    read: Callable[[Folder, int], Listed] | None  # lists one trial; None only for a manifest
    protocols: tuple[Protocol, ...]
    main_protocols: tuple[str, ...] = ()  # those followed during training, the headline first; empty for all
    trials: int = 1  # train/test splits, each with a model of its own
    counts: tuple[int, int, int, int, int, int] | None = None  # of each trial of a whole copy, as in `Counts`
    landmarks: tuple[str, ...] = ()  # folders, any of which marks the dataset's own
    obtain: str = ""  # where to get it
    citation: str = ""  # reports and bundles list it under what to cite
    revision: int | None = None  # None: any change to the protocols gives new runs
    test_index: Callable[[Folder], list[str]] | None = None  # an order of its test images that its makers' code uses
    other_path: Callable[[str], str] | None = None  # what else a file of features may call a test image
    validation_identities: Callable[[Folder], Sequence[str]] | None = None  # of its training set. None: a fifth.
    camera_of: Callable[[str], str] | None = None  # for validation, from a path, if `read` gives training images none
    write_demo: Callable[[Path], None] | None = None  # fills a folder with generated images in its layout

    known: ClassVar[dict[str, Dataset]] = {}

    def __post_init__(self) -> None:
        check_fields(self)
        require_name("dataset", whole_dataset(self.name))
        names = tuple(protocol.name for protocol in self.protocols)
        are_distinct = len(names) == len(set(names))
        require(bool(names) and are_distinct, f"{self.title} needs protocols, each with a name of its own.")
        require(
            self.read is not None or whole_dataset(self.name) == MANIFEST, f"{self.title} needs a function to read it."
        )
        require(1 <= self.trials <= 100, f"{self.title} must have from 1 to 100 trials.")
        object.__setattr__(self, "main_protocols", self.main_protocols or names)
        for name in self.main_protocols:
            self.protocol(name)  # refuses an unknown one
        if is_validation(self.name):
            return
        earlier = self.known.get(self.name, self)
        is_from_one_module = getattr(earlier.read, "__module__", "") == getattr(self.read, "__module__", "")
        require(is_from_one_module, f"The dataset name {self.name!r} is taken. Give {self.title} another.")
        self.known[self.name] = self

    def protocol(self, name: str) -> Protocol:
        for protocol in self.protocols:
            if protocol.name == name:
                return protocol
            if protocol.name + RERANKED == name:
                return protocol.with_reranking()
        raise unknown(f"{self.title} protocol", name, (protocol.name for protocol in self.protocols))

    @property
    def headline(self) -> Protocol:
        return self.protocol(self.main_protocols[0])


def is_validation(name: str) -> bool:
    return name.endswith(VALIDATION)


def whole_dataset(name: str) -> str:
    """Methods know only this name, so that validation trains the same recipe."""
    return name.removesuffix(VALIDATION)


def _for_validation(whole: Dataset) -> Dataset:
    """It has only the first trial, as the others train on that one's test set. Official draws are of test images."""
    protocols = tuple(protocol for protocol in whole.protocols if protocol.draws != "official")
    kept = {protocol.name for protocol in protocols}
    return replace(
        whole,
        name=whole.name + VALIDATION,
        title=f"{whole.title} validation",
        protocols=protocols,
        main_protocols=tuple(name for name in whole.main_protocols if name in kept),
        trials=1,
        counts=None,
        test_index=None,
    )


def dataset_named(name: str) -> Dataset:
    if is_validation(name):
        return _for_validation(dataset_named(whole_dataset(name)))
    if name not in Dataset.known:
        raise unknown("dataset", name, Dataset.known)
    return Dataset.known[name]


def dataset_typed_as(text: str) -> Dataset | None:
    """Finds a dataset by its name or title, in any letter case."""
    for dataset in Dataset.known.values():
        if dataset.read and text.lower() in (dataset.name, dataset.title.lower()):
            return dataset
    return None


def dataset_title(name: str) -> str:
    """A report is rendered without the plugin that declared a dataset, and then shows its name."""
    return dataset_named(name).title if whole_dataset(name) in Dataset.known else name


def protocol_title(dataset: str, name: str) -> str:
    declared = Dataset.known.get(whole_dataset(dataset))
    if declared and any(name in (protocol.name, protocol.name + RERANKED) for protocol in declared.protocols):
        return declared.protocol(name).title
    return name
