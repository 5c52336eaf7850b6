"""Scores features under a protocol, by cosine similarity, in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from harness.base.errors import InputError, MissingData, require, some
from harness.data.index import DatasetIndex
from harness.evaluation.metrics import LONGEST_RANK, Ranked, joined, rank, summarise
from harness.spec.protocol import Protocol
from harness.workspace.records import NEAR_CHANCE, IdentityScores, Metrics, Scores
lazy from harness.evaluation.reranking import Reranker

RANKS = (1, 5, 10, 20)
BLOCK_ELEMENTS = 4_000_000
CONSTANT_BELOW = 1e-7  # mean squared distance of unit vectors from their mean
MOST_RERANKED = 30_000  # queries and one gallery; their distances take 3.6 GB


class Search(NamedTuple):
    """Indices into the dataset's shots."""

    queries: np.ndarray
    galleries: list[np.ndarray]


@dataclass(frozen=True)
class Features:
    shots: np.ndarray  # sorted indices into the dataset's shots
    vectors: np.ndarray
    is_one_draw: bool = False  # a file gave one gallery image for each identity and camera, which stands for them all

    def unit(self, shots: np.ndarray) -> np.ndarray:
        vectors = self.vectors[np.searchsorted(self.shots, shots)].astype(np.float32, copy=False)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
        return vectors

    def unusable(self) -> np.ndarray:
        """Returns the shots whose feature has no direction: it is not finite, or zero."""
        lengths = np.einsum("ij,ij->i", self.vectors, self.vectors, dtype=np.float32)
        return self.shots[~(np.isfinite(lengths) & (lengths > 0))]

    def constant_modality(self, dataset: DatasetIndex) -> str | None:
        for modality, shots in dataset.by_modality(self.shots.tolist()).items():
            sample = np.array(shots[:: len(shots) // 500 + 1])
            if len(sample) > 1 and self.unit(sample).var(axis=0, dtype=np.float64).sum() < CONSTANT_BELOW:
                return modality
        return None


class Scorer:
    """One protocol on one split. Galleries are drawn once, whatever is then scored."""

    def __init__(self, dataset: DatasetIndex, trial: int, protocol: Protocol) -> None:
        self.dataset = dataset
        self.protocol = protocol
        self.identity_names, self.identities = np.unique([shot.person for shot in dataset.shots], return_inverse=True)
        camera_names, self.cameras = np.unique([shot.camera for shot in dataset.shots], return_inverse=True)
        self.ignores_others = _ignored_cameras(protocol, camera_names.tolist(), same_person=False)
        self.ignores_same = _ignored_cameras(protocol, camera_names.tolist(), same_person=True)

        queries = dataset.queries(trial, protocol)
        galleries = dataset.galleries(trial, protocol)
        if protocol.transposed:
            self.searches = [self._search(gallery, [queries]) for gallery in galleries]
        else:
            self.searches = [self._search(queries, galleries)]
        if not np.isin(self.identities[queries], self.identities[galleries[0]]).any():
            raise InputError(f"No query of {dataset.title} has its identity in the gallery of {protocol.name!r}.")
        if protocol.reranked:
            size = len(queries) + max(map(len, galleries))
            require(size <= MOST_RERANKED, f"Re-ranking {size:,} images is past the limit of {MOST_RERANKED:,}.")
        parts = [part for search in self.searches for part in (search.queries, *search.galleries)]
        self.shots = np.unique(np.concatenate(parts))

    def _search(self, queries: list[int], galleries: list[list[int]]) -> Search:
        """Sorts each gallery by identity, as `rank` needs it."""
        ordered = [np.array(gallery)[np.argsort(self.identities[gallery], kind="stable")] for gallery in galleries]
        return Search(np.array(queries), ordered)

    def covers(self, features: Features) -> bool:
        return bool(np.isin(self.shots, features.shots, assume_unique=True).all())

    def require_all(self, features: Features) -> None:
        missing = np.setdiff1d(self.shots, features.shots, assume_unique=True)
        if len(missing):
            raise InputError(
                f"{len(missing)} of the {len(self.shots)} images that this protocol needs have no feature: "
                f"{some(self.dataset.shots[index].path for index in missing)}. "
                "Paths must be relative to the dataset's folder, and of the same trial."
            )

    def __call__(self, features: Features) -> Scores:
        draws = np.array([summarise(draw) for draw in self.by_draw(features)])
        by_draw = {f"rank{k}": draws[:, k - 1] for k in RANKS} | {"map": draws[:, -2], "minp": draws[:, -1]}
        standard_deviations = {}
        if len(draws) > 1:
            standard_deviations = {metric: float(values.std(ddof=1)) for metric, values in by_draw.items()}
        return Scores(
            **{metric: float(values.mean()) for metric, values in by_draw.items()},  # type: ignore[arg-type]
            queries=len(self.searches[0].queries),
            gallery=len(self.searches[0].galleries[0]),
            draws=self.protocol.draws,
            cmc=draws[:, :LONGEST_RANK].mean(axis=0).tolist(),
            draw_deviation=standard_deviations,
        )

    @cached_property
    def chance(self) -> Metrics:
        """Scores random features."""
        plain = copy(self)
        plain.protocol = replace_fields(self.protocol)  # without re-ranking, which cannot move chance
        vectors = np.random.default_rng(0).standard_normal((len(self.shots), 32))
        return Metrics(**plain(Features(self.shots, vectors)).by_name())

    def beside_chance(self, features: Features) -> Scores:
        scores = self(features)
        return replace(scores, chance=self.chance, near_chance=scores.map < NEAR_CHANCE * self.chance.map)

    def by_draw(self, features: Features) -> list[Ranked]:
        self.require_all(features)
        return [draw for search in self.searches for draw in self._rank(search, features)]

    def by_identity(self, features: Features) -> IdentityScores:
        first, precision, penalty, query = joined(self.by_draw(features))
        identities, position, counts = np.unique(self.identities[query], return_inverse=True, return_counts=True)
        by_query = {f"rank{k}": first <= k for k in RANKS} | {"map": precision, "minp": penalty}
        means = {
            metric: (100 * np.bincount(position, values) / counts).round(3).tolist()
            for metric, values in by_query.items()
        }
        return IdentityScores(self.identity_names[identities].tolist(), counts.tolist(), means)

    def nearest(self, features: Features, queries: np.ndarray, count: int) -> list[np.ndarray]:
        """Finds, for each query, the most similar shots of the first gallery draw that count for it, by cosine."""
        gallery = self.searches[0].galleries[0]
        similarity = self.masked(features.unit(gallery) @ features.unit(queries).T, gallery, queries).T
        orders = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
        return [gallery[order[np.isfinite(row[order])]] for row, order in zip(similarity, orders, strict=True)]

    def masked(self, similarity: np.ndarray, gallery: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Writes -inf over the gallery images that do not count for a query, in `similarity`, which is (G, Q)."""
        gallery_cameras = self.cameras[gallery]
        query_cameras = self.cameras[queries]
        rows = columns = np.array([], int)
        if (self.ignores_same != self.ignores_others).any():  # the few pairs of one identity have a rule of their own
            near = np.flatnonzero(np.isin(self.identities[gallery], self.identities[queries]))
            rows, columns = np.nonzero(self.identities[gallery[near], None] == self.identities[queries])
            rows = near[rows]
        is_ignored = self.ignores_same[gallery_cameras[rows], query_cameras[columns]]
        same_identity = np.where(is_ignored, -np.inf, similarity[rows, columns])
        for camera in np.flatnonzero(self.ignores_others.any(axis=1)):
            penalty = np.where(self.ignores_others[camera, query_cameras], -np.inf, 0).astype(np.float32)
            similarity[gallery_cameras == camera] += penalty
        similarity[rows, columns] = same_identity
        return similarity

    def _rank(self, search: Search, features: Features) -> Iterator[Ranked]:
        similarities = self._reranked if self.protocol.reranked else self._cosines
        blocks_by_draw: list[list[Ranked]] = [[] for _ in search.galleries]
        for draw, queries, similarity in similarities(search, features):
            gallery = search.galleries[draw]
            block = rank(
                similarity, self.identities[queries], self.identities[gallery], by_identity=self.protocol.ranks_people
            )
            blocks_by_draw[draw].append(block._replace(query=queries[block.query]))
        return map(joined, blocks_by_draw)

    def _cosines(self, search: Search, features: Features) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields the similarities of each draw and block of queries. An image in several draws is compared once."""
        drawn = np.unique(np.concatenate(search.galleries))
        vectors = features.unit(drawn)
        rows_by_draw = [np.searchsorted(drawn, gallery) for gallery in search.galleries]
        block = max(1, BLOCK_ELEMENTS // len(drawn))
        for start in range(0, len(search.queries), block):
            queries = search.queries[start : start + block]
            similarity = self.masked(vectors @ features.unit(queries).T, drawn, queries)
            for draw, rows in enumerate(rows_by_draw):
                yield draw, queries, similarity[rows]

    def _reranked(self, search: Search, features: Features) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        reranker = Reranker(features.unit(search.queries), max(map(len, search.galleries)))
        for draw, gallery in enumerate(search.galleries):
            yield draw, search.queries, self.masked(-reranker(features.unit(gallery)), gallery, search.queries)


def _ignored_cameras(protocol: Protocol, cameras: list[str], *, same_person: bool) -> np.ndarray:
    """Tabulates the protocol's rule, by the gallery image's camera and then the query's."""
    if not protocol.ignores:
        return np.zeros((len(cameras), len(cameras)), bool)
    return np.array([[protocol.ignores(query, shown, same_person) for query in cameras] for shown in cameras], bool)


def all_scorers(dataset: DatasetIndex, trial: int, more: Sequence[str] = ()) -> dict[str, Scorer]:
    """Makes a scorer for each declared protocol and each of `more`.

    Those that lack their file of draws, queries or gallery are left out.
    """
    scorers = {}
    for protocol in (*dataset.declared.protocols, *map(dataset.declared.protocol, more)):
        with suppress(MissingData):
            scorers[protocol.name] = Scorer(dataset, trial, protocol)
    require(bool(scorers), f"{dataset.title} has no queries with a gallery of the other modality.")
    return scorers
