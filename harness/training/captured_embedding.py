"""Embedding for the tests between epochs: captured, with the rung's swaps, and checked against fp32."""

from functools import partial

import torch
from torch import Tensor

from harness.evaluation.embedding import batch_size, embed_pixels
from harness.training.bookkeeping import swapped
from harness.training.capture import Capture, Work
from harness.training.ladder import Rung
from harness.training.self_check import ROUNDING_FACTOR, WrongStep
from harness.training.step import Step

LEAST_BOUND = 0.002  # between unit features, which are stored in fp16


class CapturedEmbedding:
    """A graph for each modality. They read the network's weights where they lie, and so follow its training."""

    def __init__(self, step: Step, rung: Rung, capture: Capture, beside: Work) -> None:
        self.step = step
        self.rung = rung
        count = batch_size(step.device, step.recipe.image_height, step.recipe.image_width)
        self.pixels = step.batch.pixels[torch.arange(count, device=step.device) % len(step.batch.pixels)]
        step.network.eval()
        try:
            self.replays = [self._checked_capture(infrared, capture, beside) for infrared in (False, True)]
        finally:
            step.enter_training_mode()

    def __call__(self, pixels: Tensor, infrared: bool) -> Tensor:
        """Acts as `embed_pixels`. A short batch leaves earlier images behind it, whose features are dropped."""
        self.pixels[: len(pixels)] = pixels
        return self.replays[infrared]()[: len(pixels)].clone()

    def _embed(self, infrared: bool) -> Tensor:
        with swapped(self.rung.swaps):
            return embed_pixels(self.step.network, self.pixels, infrared, self.step.dtype)

    def _checked_capture(self, infrared: bool, capture: Capture, beside: Work) -> Work:
        with self.rung.checking_kernels(self.step.dtype):
            self._embed(infrared)
        replay = capture(partial(self._embed, infrared), beside)
        self.pixels.copy_(self.pixels.flip(2))  # so that a graph which holds on to its first input is caught
        plain = partial(embed_pixels, self.step.network, self.pixels, infrared)
        exact = plain(torch.float32).float()
        error = _mean_distance(replay(), exact)
        rounding = _mean_distance(plain(self.step.dtype), exact)
        bound = LEAST_BOUND + ROUNDING_FACTOR * rounding
        if not error <= bound:  # so that NaN fails too
            raise WrongStep(f"its features were off by {error:.3f}, where the bound is {bound:.3f}")
        return replay


def _mean_distance(features: Tensor, exact: Tensor) -> float:
    return (features - exact).norm(dim=1).mean().item()
