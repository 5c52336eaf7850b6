"""Scores features under a protocol, by cosine similarity, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.base.errors import InputError, MissingData, some
from harness.data.index import DatasetIndex
from harness.evaluation.galleries import Search, searches
from harness.evaluation.metrics import LONGEST_RANK, Ranked, rank, summarise
from harness.spec.protocol import PROTOCOLS, Protocol

BLOCK_ELEMENTS = 4_000_000
CONSTANT_BELOW = 1e-7  # mean squared distance of unit vectors from their mean
Scores = dict[str, Any]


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
        self.people = np.unique([shot.person for shot in dataset.shots], return_inverse=True)[1]
        self.cameras = np.array([shot.camera for shot in dataset.shots])
        self.searches = [
            Search(queries, [gallery[np.argsort(self.people[gallery], kind="stable")] for gallery in galleries])
            for queries, galleries in searches(dataset, trial, protocol)
        ]
        self.shots = np.unique(np.concatenate([part for s in self.searches for part in (s.queries, *s.galleries)]))

    def __call__(self, features: Features) -> Scores:
        if len(missing := np.setdiff1d(self.shots, features.shots, assume_unique=True)):
            raise InputError(
                f"{len(missing)} of the {len(self.shots)} images that this protocol needs have no feature: "
                f"{some(self.dataset.shots[index].path for index in missing)}. "
                "Paths must be relative to the dataset's folder, and of the same trial."
            )
        draws = np.array([summary for search in self.searches for summary in self._score(search, features)])
        by_draw = {f"rank{k}": draws[:, k - 1] for k in (1, 5, 10, 20)} | {"map": draws[:, -2], "minp": draws[:, -1]}
        return {
            "queries": len(self.searches[0].queries),
            "gallery": len(self.searches[0].galleries[0]),
            "draws": self.protocol.draws,
            **{metric: float(values.mean()) for metric, values in by_draw.items()},
            "cmc": draws[:, :LONGEST_RANK].mean(axis=0).tolist(),
            "draw_deviation": {m: float(v.std(ddof=1)) for m, v in by_draw.items()} if len(draws) > 1 else {},
        }

    def chance(self) -> Scores:
        """The scores of random features."""
        return self(Features(self.shots, np.random.default_rng(0).standard_normal((len(self.shots), 32))))

    def similarity(
        self, gallery: np.ndarray, gallery_vectors: np.ndarray, queries: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """(G, Q) cosines, with -inf for the gallery images that do not count for a query."""
        similarity = gallery_vectors @ vectors.T
        if self.protocol.ignores == "camera 2 from camera 3":
            from_3 = np.where(self.cameras[queries] == "3", -np.inf, 0).astype(np.float32)
            similarity[self.cameras[gallery] == "2"] += from_3
        elif self.protocol.ignores == "same person and camera":
            near = np.flatnonzero(np.isin(self.people[gallery], self.people[queries]))
            rows, columns = np.nonzero(self.people[gallery[near], None] == self.people[queries])
            same_camera = self.cameras[gallery[near[rows]]] == self.cameras[queries[columns]]
            similarity[near[rows[same_camera]], columns[same_camera]] = -np.inf
        return similarity

    def _score(self, search: Search, features: Features) -> Iterator[np.ndarray]:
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
        return map(summarise, ranked)


def all_scorers(dataset: DatasetIndex, trial: int) -> dict[str, Scorer]:
    """By protocol. The official draws are left out where their file is."""
    scorers = {}
    for protocol in PROTOCOLS[dataset.name]:
        try:
            scorers[protocol.name] = Scorer(dataset, trial, protocol)
        except MissingData:
            continue
    return scorers


def near_chance(scores: Scores, chance: Scores) -> bool:
    return bool(scores["map"] < 1.5 * chance["map"])
