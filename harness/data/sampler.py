"""Identity-balanced batches, drawn an epoch at a time."""

import numpy as np

from harness.data.index import DatasetIndex
from harness.spec.recipe import Recipe


class Sampler:
    def __init__(self, dataset: DatasetIndex, trial: int, recipe: Recipe) -> None:
        train = dataset.split(trial).train
        self.recipe = recipe
        self.people = dataset.people(train)
        label_of = {person: label for label, person in enumerate(self.people)}
        # Shots are sorted into runs of one modality and person, so a draw is a start plus an offset.
        runs = np.array(
            [dataset.shots[i].infrared * len(self.people) + label_of[dataset.shots[i].person] for i in train]
        )
        self.shots = np.array(train)[np.argsort(runs, kind="stable")]
        self.counts = np.bincount(runs, minlength=2 * len(self.people)).reshape(2, -1)
        self.starts = self.counts.cumsum().reshape(2, -1) - self.counts
        self.train, cameras = np.array(train), dataset.train_cameras(trial)
        self.cameras = np.array([cameras[dataset.shots[i].infrared, dataset.shots[i].camera] for i in train])
        self.sizes = dataset.sizes(trial)
        self.steps = recipe.steps(*self.counts.sum(axis=1).tolist())

    def epoch(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Shots and labels, each (steps, batch). A batch is ordered by modality, then person, then image."""
        people, images = self.recipe.people_per_batch, self.recipe.images_per_person
        chosen = np.stack([random.choice(len(self.people), people, replace=False) for _ in range(self.steps)])
        labels = np.broadcast_to(chosen[:, None, :, None], (self.steps, 2, people, images))
        modality = np.arange(2)[:, None, None]
        counts = self.counts[modality, labels]
        if self.recipe.with_replacement:
            offsets = random.integers(counts)
        else:  # a person with too few images has them all before any comes again
            keys = random.random((*counts.shape[:-1], counts.max())) + (np.arange(counts.max()) >= counts[..., :1])
            offsets = np.take_along_axis(keys.argsort(), np.arange(images) % counts, axis=-1)
        shots = self.shots[self.starts[modality, labels] + offsets]
        return shots.reshape(self.steps, -1), labels.reshape(self.steps, -1).copy()
