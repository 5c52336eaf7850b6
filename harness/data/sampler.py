"""Identity-balanced batches, drawn an epoch at a time."""

import numpy as np

from harness.data.index import DatasetIndex
from harness.spec.recipe import Recipe


class Sampler:
    def __init__(self, dataset: DatasetIndex, trial: int, recipe: Recipe) -> None:
        train = dataset.split(trial).train
        self.recipe = recipe
        self.identities = dataset.identities(train)
        label_of = {identity: label for label, identity in enumerate(self.identities)}
        train_shots = [dataset.shots[index] for index in train]
        self.labels = np.array([label_of[shot.person] for shot in train_shots])
        self.infrared = np.array([shot.infrared for shot in train_shots], bool)
        # Shots are sorted into groups of one modality and identity, so a draw is a start plus an offset.
        groups = self.infrared * len(self.identities) + self.labels
        self.shots = np.array(train)[np.argsort(groups, kind="stable")]
        self.counts = np.bincount(groups, minlength=2 * len(self.identities)).reshape(2, -1)
        self.starts = self.counts.cumsum().reshape(2, -1) - self.counts
        self.train = np.array(train)
        cameras = dataset.train_cameras(trial)
        self.cameras = np.array([cameras[shot.infrared, shot.camera] for shot in train_shots])
        self.sizes = dataset.sizes(trial)
        self.steps = recipe.steps(*self.counts.sum(axis=1).tolist())

    def epoch(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws shots and labels, each (batches, batch). A batch is ordered by modality, then identity, then image."""
        identities = self.recipe.people_per_batch
        images = self.recipe.images_per_person
        batches = self.steps * self.recipe.batches_per_step
        chosen = np.stack([random.choice(len(self.identities), identities, replace=False) for _ in range(batches)])
        labels = np.broadcast_to(chosen[:, None, :, None], (batches, 2, identities, images))
        modality = np.arange(2)[:, None, None]
        counts = self.counts[modality, labels]
        if self.recipe.with_replacement:
            offsets = random.integers(counts)
        else:  # an identity with too few images has them all before any comes again
            is_absent = np.arange(counts.max()) >= counts[..., :1]
            keys = random.random((*counts.shape[:-1], counts.max())) + is_absent  # absent images sort last
            offsets = np.take_along_axis(keys.argsort(), np.arange(images) % counts, axis=-1)
        shots = self.shots[self.starts[modality, labels] + offsets]
        return shots.reshape(batches, -1), labels.reshape(batches, -1).copy()
