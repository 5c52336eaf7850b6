"""Turns scorers into an answer key, and an answer key back into scorers."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harness.data.datasets import OWN_DATA
from harness.data.index import DatasetIndex
from harness.evaluation.scoring import Scorer
from harness.spec.protocol import RERANKED, Protocol
from harness.workspace.answer_key import AnswerKey, KeyedProtocol


def answer_key(dataset: DatasetIndex, trial: int, scorers: Mapping[str, Scorer]) -> AnswerKey:
    test = dataset.split(trial).test
    positions = {shot: position for position, shot in enumerate(test)}
    shots = [dataset.shots[index] for index in test]
    cameras = sorted({shot.camera for shot in shots})
    cases = list(product(cameras, cameras, (False, True)))
    protocols = {}
    for name, scorer in scorers.items():
        protocol = scorer.protocol
        protocols[name.removesuffix(RERANKED)] = KeyedProtocol(
            draws=protocol.draws,
            ranks_people=protocol.ranks_people,
            transposed=protocol.transposed,
            ignored=[case for case in cases if protocol.ignores and protocol.ignores(*case)],
            queries=[positions[shot] for shot in scorer.queries],
            galleries=[[positions[shot] for shot in gallery] for gallery in scorer.galleries],
        )
    return AnswerKey(shots=shots, protocols=protocols)


@dataclass(frozen=True, eq=False, kw_only=True)
class _KeyedIndex(DatasetIndex):
    """A test set whose queries and galleries are given."""

    given: KeyedProtocol

    def queries(self, trial: int, protocol: Protocol) -> list[int]:
        return self.given.queries

    def galleries(self, trial: int, protocol: Protocol) -> list[list[int]]:
        return self.given.galleries


def keyed_scorer(key: AnswerKey, name: str) -> Scorer:
    given = key.protocols[name.removesuffix(RERANKED)]
    ignored = set(given.ignored)
    protocol = Protocol(
        "keyed",
        name.removesuffix(RERANKED),
        infrared_queries=key.shots[given.queries[0]].infrared,
        draws=given.draws,
        official_draws=(lambda *_: ()) if given.draws == "official" else None,  # the index has them, and never asks
        ignores=lambda *case: case in ignored,
        ranks_people=given.ranks_people,
        transposed=given.transposed,
    )
    index = _KeyedIndex(OWN_DATA, Path(), key.shots, [], {}, given=given)
    return Scorer(index, 1, protocol.with_reranking() if name.endswith(RERANKED) else protocol)
