"""A dataset's index: who is in which image, and how they are split. It holds no pixels."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError, MissingData
from harness.data.fingerprint import Contents
from harness.spec.dataset import MODALITIES, Counts, Dataset, Shot, Sizes
from harness.spec.protocol import DRAWS, Protocol
from harness.workspace.records import TrainedOn


class Split(NamedTuple):
    """Sorted indices into the dataset's shots."""

    train: list[int]
    test: list[int]


@dataclass(frozen=True, eq=False)
class DatasetIndex:
    declared: Dataset
    folder: Path
    shots: list[Shot]
    files: list[str]  # where each shot is on this machine
    splits: dict[int, Split]  # by trial
    masks: dict[int, Path] = field(default_factory=dict)  # those that a manifest names
    only: dict[int, str] = field(default_factory=dict)  # test shots that a manifest makes only "query" or "gallery"
    contents: Contents | None = None  # a manifest's, which are checked as it is read
    listed_cameras: Sequence[str] = ()  # a manifest's, which no score or run depends on

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def title(self) -> str:
        return self.declared.title

    def split(self, trial: int) -> Split:
        if trial not in self.splits:
            raise InputError(f"{self.title} has no trial {trial}. It has: {', '.join(map(str, self.splits))}.")
        return self.splits[trial]

    def identities(self, shots: Iterable[int]) -> list[str]:
        return sorted({self.shots[index].person for index in shots})

    @property
    def infrared_files(self) -> list[str]:
        return [file for shot, file in zip(self.shots, self.files, strict=True) if shot.infrared]

    def by_modality(self, shots: Iterable[int]) -> dict[str, list[int]]:
        grouped: dict[str, list[int]] = {modality: [] for modality in MODALITIES}
        for index in shots:
            grouped[MODALITIES[self.shots[index].infrared]].append(index)
        return grouped

    def trained_shots(self) -> list[int]:
        """Returns the shots that any trial trains on."""
        return sorted({index for split in self.splits.values() for index in split.train})

    def trained_on(self, trial: int) -> TrainedOn:
        train = self.split(trial).train
        images = [self.contents.of_each[index] for index in train] if self.contents else []
        return TrainedOn(self.name, self.identities(train), images)

    def train_cameras(self, trial: int) -> dict[tuple[bool, str], int]:
        """Numbers the training cameras from 0, the visible ones first."""
        seen = {(self.shots[index].infrared, self.shots[index].camera) for index in self.split(trial).train}
        return {camera: number for number, camera in enumerate(sorted(seen))}

    def sizes(self, trial: int) -> Sizes:
        train = self.split(trial).train
        return Sizes(len(self.identities(train)), len(train), len(self.train_cameras(trial)))

    def counts(self, trial: int = 1) -> Counts:
        train, test = self.split(trial)
        return Counts(*self._counts_of(train), *self._counts_of(test))

    def _counts_of(self, shots: list[int]) -> tuple[int, int, int]:
        visible, infrared = self.by_modality(shots).values()
        return len(self.identities(shots)), len(visible), len(infrared)

    def queries(self, trial: int, protocol: Protocol) -> list[int]:
        return self._side("query", trial, protocol.infrared_queries)

    def _side(self, role: str, trial: int, infrared: bool) -> list[int]:
        shots = self.by_modality(self.split(trial).test)[MODALITIES[infrared]]
        eligible = [index for index in shots if self.only.get(index, role) == role]
        if not eligible:
            raise MissingData(f"{self.title} has no {MODALITIES[infrared]} {role} image. Score the other direction.")
        return eligible

    def galleries(self, trial: int, protocol: Protocol) -> list[list[int]]:
        """Returns a gallery for each draw."""
        groups = self._gallery_groups(trial, protocol)
        if protocol.official_draws:
            draws = protocol.official_draws(self.folder, {key: len(group) for key, group in groups.items()})
            return [[group[position] for key, group in groups.items() for position in draw[key]] for draw in draws]
        if protocol.draws == "seeded":
            generators = [random.Random(draw) for draw in range(DRAWS)]
            return [[generator.choice(group) for group in groups.values()] for generator in generators]
        return [[index for group in groups.values() for index in group]]

    def _gallery_groups(self, trial: int, protocol: Protocol) -> dict[tuple[str, str], list[int]]:
        """Groups the shots that a gallery is drawn from."""
        shots = self._side("gallery", trial, not protocol.infrared_queries)
        if protocol.cameras:
            shots = [index for index in shots if self.shots[index].camera in protocol.cameras]
        if not shots:
            raise InputError(f"The protocol {protocol.name!r} leaves {self.title} no gallery. Check its cameras.")
        return self.by_identity_and_camera(shots)

    def by_identity_and_camera(self, shots: Iterable[int]) -> dict[tuple[str, str], list[int]]:
        """The groups are sorted, and so are their shots, by path."""
        groups = defaultdict(list)
        for index in shots:
            groups[self.shots[index].person, self.shots[index].camera].append(index)
        return {key: sorted(groups[key], key=lambda index: self.shots[index].path) for key in sorted(groups)}
