"""What a run's features are scored against, as plain data. With it, scoring needs no image and no dataset's code."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from harness.base.files import replacing
from harness.spec.dataset import Shot
from harness.workspace.records import FORMAT, Record
from harness.workspace.run import Run


class KeyedProtocol(Record, frozen=True, kw_only=True):
    """A protocol, as it fell on one test set. Its images are positions among the key's shots."""

    draws: Literal["none", "seeded", "official"]
    ranks_people: bool
    transposed: bool
    ignored: list[tuple[str, str, bool]]  # the cases in which its camera rule is true
    queries: list[int]
    galleries: list[list[int]]


class AnswerKey(Record, frozen=True, kw_only=True):
    """answers.json"""

    format: int = FORMAT
    shots: list[Shot]  # of the test set
    protocols: dict[str, KeyedProtocol]  # a re-ranked protocol has its plain one's


def key_file(run: Run) -> Path:
    return run.folder / "answers.json"


def read_key(run: Run) -> AnswerKey | None:
    """Runs of formats 1 and 2 have none."""
    return run.problems.read_numbers(key_file(run), AnswerKey)


def write_key(run: Run, key: AnswerKey) -> None:
    with replacing(key_file(run)) as temporary:
        temporary.write_bytes(msgspec.json.encode(key))  # on one line, as it has a hundred thousand numbers


def add_to_key(run: Run, key: AnswerKey) -> None:
    """Adds the protocols that the run's key lacks."""
    stored = read_key(run) or key
    write_key(run, replace(stored, protocols=key.protocols | stored.protocols))
