"""RegDB (Nguyen et al., Sensors 2017), with the ten splits of Ye et al."""

from functools import cache
from pathlib import Path

lazy from numpy.random import default_rng

from harness.base.folders import Folder
from harness.data.datasets.reading import identity_of
from harness.data.demo import stand_in
from harness.spec.dataset import Dataset, Listed, Shot
from harness.spec.profiles import trials
from harness.spec.protocol import BOTH_WAYS


@cache  # each of the ten trials lists every image
def _shot(path: str, modality: str) -> Shot:
    return Shot(path, identity_of(path), modality, modality == "thermal")


def read(folder: Folder, trial: int) -> Listed:
    def shots(split: str) -> list[Shot]:
        return [
            _shot(path, modality)
            for modality in ("visible", "thermal")
            for path in folder.listed_paths(f"idx/{split}_{modality}_{trial}.txt")
        ]

    return shots("train"), shots("test")


def write_demo(root: Path) -> None:
    frames = []
    for camera, modality in enumerate(("Visible", "Thermal")):
        camera_frames = [
            stand_in.Frame(f"{modality}/{identity}/{n}.png", identity, camera, modality == "Thermal")
            for identity in stand_in.IDENTITIES
            for n in range(5)
        ]
        for trial in trials(REGDB, "demo"):
            tested = set(default_rng(trial).choice(stand_in.IDENTITIES, len(stand_in.TEST), replace=False).tolist())
            train = [frame for frame in camera_frames if frame.identity not in tested]
            test = [frame for frame in camera_frames if frame.identity in tested]
            stand_in.write_paths(root / f"idx/train_{modality.lower()}_{trial}.txt", train)
            stand_in.write_paths(root / f"idx/test_{modality.lower()}_{trial}.txt", test)
        frames += camera_frames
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
    citation=(
        "Nguyen, Hong, Kim and Park. Person Recognition System Based on a Combination of Body Images from Visible"
        " Light and Thermal Cameras. Sensors 17(3):605, 2017."
    ),
    revision=1,
    write_demo=write_demo,
)
