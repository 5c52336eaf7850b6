"""SYSU-MM01 (Wu et al., ICCV 2017), read as it is distributed."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy from scipy.io import loadmat

from harness.base.errors import InputError, MissingData
from harness.base.folders import Folder
from harness.data.demo import stand_in
from harness.spec.dataset import Dataset, Listed, Shot
from harness.spec.protocol import DRAWS, Protocol

CAMERAS = range(1, 7)
INFRARED_CAMERAS = (3, 6)
OFFICIAL_DRAWS = "exp/rand_perm_cam.mat"


def read(folder: Folder, trial: int) -> Listed:
    def shots(identities: list[str]) -> list[Shot]:
        return [
            Shot(path, identity, str(camera), camera in INFRARED_CAMERAS)
            for identity in identities
            for camera in CAMERAS
            for path in folder.images(f"cam{camera}/{identity}")
        ]

    train = folder.listed_identities("exp/train_id.txt") + validation_identities(folder)
    return shots(train), shots(folder.listed_identities("exp/test_id.txt"))


def validation_identities(folder: Folder) -> list[str]:
    return folder.listed_identities("exp/val_id.txt")


def in_the_same_room(query_camera: str, gallery_camera: str, same_person: bool) -> bool:
    return (query_camera, gallery_camera) == ("3", "2")


def official_draws(
    shots: int, root: Path, sizes: Mapping[tuple[str, str], int]
) -> list[dict[tuple[str, str], list[int]]]:
    """Takes the first `shots` of each of the makers' ten permutations."""
    file = root / OFFICIAL_DRAWS
    if not file.is_file():
        raise MissingData(f"The official draws need {file}. Get it from github.com/wuancong/SYSU-MM01.")
    draws: list[dict[tuple[str, str], list[int]]] = [{} for _ in range(DRAWS)]
    try:
        by_camera = loadmat(file)["rand_perm_cam"].ravel()
        for (identity, camera), size in sizes.items():
            permutations = by_camera[int(camera) - 1].ravel()[int(identity) - 1]
            for draw, permutation in zip(draws, permutations, strict=True):
                draw[identity, camera] = [range(size)[position - 1] for position in permutation[:shots]]
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise InputError(f"{file} does not hold the official draws of these images ({error}). Get it again.") from error
    return draws


def _protocols(name: str, search: str, cameras: tuple[str, ...]) -> tuple[Protocol, ...]:
    seeded = Protocol(name, search, True, "seeded", cameras=cameras, ignores=in_the_same_room, ranks_people=True)
    full = replace(seeded, name=f"{name}-full", title=f"{search}, full gallery", draws="none")
    official = (
        replace(
            seeded,
            name=f"{name}-official-{shots}shot",
            title=f"{search}, official {kind}-shot",
            draws="official",
            official_draws=partial(official_draws, shots),
        )
        for shots, kind in ((1, "single"), (10, "multi"))
    )
    return seeded, full, *official


def write_demo(root: Path) -> None:
    stand_in.write_identities(root / "exp/train_id.txt", stand_in.TRAIN[:70])
    stand_in.write_identities(root / "exp/val_id.txt", stand_in.TRAIN[70:])
    stand_in.write_identities(root / "exp/test_id.txt", stand_in.TEST)
    frames = [
        stand_in.Frame(f"cam{camera}/{identity:04d}/{n + 1:04d}.png", identity, camera, camera in INFRARED_CAMERAS)
        for identity in stand_in.IDENTITIES
        for camera in CAMERAS
        for n in range(3 if camera in INFRARED_CAMERAS else 2)
    ]
    stand_in.draw(root, frames, seed=0)


SYSU = Dataset(
    name="sysu",
    title="SYSU-MM01",
    read=read,
    protocols=(*_protocols("all", "all search", ()), *_protocols("indoor", "indoor search", ("1", "2"))),
    main_protocols=("all", "indoor"),
    counts=(395, 22_258, 11_909, 96, 6_775, 3_803),
    landmarks=("exp", "cam1"),
    obtain="Its makers release it under a signed agreement: see github.com/wuancong/SYSU-MM01.",
    citation="Wu, Zheng, Yu, Gong and Lai. RGB-Infrared Cross-Modality Person Re-Identification. ICCV, 2017.",
    revision=1,
    validation_identities=validation_identities,
    write_demo=write_demo,
)
