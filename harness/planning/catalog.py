"""Every declared artifact, and the targets that name them."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

import ablations
import paper_tables
from harness.base.errors import InputError, unknown
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import Declared
from harness.spec.published import Published, read_published


def _paper_order(artifact: Declared) -> tuple[bool, bool, int]:
    return artifact.paper != "ssrl", artifact.kind != "table", int(artifact.number.lstrip("tablefig"))


BUILT_IN: list[Declared] = sorted([*paper_tables.ARTIFACTS, *ablations.ARTIFACTS], key=_paper_order)


class Catalog:
    def __init__(self, plugins: Sequence[Path] = ()) -> None:
        self.listed = [*BUILT_IN, *load_plugins(plugins)]
        self.artifacts: dict[str, Declared] = {}
        for artifact in (*self.listed, *ablations.ASSUMPTIONS):
            if self.artifacts.setdefault(artifact.id, artifact) != artifact:
                raise InputError(f"Two artifacts have the id {artifact.id!r}. Give yours another.")

    def targets(self) -> dict[str, list[Declared]]:
        found: dict[str, list[Declared]] = {}
        for artifact in self.listed:
            for name in {artifact.id, artifact.number, artifact.paper}:
                found.setdefault(name, []).append(artifact)
        return found | {
            "all": self.listed,
            "ablations": [artifact for artifact in BUILT_IN if artifact in ablations.ARTIFACTS],
            "assumptions": list(ablations.ASSUMPTIONS),
            **{artifact.id: [artifact] for artifact in ablations.ASSUMPTIONS},
        }

    def select(self, names: Sequence[str]) -> list[Declared]:
        targets = self.targets()
        selected: dict[str, Declared] = {}
        for typed in names:
            name = typed if typed in targets else typed.lower().replace("figure", "fig")
            if name not in targets:
                raise unknown("target", typed, sorted(targets, key=lambda target: ("/" in target, target)))
            selected |= {artifact.id: artifact for artifact in targets[name]}
        return list(selected.values())


@cache
def built_in_published() -> list[Published]:
    folder = Path(str(files(paper_tables)))
    ids = [artifact.id for artifact in BUILT_IN]
    return [number for file in sorted(folder.rglob("*.csv")) for number in read_published(file, ids)]
