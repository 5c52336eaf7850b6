"""Fills one fixed batch, in place, for each step of an epoch. A captured graph reads from fixed addresses."""

from collections.abc import Iterator

import numpy as np
import torch

from harness.data.augment import draw_augmentations
from harness.data.pixels import Pixels
from harness.data.sampler import Sampler
from harness.methods.network import Draw, blank_batch, no_draws


class Feed:
    def __init__(self, sampler: Sampler, images: Pixels, masks: Pixels | None, draw: Draw = no_draws) -> None:
        self.sampler = sampler
        self.images = images
        self.masks = masks
        self.draw = draw
        self.batch = blank_batch(sampler.recipe, images.device, masks=masks is not None, draw=draw)

    def epoch(self, seed: int, epoch: int) -> Iterator[int]:
        """Yields each step's index once its batch is in place. All chance comes from the seed and the epoch."""
        random = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(random.integers(2**62)))  # for dropout
        shots, labels = self.sampler.epoch(random)
        augmentations = draw_augmentations(self.sampler.recipe, shots.size, random).reshape(*shots.shape, -1)
        rows = self.images.rows(shots)
        batch = self.batch
        indices = np.searchsorted(self.sampler.train, shots)
        drawn = labels, augmentations, indices, self.sampler.cameras[indices]
        placed = [torch.from_numpy(values).to(self.images.device) for values in drawn]
        method_draws = torch.from_numpy(self.draw(shots.size, random)).to(batch.draws).unflatten(0, shots.shape)
        batch.epoch.fill_(epoch)
        for step in range(len(rows)):
            self.images.take(rows[step], into=batch.pixels)
            if self.masks:
                self.masks.take(rows[step], into=batch.masks)
            targets = [batch.labels, batch.augmentations, batch.indices, batch.cameras]
            torch._foreach_copy_(targets, [values[step] for values in placed])
            batch.draws.copy_(method_draws[step])
            yield step
