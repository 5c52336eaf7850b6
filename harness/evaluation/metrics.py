"""Rank-k, mAP and mINP of a block of queries, with no loop over them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

LONGEST_RANK = 20


class Ranked(NamedTuple):
    """One value for each query that has a true match."""

    first_match: np.ndarray  # rank, from 1
    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray
    query: np.ndarray  # which one it is


def rank(similarity: np.ndarray, query_people: np.ndarray, gallery_people: np.ndarray, *, by_person: bool) -> Ranked:
    """similarity: (G, Q), -inf where an image is ignored; it is overwritten. gallery_people must be sorted.

    Only the true matches' ranks are needed, so each is found by counting the wrong images that score at least as high.
    A tie thus counts against the model, and constant features never score well by the accident of file order.
    """
    first = np.searchsorted(gallery_people, query_people)
    counts = np.searchsorted(gallery_people, query_people, side="right") - first
    offsets = np.arange(max(counts.max(), 1))[:, None]
    present = offsets < counts
    own = np.minimum(first + offsets, len(similarity) - 1) * len(query_people) + np.arange(len(query_people))
    matches = np.where(present, similarity.take(own), -np.inf)
    similarity.put(own[present], -np.inf)
    matches = np.ascontiguousarray(np.sort(matches, axis=0)[::-1])
    found = np.isfinite(matches)
    found_count = found.sum(axis=0)

    ranks = _count_at_least(similarity, matches) + offsets + 1
    first_match = _count_people(similarity >= matches[0], gallery_people) + 1 if by_person else ranks[0]
    precision = np.where(found, (offsets + 1) / ranks, 0)
    kept = np.flatnonzero(found_count)
    average = precision.sum(axis=0)[kept] / found_count[kept]
    return Ranked(first_match[kept], average, precision[found_count[kept] - 1, kept], kept)


def _count(flags: np.ndarray) -> np.ndarray:
    """Down each column. Bytes add up far faster than integers, and hold the sum of 255 flags."""
    bands = (flags[start : start + 255].view(np.uint8) for start in range(0, len(flags), 255))
    return np.stack([band.sum(axis=0, dtype=np.uint8) for band in bands]).sum(axis=0, dtype=np.intp)


def _count_people(flags: np.ndarray, people: np.ndarray) -> np.ndarray:
    """For each column, the people who have a flagged image. Flags are packed, 64 columns to a word."""
    packed = np.packbits(flags, axis=1)
    words = np.zeros((len(packed), -(-packed.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    by_person = np.bitwise_or.reduceat(words, np.flatnonzero(np.diff(people, prepend=-1)), axis=0)
    return _count(np.unpackbits(by_person.view(np.uint8), axis=1, count=flags.shape[1]))


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each of a column's thresholds (M, Q), how many of that column's values (G, Q) reach it."""
    if len(thresholds) <= 24:  # a few passes cost less than a sort
        return np.stack([_count(values >= threshold) for threshold in thresholds])
    ordered, size = np.sort(np.ascontiguousarray(values.T), axis=1).T, len(values)
    below = np.zeros(thresholds.shape, np.intp)
    for bit in reversed(range(size.bit_length())):  # binary search, in all columns at once
        probe = np.minimum(below + (1 << bit), size)
        below = np.where(np.take_along_axis(ordered, probe - 1, axis=0) < thresholds, probe, below)
    return size - below


def joined(blocks: Iterable[Ranked]) -> Ranked:
    return Ranked(*(np.concatenate(values) for values in zip(*blocks, strict=True)))


def summarise(ranked: Ranked) -> np.ndarray:
    """The CMC curve to rank 20, then mAP and mINP, in percent."""
    first_match, average_precision, penalty, _ = ranked
    curve = np.bincount(first_match, minlength=LONGEST_RANK + 1)[1 : LONGEST_RANK + 1].cumsum() / len(first_match)
    return 100 * np.r_[curve, average_precision.mean(), penalty.mean()]
