"""Rank-k, mAP and mINP of a block of queries, with no loop over them."""

from typing import NamedTuple

import numpy as np

LONGEST_RANK = 20


class Ranked(NamedTuple):
    """One value for each query that has a true match."""

    first_match: np.ndarray  # rank, from 1
    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray


def rank(similarity: np.ndarray, query_people: np.ndarray, gallery_people: np.ndarray, *, by_person: bool) -> Ranked:
    """similarity: (Q, G), -inf where an image is ignored; it is overwritten. gallery_people must be sorted.

    Only the true matches' ranks are needed, so each is found by counting the wrong images that score at least as high.
    A tie thus counts against the model, and constant features never score well by the accident of file order.
    """
    first = np.searchsorted(gallery_people, query_people)
    counts = np.searchsorted(gallery_people, query_people, side="right") - first
    offsets = np.arange(max(counts.max(), 1))
    present = offsets < counts[:, None]
    rows, slots = np.nonzero(present)
    matches = np.full(present.shape, -np.inf, similarity.dtype)
    matches[present] = similarity[rows, first[rows] + slots]
    similarity[rows, first[rows] + slots] = -np.inf
    matches = np.sort(matches, axis=1)[:, ::-1]
    found = np.isfinite(matches)
    found_count = found.sum(axis=1)

    ranks = _count_at_least(similarity, matches) + offsets + 1
    first_match = ranks[:, 0].copy()
    if by_person:
        # Counting people can differ from counting images only where two or more wrong images come first.
        unsure = np.flatnonzero((first_match > 2) & found[:, 0])
        starts = np.flatnonzero(np.r_[True, gallery_people[1:] != gallery_people[:-1]])
        ahead = similarity[unsure] >= matches[unsure, :1]
        first_match[unsure] = np.logical_or.reduceat(ahead, starts, axis=1).sum(axis=1) + 1

    precision = np.where(found, (offsets + 1) / ranks, 0)
    kept = np.flatnonzero(found_count)
    return Ranked(
        first_match[kept], precision.sum(axis=1)[kept] / found_count[kept], precision[kept, found_count[kept] - 1]
    )


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each of a row's thresholds (Q, M), how many of that row's values (Q, G) reach it."""
    if thresholds.shape[1] <= 12:  # a few passes cost less than a sort
        passes = [(values >= threshold[:, None]).sum(axis=1, dtype=np.int32) for threshold in thresholds.T]
        return np.stack(passes, axis=1)
    ordered = np.sort(values, axis=1)
    size = ordered.shape[1]
    below = np.zeros(thresholds.shape, np.intp)
    for bit in reversed(range(size.bit_length())):  # binary search, in all rows at once
        probe = np.minimum(below + (1 << bit), size)
        below = np.where(np.take_along_axis(ordered, probe - 1, axis=1) < thresholds, probe, below)
    return size - below


def summarise(blocks: list[Ranked]) -> np.ndarray:
    """The CMC curve to rank 20, then mAP and mINP, in percent."""
    first_match, average_precision, penalty = (np.concatenate(values) for values in zip(*blocks, strict=True))
    curve = np.bincount(first_match, minlength=LONGEST_RANK + 1)[1 : LONGEST_RANK + 1].cumsum() / len(first_match)
    return 100 * np.r_[curve, average_precision.mean(), penalty.mean()]
