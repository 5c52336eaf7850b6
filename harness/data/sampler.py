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
        shots = self.shots[self.starts[modality, labels] + random.integers(self.counts[modality, labels])]
        return shots.reshape(self.steps, -1), labels.reshape(self.steps, -1).copy()
