"""A made-up third paper, on a dataset of its own, with its published numbers, a figure and a claim.

python examples/third_paper/make_dataset.py data
python -m harness run tiny --plugin examples/third_paper/paper.py --data-root data --seeds 3
"""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

import harness
from harness import Claim, Column, Dataset, Folder, Method, Paper, Picture, Protocol, Recipe, Row, Shot, Table, columns

BUILDINGS = {"1": "library", "2": "gym", "3": "library", "4": "gym"}  # by camera
INFRARED_CAMERAS = ("3", "4")


def read_campus(folder: Folder, trial: int) -> tuple[list[Shot], list[Shot]]:
    """Images are camN/PERSON/*.png, and splits/test_TRIAL.txt lists each trial's test people."""
    tested = folder.index(f"splits/test_{trial}.txt").split()
    shots = [
        Shot(path, person, camera, infrared=camera in INFRARED_CAMERAS)
        for camera in BUILDINGS
        for person in folder.names(f"cam{camera}")
        for path in folder.images(f"cam{camera}/{person}")
    ]
    return [shot for shot in shots if shot.person not in tested], [shot for shot in shots if shot.person in tested]


def in_one_building(query_camera: str, gallery_camera: str, same_person: bool) -> bool:
    return BUILDINGS[query_camera] == BUILDINGS[gallery_camera]


CAMPUS = Dataset(
    name="campus",
    title="Campus",
    read=read_campus,
    trials=2,
    protocols=(Protocol("across", "across buildings", infrared_queries=True, draws="seeded", ignores=in_one_building),),
    obtain="make_dataset.py writes it.",
)


@dataclass(frozen=True)
class Tiny(Method):
    name = "tiny"
    stripes: int = 4  # the quarters of the image that it sees, from the top

    def recipe(self, dataset: str) -> Recipe:
        return Recipe(
            image_height=64, image_width=16, padding=1, erase_probability=0, images_per_person=2,
            epochs=3, steps_per_epoch=40, warmup_epochs=0, decay_epochs=(2,), backbone_rate_factor=0.5,
            pretrained=False, backbone_width=8, backbone_blocks=(1, 1, 1, 1),
        )  # fmt: skip

    def build(self, setup: harness.Setup) -> harness.Network:
        return TinyNetwork(setup, self.stripes)


class TinyNetwork(harness.Network):
    def __init__(self, setup: harness.Setup, stripes: int) -> None:
        super().__init__()
        self.stripes, self.backbone = stripes, harness.TwoStreamResNet(setup, stage_count=1)
        self.neck = harness.Neck(stripes * self.backbone.width, setup.classes)

    def pooled(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        maps = self.backbone(images[:, :, : 16 * self.stripes], infrared)
        return maps.unflatten(2, (self.stripes, -1)).mean(dim=(3, 4)).flatten(1)

    def loss_terms(self, batch: harness.Batch) -> dict[str, Tensor]:
        return {"identity": self.neck.identity_loss(self.pooled(batch.images()), batch.labels)}

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(self.pooled(images, infrared))


ROWS = (Row("Head only", Tiny(stripes=1)), Row("TinyNet", Tiny()))
PAPER = Paper(
    id="tiny",
    title="TinyNet",
    artifacts=(
        Table(
            id="tiny/table1",
            title="Results on Campus",
            rows=ROWS,
            columns=columns("campus", "across", "rank1 map"),
            claims=(Claim("The body helps", "TinyNet", ("Head only",), Column("campus", "across", "rank1")),),
        ),
        Picture(id="tiny/fig1", title="t-SNE", draw="distributions.tsne", dataset="campus", rows=ROWS),
    ),
    published=(Path(__file__).with_name("published.csv"),),
    published_from="Its numbers are made up, as it is.",
    inconsistencies=("Table 1 gives no mAP for its baseline.",),
)
