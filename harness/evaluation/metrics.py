"""Rank-k, mAP and mINP of a block of queries, with no loop over them."""

import math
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


def rank(
    similarity: np.ndarray,
    query_identities: np.ndarray,
    gallery_identities: np.ndarray,
    *,
    by_identity: bool,
    lead: float = 0,
) -> Ranked:
    """Ranks each query's true matches. `gallery_identities` must be sorted.

    `similarity` is (G, Q), with -inf where an image is ignored. It is overwritten. `lead` is added to true matches.

    Only the true matches' ranks are needed, so each is found by counting the wrong images that score at least as high.
    A tie thus counts against the model, and constant features never score well by the accident of file order.
    """
    query_count = len(query_identities)
    first = np.searchsorted(gallery_identities, query_identities)
    counts = np.searchsorted(gallery_identities, query_identities, side="right") - first
    offsets = np.arange(max(counts.max(), 1))[:, None]
    present = offsets < counts
    match_rows = np.minimum(first + offsets, len(similarity) - 1)
    match_cells = match_rows * query_count + np.arange(query_count)  # in the flattened matrix
    matches = np.where(present, similarity.take(match_cells) + lead, -np.inf)
    similarity.put(match_cells[present], -np.inf)
    matches = np.ascontiguousarray(np.sort(matches, axis=0)[::-1])
    is_match = np.isfinite(matches)
    match_count = is_match.sum(axis=0)

    ranks = _count_at_least(similarity, matches) + offsets + 1
    first_match = _count_identities(similarity >= matches[0], gallery_identities) + 1 if by_identity else ranks[0]
    precision = np.where(is_match, (offsets + 1) / ranks, 0)
    kept = np.flatnonzero(match_count)
    average = precision.sum(axis=0)[kept] / match_count[kept]
    return Ranked(first_match[kept], average, precision[match_count[kept] - 1, kept], kept)


def _count(flags: np.ndarray) -> np.ndarray:
    """Counts the flags in each column. Bytes add up far faster than integers, and hold the sum of 255 flags."""
    bands = (flags[start : start + 255].view(np.uint8) for start in range(0, len(flags), 255))
    return np.stack([band.sum(axis=0, dtype=np.uint8) for band in bands]).sum(axis=0, dtype=np.intp)


def _count_identities(flags: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """Counts, in each column, the identities that have a flagged image. Flags are packed, 64 columns to a word."""
    packed = np.packbits(flags, axis=1)
    words = np.zeros((len(packed), math.ceil(packed.shape[1] / 8)), np.uint64)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    first_rows = np.flatnonzero(np.diff(identities, prepend=-1))
    by_identity = np.bitwise_or.reduceat(words, first_rows, axis=0)
    return _count(np.unpackbits(by_identity.view(np.uint8), axis=1, count=flags.shape[1]))


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Counts, for each of a column's thresholds (M, Q), how many of that column's values (G, Q) reach it."""
    if len(thresholds) <= 24:  # a few passes cost less than a sort
        return np.stack([_count(values >= threshold) for threshold in thresholds])
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1).T
    size = len(values)
    below = np.zeros(thresholds.shape, np.intp)
    for bit in reversed(range(size.bit_length())):  # binary search, in all columns at once
        probe = np.minimum(below + (1 << bit), size)
        below = np.where(np.take_along_axis(ordered, probe - 1, axis=0) < thresholds, probe, below)
    return size - below


def joined(blocks: Iterable[Ranked]) -> Ranked:
    return Ranked(*(np.concatenate(values) for values in zip(*blocks, strict=True)))


def summarise(ranked: Ranked) -> np.ndarray:
    """Returns the CMC curve to rank 20, then mAP and mINP, in percent."""
    first_match, average_precision, penalty, _ = ranked
    curve = np.bincount(first_match, minlength=LONGEST_RANK + 1)[1 : LONGEST_RANK + 1].cumsum() / len(first_match)
    return 100 * np.r_[curve, average_precision.mean(), penalty.mean()]
