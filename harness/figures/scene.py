"""What a picture is drawn from, and what drawing it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from harness.base.errors import RunFailed
from harness.data.augment import normalise
from harness.data.images import read_image
from harness.data.index import DatasetIndex
from harness.data.masks.decoding import read_mask
from harness.data.masks.sources import is_supplied, mask_files, supplied_masks
from harness.data.sources import Sources
from harness.evaluation.feature_files import read_features
from harness.evaluation.scoring import Features
from harness.evaluation.trained import trained_model
from harness.figures.grids import SHOWN_SIZE
from harness.methods.build import build_network
from harness.methods.network import Network
from harness.methods.pretrained import load_pretrained
from harness.spec.artifacts import Picture, Row
from harness.spec.dataset import Shot
from harness.spec.run import RunSpec
from harness.workspace.checksums import read_weights
from harness.workspace.run import Run
from harness.workspace.store import Workspace

EXAMPLES_PER_MODALITY = 16
MARKERS = {"visible": "o", "infrared": "^"}


class Drawing(NamedTuple):
    figure: Figure
    caption: str
    numbers: Mapping[str, Mapping[str, float]] = frozendict()  # by what was measured, then by panel


@dataclass(frozen=True)
class Scene:
    picture: Picture
    specs: dict[str, RunSpec]  # by row
    workspace: Workspace
    sources: Sources
    device: torch.device
    seed: int

    @property
    def dataset(self) -> DatasetIndex:
        return self.sources.dataset(self.picture.dataset)

    @property
    def trial(self) -> int:
        return next((spec.trial for spec in self.specs.values()), 1)

    def random(self) -> np.random.Generator:
        """Examples are picked by this alone, so both sides of a comparison show the same ones."""
        return np.random.default_rng(self.seed)

    def network(self, row: Row) -> Network:
        spec = self.specs[row.label]
        run = self.workspace.run(spec.model_run) if spec.model_run else self._finished(row)
        content, record = read_weights(run.weights_file)
        return trained_model(run.weights_file, content, record, self.device).network

    def untrained_network(self, row: Row) -> Network:
        spec = self.specs[row.label]
        if spec.model_run:
            spec = RunSpec.from_stored(self.workspace.run(spec.model_run).record.spec)
        sizes = self.sources.dataset(spec.dataset).sizes(spec.trial)
        return build_network(spec, sizes, self.device, load_pretrained(spec, self.sources)).eval()

    def features(self, row: Row) -> Features:
        return read_features(self._finished(row).features_file, self.dataset, self.trial)

    def test_features(self, row: Row) -> tuple[np.ndarray, list[Shot]]:
        """Gives a feature of unit length for each test image, and those images in the same order."""
        features, shots = self.features(row), self.dataset.shots
        return features.unit(features.shots), [shots[index] for index in features.shots]

    def inputs(self, row: Row, shots: Sequence[int]) -> torch.Tensor:
        """Gives the images as the row's network takes them."""
        recipe = self.specs[row.label].recipe
        pixels = self.images(shots, (recipe.image_height, recipe.image_width), recipe.resize_filter)
        return normalise(torch.from_numpy(pixels).to(self.device))

    def images(
        self, shots: Sequence[int], size: tuple[int, int] = SHOWN_SIZE, resize_filter: str = "lanczos"
    ) -> np.ndarray:
        dataset = self.dataset
        images = [
            read_image(dataset.files[index], size, infrared=dataset.shots[index].infrared, resize_filter=resize_filter)
            for index in shots
        ]
        return np.stack(images)

    def test_identities(self, count: int, most_images: int) -> dict[str, dict[str, list[int]]]:
        """Picks seeded identities that have both modalities, and gives each one's shots by modality."""
        random = self.random()
        dataset = self.dataset
        test = dataset.split(self.trial).test
        picked = {}
        for identity in random.permutation(dataset.identities(test)).tolist():
            pools = dataset.by_modality(index for index in test if dataset.shots[index].person == identity)
            if all(pools.values()):
                picked[identity] = _pick_from_each(pools, most_images, random)
            if len(picked) == count:
                break
        return picked

    def _finished(self, row: Row) -> Run:
        run = self.workspace.run(self.specs[row.label].id)
        state = run.status().state
        if state != "finished":
            raise RunFailed(f"It needs the run {run.id}, whose state is {state}.")
        return run


def pick_examples(sources: Sources, dataset: DatasetIndex, seed: int, trial: int = 1) -> dict[str, list[int]]:
    """Picks seeded test images of each modality, or training images if the user's masks cover only those."""
    split = dataset.split(trial)
    covered = not is_supplied(sources, dataset) or all(supplied_masks(sources, dataset, split.test))
    pools = dataset.by_modality(split.test if covered else split.train)
    return _pick_from_each(pools, EXAMPLES_PER_MODALITY, np.random.default_rng(seed))


def _pick_from_each(pools: dict[str, list[int]], count: int, random: np.random.Generator) -> dict[str, list[int]]:
    return {modality: random.permutation(pool)[:count].tolist() for modality, pool in pools.items()}


def example_masks(
    sources: Sources, dataset: DatasetIndex, examples: dict[str, list[int]], device: str
) -> dict[int, np.ndarray]:
    shots = [index for picked in examples.values() for index in picked]
    files = mask_files(sources, dataset, shots, device)
    return {index: read_mask(file, SHOWN_SIZE) > 0 for index, file in zip(shots, files, strict=True)}
