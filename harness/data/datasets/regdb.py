"""RegDB (Nguyen et al., Sensors 2017), with the ten splits of Ye et al."""

from functools import cache
from pathlib import Path

from harness.base.folders import Folder
from harness.data.datasets.reading import person_of
from harness.data.demo import stand_in
from harness.spec.dataset import Dataset, Listed, Shot
from harness.spec.profiles import trials
from harness.spec.protocol import BOTH_WAYS


@cache  # each of the ten trials lists every image
def _shot(path: str, modality: str) -> Shot:
    return Shot(path, person_of(path), modality, modality == "thermal")


def read(folder: Folder, trial: int) -> Listed:
    def shots(split: str) -> list[Shot]:
        return [
            _shot(path, modality)
            for modality in ("visible", "thermal")
            for path in folder.listed_paths(f"idx/{split}_{modality}_{trial}.txt")
        ]

    return shots("train"), shots("test")


def write_demo(root: Path) -> None:
    from numpy.random import default_rng

    frames = []
    for camera, modality in enumerate(("Visible", "Thermal")):
        own = [
            stand_in.Frame(f"{modality}/{p}/{n}.png", p, camera, camera == 1) for p in stand_in.PEOPLE for n in range(5)
        ]
        for trial in trials(REGDB, "demo"):
            tested = set(default_rng(trial).choice(stand_in.PEOPLE, len(stand_in.TEST), replace=False).tolist())
            for split in ("train", "test"):
                listed = [frame for frame in own if (frame.person in tested) == (split == "test")]
                stand_in.write_paths(root / f"idx/{split}_{modality.lower()}_{trial}.txt", listed)
        frames += own
    stand_in.draw(root, frames, seed=1)


REGDB = Dataset(
    name="regdb",
    title="RegDB",
    read=read,
    protocols=BOTH_WAYS,
    main_protocols=("i2v", "v2i"),
    trials=10,
    counts=(206, 2_060, 2_060, 206, 2_060, 2_060),
    landmarks=("idx", "visible"),
    obtain="Request DBPerson-Recog-DB1 at dm.dongguk.edu/link.html. That download lacks the splits in idx, which "
    "are Ye et al.'s: github.com/mangye16/Cross-Modal-Re-ID-baseline says how to get the copy that has them.",
    revision=1,
    write_demo=write_demo,
)
