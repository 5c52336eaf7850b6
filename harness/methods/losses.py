"""Metric losses that the methods share. None has a data-dependent shape, so all fit in a CUDA graph."""

import torch
from torch import Tensor

from harness.methods.network import in_fp32


def distances(points: Tensor) -> Tensor:
    """Euclidean distances between all pairs, in fp32: (..., N, D) to (..., N, N)."""
    with in_fp32(points):
        points = points.float()
        squares = points.square().sum(dim=-1)
        return _root(squares[..., :, None] + squares[..., None, :] - 2 * points @ points.mT)


def distance(a: Tensor, b: Tensor) -> Tensor:
    """The Euclidean distance between corresponding rows."""
    return _root((a - b).square().sum(dim=-1))


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).sqrt()  # the root of 0 has no gradient


def centres(features: Tensor, people: int, modalities: int = 2) -> Tensor:
    """Each identity's mean in each modality: (modalities * P * K, ...) in batch order to (modalities, P, ...)."""
    return features.unflatten(0, (modalities, people, -1)).mean(dim=2)


def batch_hard_triplet(features: Tensor, labels: Tensor, *, margin: float, positives: Tensor | None = None) -> Tensor:
    """Hermans et al. 2017, Eq. 5, averaged over anchors. features: (..., N, D); labels: (N,); returns (...).

    `positives`, (N, N), narrows the pairs of one identity that count as positive.
    """
    between = distances(features)
    same = labels[:, None] == labels[None, :]
    farthest_positive = between.masked_fill(~(same if positives is None else same & positives), 0).amax(dim=-1)
    nearest_negative = between.masked_fill(same, torch.inf).amin(dim=-1)
    return (margin + farthest_positive - nearest_negative).relu().mean(dim=-1)


def weighted_triplet_gaps(features: Tensor, labels: Tensor) -> Tensor:
    """For each anchor, its positives' distance less its negatives'. Far positives and near negatives weigh most.

    As in AGW's released code, an anchor is among its own positives.
    """
    between = distances(features)
    same = labels[:, None] == labels[None, :]
    positive = (between * between.masked_fill(~same, -torch.inf).softmax(dim=1)).sum(dim=1)
    # That code adds 1e-6 to this softmax's sum unshifted, so negatives fade out beyond a distance of about 15.
    nearness = (-between).exp() * ~same
    return positive - (between * nearness).sum(dim=1) / (nearness.sum(dim=1) + 1e-6)
