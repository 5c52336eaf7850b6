"""The evaluation protocols, as data. docs/protocols.md describes them."""

from dataclasses import dataclass, replace
from typing import Literal

from harness.base.errors import unknown

DATASET_TITLES = {"sysu": "SYSU-MM01", "regdb": "RegDB", "llcm": "LLCM", "manifest": "Own data"}


@dataclass(frozen=True)
class Protocol:
    name: str
    title: str
    infrared_queries: bool
    draws: Literal["none", "seeded", "official"] = "none"
    shots: int = 1  # gallery images drawn for each person and camera
    cameras: tuple[str, ...] = ()  # of the gallery; empty for all
    ignores: Literal["nothing", "camera 2 from camera 3", "same person and camera"] = "nothing"
    ranks_people: bool = False
    transposed: bool = False  # the drawn side queries the full side


def _sysu(name: str, search: str, cameras: tuple[str, ...]) -> list[Protocol]:
    seeded = Protocol(name, search, True, "seeded", 1, cameras, "camera 2 from camera 3", ranks_people=True)
    official = replace(seeded, draws="official")
    return [
        seeded,
        replace(seeded, name=f"{name}-full", title=f"{search}, full gallery", draws="none"),
        replace(official, name=f"{name}-official-1shot", title=f"{search}, official single-shot"),
        replace(official, name=f"{name}-official-10shot", title=f"{search}, official multi-shot", shots=10),
    ]


_BOTH_WAYS = [Protocol("v2i", "visible to infrared", False), Protocol("i2v", "infrared to visible", True)]
_LLCM = [replace(p, draws="seeded", ignores="same person and camera", ranks_people=True) for p in _BOTH_WAYS]

PROTOCOLS = {
    "sysu": [*_sysu("all", "all search", ()), *_sysu("indoor", "indoor search", ("1", "2"))],
    "regdb": _BOTH_WAYS,
    "llcm": [
        *_LLCM,
        replace(_LLCM[0], name="v2i-transposed", title="visible to infrared, transposed", transposed=True),
    ],
    "manifest": _BOTH_WAYS,
}


def main_protocols(dataset: str) -> tuple[str, str]:
    """The two that papers report, and that are followed during training. The first has infrared queries."""
    return ("all", "indoor") if dataset == "sysu" else ("i2v", "v2i")


def protocol_named(dataset: str, name: str) -> Protocol:
    if dataset not in PROTOCOLS:
        raise unknown("dataset", dataset, PROTOCOLS)
    for protocol in PROTOCOLS[dataset]:
        if protocol.name == name:
            return protocol
    raise unknown(f"{DATASET_TITLES[dataset]} protocol", name, (p.name for p in PROTOCOLS[dataset]))
