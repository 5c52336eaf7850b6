"""How a dataset's test images are split into queries and galleries. docs/protocols.md describes the built-in ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from harness.base.errors import require, require_name
from harness.base.serialisation import check_fields

DRAWS = 10
RERANKED = "-reranked"  # after any protocol's name
# It is given the query's camera, the gallery image's camera, and whether both show one identity.
CameraRule = Callable[[str, str, bool], bool]
# It is given the dataset's folder and the number of images of each identity in each camera. For each draw, it returns
# those to take.
GivenDraws = Callable[[Path, Mapping[tuple[str, str], int]], Sequence[Mapping[tuple[str, str], Sequence[int]]]]


@dataclass(frozen=True)
class Protocol:
    name: str
    title: str
    infrared_queries: bool
    draws: Literal["none", "seeded", "official"] = "none"
    official_draws: GivenDraws | None = None
    cameras: tuple[str, ...] = ()  # of the gallery; empty for all
    ignores: CameraRule | None = None  # the gallery images that do not count for a query
    ranks_people: bool = False  # Rank-k counts distinct identities, not images
    transposed: bool = False  # the drawn side queries the full side
    reranked: bool = field(default=False, init=False)  # set with its label, by `Dataset.protocol`

    def __post_init__(self) -> None:
        check_fields(self)
        require_name("protocol", self.name)
        require(
            (self.draws == "official") == (self.official_draws is not None),
            f"The protocol {self.name!r} needs both draws='official' and official_draws, or neither.",
        )

    def with_reranking(self) -> Protocol:
        labelled = replace(self, name=self.name + RERANKED, title=f"{self.title}, re-ranked")
        object.__setattr__(labelled, "reranked", True)
        return labelled


BOTH_WAYS = (
    Protocol("v2i", "visible to infrared", infrared_queries=False),
    Protocol("i2v", "infrared to visible", infrared_queries=True),
)
