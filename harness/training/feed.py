"""Fills fixed batches, in place, for each step of an epoch. A captured graph reads from fixed addresses."""

from collections.abc import Iterator

import numpy as np
import torch

from harness.data.augment import draw_augmentations
from harness.data.pixels import Pixels
from harness.data.sampler import Sampler
from harness.methods.network import Draw, blank_batch, no_draws


class Feed:
    def __init__(
        self, sampler: Sampler, images: Pixels, masks: Pixels | None, draw: Draw = no_draws, stages_before: int = 0
    ) -> None:
        self.sampler = sampler
        self.images = images
        self.masks = masks
        self.draw = draw
        self.stages_before = stages_before  # or each stage would repeat the first one's batches
        self.batches = [
            blank_batch(sampler.recipe, images.device, masks=masks is not None, draw=draw)
            for _ in range(sampler.recipe.batches_per_step)
        ]

    def seeded(self, seed: int, epoch: int) -> np.random.Generator:
        """Seeds torch, as for dropout, and gives the epoch's generator."""
        random = np.random.default_rng([seed, epoch, self.stages_before])
        torch.manual_seed(int(random.integers(2**62)))
        return random

    def epoch(self, seed: int, epoch: int) -> Iterator[int]:
        """Yields each step's index once its batches are in place. All chance comes from the seed and the epoch."""
        random = self.seeded(seed, epoch)
        shots, labels = self.sampler.epoch(random)
        augmentations = draw_augmentations(self.sampler.recipe, shots.size, random).reshape(*shots.shape, -1)
        rows = self.images.rows(shots)
        indices = np.searchsorted(self.sampler.train, shots)
        drawn = labels, augmentations, indices, self.sampler.cameras[indices]
        placed = [torch.from_numpy(values).to(self.images.device) for values in drawn]
        method_draws = torch.from_numpy(self.draw(shots.size, random))
        method_draws = method_draws.to(self.batches[0].draws).unflatten(0, shots.shape)
        for batch in self.batches:
            batch.epoch.fill_(epoch)
        for step in range(self.sampler.steps):
            for number, batch in enumerate(self.batches, step * len(self.batches)):
                self.images.take(rows[number], into=batch.pixels)
                if self.masks:
                    self.masks.take(rows[number], into=batch.masks)
                targets = [batch.labels, batch.augmentations, batch.indices, batch.cameras]
                torch._foreach_copy_(targets, [values[number] for values in placed])
                batch.draws.copy_(method_draws[number])
            yield step
