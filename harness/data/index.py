"""A dataset's index: who is in which image, and how they are split. It holds no pixels."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError
from harness.spec.dataset import MODALITIES, Shot
from harness.spec.protocol import DATASET_TITLES


class Split(NamedTuple):
    """Sorted indices into the dataset's shots."""

    train: list[int]
    test: list[int]


@dataclass(frozen=True, eq=False)
class DatasetIndex:
    name: str
    folder: Path
    shots: list[Shot]
    files: list[str]  # where each shot is on this machine
    splits: dict[int, Split]  # by trial
    masks: dict[int, Path] = field(default_factory=dict)  # those that a manifest names

    @property
    def title(self) -> str:
        return DATASET_TITLES[self.name]

    def split(self, trial: int) -> Split:
        if trial not in self.splits:
            raise InputError(f"{self.title} has no trial {trial}. It has: {', '.join(map(str, self.splits))}.")
        return self.splits[trial]

    def people(self, shots: Iterable[int]) -> list[str]:
        return sorted({self.shots[index].person for index in shots})

    def by_modality(self, shots: Iterable[int]) -> dict[str, list[int]]:
        grouped: dict[str, list[int]] = {modality: [] for modality in MODALITIES}
        for index in shots:
            grouped[MODALITIES[self.shots[index].infrared]].append(index)
        return grouped

    def trained_shots(self) -> list[int]:
        """Those that any trial trains on."""
        return sorted({index for split in self.splits.values() for index in split.train})

    def counts(self, trial: int = 1) -> dict[str, int]:
        counts = {}
        for name, shots in self.split(trial)._asdict().items():
            counts[f"{name}_identities"] = len(self.people(shots))
            counts |= {f"{name}_{modality}": len(found) for modality, found in self.by_modality(shots).items()}
        return counts
