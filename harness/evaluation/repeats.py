"""Finds one model's features under two names, however they were saved, scaled, rounded or ordered."""

import numpy as np

from harness.evaluation.scoring import Features

SAMPLED = 64
SAME_ABOVE = 1 - 1e-5  # the cosine of a feature with its copy in bfloat16, and far above that of two trainings
LEAST_SHARE = 1 / 8  # of the sample. Two trials of a dataset have about half of their test images in common.


def sample_of(features: Features) -> np.ndarray:
    """Gives a few unit vectors, which are the same images' for every run on one test set."""
    rows = np.unique(np.linspace(0, len(features.shots) - 1, SAMPLED).astype(int))
    return features.unit(features.shots[rows])


def recurs(sample: np.ndarray, vectors: np.ndarray) -> bool:
    """Tells whether one model's sample is among these unit vectors too."""
    if sample.shape[1] != vectors.shape[1]:
        return False
    return bool(((sample @ vectors.T).max(axis=1) > SAME_ABOVE).mean() >= LEAST_SHARE)
