"""Scores features under a protocol, by cosine similarity, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from harness.base.errors import InputError, MissingData, require, some
from harness.data.index import DatasetIndex
from harness.evaluation.metrics import LONGEST_RANK, Ranked, joined, rank, summarise
from harness.spec.protocol import Protocol
from harness.workspace.records import Metrics, PersonScores, Scores

RANKS = (1, 5, 10, 20)
BLOCK_ELEMENTS = 4_000_000
CONSTANT_BELOW = 1e-7  # mean squared distance of unit vectors from their mean
NEAR_CHANCE = 1.5  # times the mAP of random features


class Search(NamedTuple):
    """Indices into the dataset's shots."""

    queries: np.ndarray
    galleries: list[np.ndarray]


@dataclass(frozen=True)
class Features:
    shots: np.ndarray  # sorted indices into the dataset's shots
    vectors: np.ndarray

    def unit(self, shots: np.ndarray) -> np.ndarray:
        vectors = self.vectors[np.searchsorted(self.shots, shots)].astype(np.float32, copy=False)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
        return vectors

    def unusable(self) -> np.ndarray:
        """The shots whose feature has no direction: not finite, or zero."""
        lengths = np.einsum("ij,ij->i", self.vectors, self.vectors, dtype=np.float32)
        return self.shots[~(np.isfinite(lengths) & (lengths > 0))]

    def constant_modality(self, dataset: DatasetIndex) -> str | None:
        for modality, shots in dataset.by_modality(self.shots.tolist()).items():
            spread = np.array(shots[:: len(shots) // 500 + 1])
            if len(spread) > 1 and self.unit(spread).var(axis=0, dtype=np.float64).sum() < CONSTANT_BELOW:
                return modality
        return None


class Scorer:
    """One protocol on one split. Galleries are drawn once, whatever is then scored."""

    def __init__(self, dataset: DatasetIndex, trial: int, protocol: Protocol) -> None:
        self.dataset, self.protocol = dataset, protocol
        self.names, self.people = np.unique([shot.person for shot in dataset.shots], return_inverse=True)
        names, self.cameras = np.unique([shot.camera for shot in dataset.shots], return_inverse=True)
        rule, cameras = protocol.ignores or (lambda *_: False), names.tolist()
        # By the gallery image's camera, then the query's.
        self.ignores_others, self.ignores_own = (
            np.array([[rule(query, shown, same_person) for query in cameras] for shown in cameras], bool)
            for same_person in (False, True)
        )
        queries, galleries = dataset.queries(trial, protocol), dataset.galleries(trial, protocol)
        searches = [(gallery, [queries]) for gallery in galleries] if protocol.transposed else [(queries, galleries)]
        self.searches = [
            Search(np.array(asking), [np.array(own)[np.argsort(self.people[own], kind="stable")] for own in searched])
            for asking, searched in searches
        ]
        is_findable = np.isin(self.people[queries], self.people[galleries[0]]).any()
        require(bool(is_findable), f"No query of {dataset.title} has its person in the gallery of {protocol.name!r}.")
        self.shots = np.unique(np.concatenate([part for s in self.searches for part in (s.queries, *s.galleries)]))

    def __call__(self, features: Features) -> Scores:
        if len(missing := np.setdiff1d(self.shots, features.shots, assume_unique=True)):
            raise InputError(
                f"{len(missing)} of the {len(self.shots)} images that this protocol needs have no feature: "
                f"{some(self.dataset.shots[index].path for index in missing)}. "
                "Paths must be relative to the dataset's folder, and of the same trial."
            )
        draws = np.array([summarise(draw) for search in self.searches for draw in self._rank(search, features)])
        by_draw = {f"rank{k}": draws[:, k - 1] for k in RANKS} | {"map": draws[:, -2], "minp": draws[:, -1]}
        return Scores(
            **{metric: float(values.mean()) for metric, values in by_draw.items()},  # type: ignore[arg-type]
            queries=len(self.searches[0].queries),
            gallery=len(self.searches[0].galleries[0]),
            draws=self.protocol.draws,
            cmc=draws[:, :LONGEST_RANK].mean(axis=0).tolist(),
            draw_deviation={m: float(v.std(ddof=1)) for m, v in by_draw.items()} if len(draws) > 1 else {},
        )

    @cached_property
    def chance(self) -> Metrics:
        """The scores of random features."""
        return Metrics(
            **self(Features(self.shots, np.random.default_rng(0).standard_normal((len(self.shots), 32)))).by_name()
        )

    def beside_chance(self, features: Features) -> Scores:
        scores = self(features)
        return replace(scores, chance=self.chance, near_chance=scores.map < NEAR_CHANCE * self.chance.map)

    def by_person(self, features: Features) -> PersonScores:
        first, precision, penalty, person = joined(d for search in self.searches for d in self._rank(search, features))
        people, position, queries = np.unique(person, return_inverse=True, return_counts=True)
        by_query = {f"rank{k}": first <= k for k in RANKS} | {"map": precision, "minp": penalty}
        means = {m: (100 * np.bincount(position, values) / queries).round(3).tolist() for m, values in by_query.items()}
        return PersonScores(self.names[people].tolist(), queries.tolist(), means)

    def similarity(
        self, gallery: np.ndarray, gallery_vectors: np.ndarray, queries: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """(G, Q) cosines, with -inf for the gallery images that do not count for a query."""
        similarity, shown, asking = gallery_vectors @ vectors.T, self.cameras[gallery], self.cameras[queries]
        rows = columns = np.array([], int)
        if (self.ignores_own != self.ignores_others).any():  # the few pairs of one person have a rule of their own
            near = np.flatnonzero(np.isin(self.people[gallery], self.people[queries]))
            rows, columns = np.nonzero(self.people[gallery[near], None] == self.people[queries])
            rows = near[rows]
        own = np.where(self.ignores_own[shown[rows], asking[columns]], -np.inf, similarity[rows, columns])
        for camera in np.flatnonzero(self.ignores_others.any(axis=1)):
            similarity[shown == camera] += np.where(self.ignores_others[camera, asking], -np.inf, 0).astype(np.float32)
        similarity[rows, columns] = own
        return similarity

    def _rank(self, search: Search, features: Features) -> Iterator[Ranked]:
        drawn = np.unique(np.concatenate(search.galleries))
        drawn_vectors = features.unit(drawn)
        draws = [(np.searchsorted(drawn, gallery), self.people[gallery]) for gallery in search.galleries]
        ranked: list[list[Ranked]] = [[] for _ in draws]
        block = max(1, BLOCK_ELEMENTS // len(drawn))
        for start in range(0, len(search.queries), block):
            queries = search.queries[start : start + block]
            similarity = self.similarity(drawn, drawn_vectors, queries, features.unit(queries))
            for blocks, (rows, people) in zip(ranked, draws, strict=True):
                blocks.append(
                    rank(similarity[rows], self.people[queries], people, by_person=self.protocol.ranks_people)
                )
        return map(joined, ranked)


def all_scorers(dataset: DatasetIndex, trial: int) -> dict[str, Scorer]:
    """By protocol. Those that lack their file of draws, their queries or their gallery are left out."""
    scorers = {}
    for protocol in dataset.declared.protocols:
        try:
            scorers[protocol.name] = Scorer(dataset, trial, protocol)
        except MissingData:
            continue
    require(bool(scorers), f"{dataset.title} has no queries with a gallery of the other modality.")
    return scorers
