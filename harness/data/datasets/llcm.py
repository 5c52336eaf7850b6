"""LLCM (Zhang and Wang, CVPR 2023), read as it is distributed."""

import re
from dataclasses import replace
from pathlib import Path

from harness.base.folders import Folder
from harness.data.datasets.reading import identity_of
from harness.data.demo import stand_in
from harness.spec.dataset import Dataset, Listed, Shot
from harness.spec.protocol import BOTH_WAYS


def read(folder: Folder, trial: int) -> Listed:
    train = [
        Shot(path, identity_of(path), "", modality == "nir")
        for modality in ("vis", "nir")
        for path in folder.listed_paths(f"idx/train_{modality}.txt")
    ]
    test = [
        Shot(path, identity, str(camera), modality == "nir")
        for identity in folder.listed_identities("idx/test_id.txt")
        for modality in ("vis", "nir")
        for camera in range(1, 10)
        for path in folder.images(f"test_{modality}/cam{camera}/{identity}")
    ]
    return train, test


def camera_of(path: str) -> str:
    """A file is named as 0250_c06_s195701_f13335_nir.jpg is, and one of the demo by its camera alone."""
    match = re.search(r"_c0*(\d+)_|/(\d+)\.png$", path)
    return (match[1] or match[2]) if match else ""


def same_person_and_camera(query_camera: str, gallery_camera: str, same_person: bool) -> bool:
    return same_person and query_camera == gallery_camera


def as_in_its_index(path: str) -> str:
    """idx/test_nir.txt lists test_nir/cam6/0891/a.jpg as nir/0891/a.jpg."""
    return re.sub(r"^test_(\w+)/cam\d+/", r"\1/", path)


def test_index(folder: Folder) -> list[str]:
    indexes = [f"idx/test_{modality}.txt" for modality in ("vis", "nir")]
    return [*folder.listed_paths(index) for index in indexes if folder.find(index)]


def write_demo(root: Path) -> None:
    stand_in.write_identities(root / "idx/test_id.txt", stand_in.TEST)
    frames = []
    for modality, infrared in (("vis", False), ("nir", True)):
        train = [
            stand_in.Frame(f"{modality}/{identity:04d}/{camera}.png", identity, camera, infrared)
            for identity in stand_in.TRAIN
            for camera in range(1, 7)
        ]
        test = [
            stand_in.Frame(f"test_{modality}/cam{camera}/{identity:04d}/{n}.png", identity, camera, infrared)
            for camera in (1, 2, 4)
            for identity in stand_in.TEST
            for n in range(2)
        ]
        stand_in.write_paths(root / f"idx/train_{modality}.txt", train)
        frames += train + test
    stand_in.draw(root, frames, seed=2)


_V2I, _I2V = (replace(way, draws="seeded", ignores=same_person_and_camera, ranks_people=True) for way in BOTH_WAYS)
LLCM = Dataset(
    name="llcm",
    title="LLCM",
    read=read,
    protocols=(_V2I, _I2V, replace(_V2I, name="v2i-transposed", title=f"{_V2I.title}, transposed", transposed=True)),
    main_protocols=("i2v", "v2i"),
    counts=(713, 16_946, 13_975, 351, 8_680, 7_166),
    landmarks=("idx", "test_vis"),
    obtain="Its makers release it under a signed agreement: see github.com/ZYK100/LLCM.",
    citation=(
        "Zhang and Wang. Diverse Embedding Expansion Network and Low-Light Cross-Modality Benchmark for "
        "Visible-Infrared Person Re-identification. CVPR, 2023."
    ),
    revision=1,
    test_index=test_index,
    other_path=as_in_its_index,
    camera_of=camera_of,
    write_demo=write_demo,
)
