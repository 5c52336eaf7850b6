"""What a workspace was asked for: each artifact as it was declared, and the runs behind its rows.

Reports are built from these records, so they need no data, plugin or declaration. Records are only ever added, so two
workspaces merge as a union of files.
"""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.base.files import digest
from harness.base.serialisation import decode, encode, field_types
from harness.spec.artifacts import LAST_SEED, Declared, Picture, Table
from harness.spec.method import Reading
from harness.spec.setting import Setting
from harness.workspace.migrations import upgrade_request
from harness.workspace.problems import write_record
from harness.workspace.records import FORMAT, DrawingRecord
from harness.workspace.store import Workspace

FLAGS = frozenset({"validate"})  # options that take no value
Arguments = dict[str, tuple[str, ...]]  # the values of each of a command's options, by its name
Groups = dict[str, dict[str, list[str]]]  # by dataset and row: for each trial, the group of runs that differ by seed


@dataclass(frozen=True)
class Request:
    """The stored form of a job, and a file in requests/."""

    setting: Setting
    artifact: Declared
    groups: Groups = field(default_factory=dict)
    drawing: str = ""  # the key of what is drawn for a picture, or counted for a table's costs
    assumptions: tuple[str, ...] = ()
    blocked: dict[str, str] = field(default_factory=dict)  # by dataset: why it could not run
    seeds: dict[str, int] = field(default_factory=dict)  # by group: how many were asked for
    first_seeds: dict[str, int] = field(default_factory=dict)  # by group, where they do not begin at 0
    citations: tuple[str, ...] = ()  # of its methods and datasets
    departures: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by row: where it is not as printed
    readings: dict[str, tuple[Reading, ...]] = field(default_factory=dict)  # by row: those that would change it
    targets: tuple[str, ...] = ()  # with `arguments`, the command that made it. Format 1 kept none.
    arguments: Arguments = field(default_factory=dict)
    is_spare: bool = False  # it used time that was left over, so nothing waits for it
    format: int = FORMAT
    given: float = 0  # the time at which it was last asked for

    def typed_command(self) -> str:
        return run_command(self.targets, self.arguments) if self.arguments else ""

    def command(self, *targets: str, **changes: str) -> str:
        """The command runs its own artifact, unless `targets` are given. An empty value drops an option."""
        if not self.arguments:
            return ""
        # Of what was typed for all the targets, only these had an effect here. Any other would be refused.
        applied = {"reading": (self.setting.reading,), "set": self.setting.changes}
        changed = {name: (value,) for name, value in changes.items()}
        return run_command(targets or [self.artifact.id], self.arguments | applied | changed)

    def whole_command(self, *targets: str, **changes: str) -> str:
        """The command runs all its rows, with the fewest repeats that can give verdicts."""
        return self.command(*targets, **{"row": self.setting.row, "seeds": "", "first-seed": ""} | changes)

    @property
    def notice(self) -> str:
        if self.artifact.datasets:
            return self.setting.notice
        if self.artifact.kind == "cost" and not self.setting.is_reproduction:
            return (
                "Taken from the full-size models. Only --profile paper, which needs no data for this, gives a verdict."
            )
        return ""

    def all_groups(self) -> set[str]:
        return {group for rows in self.groups.values() for trials in rows.values() for group in trials}

    def seeds_of(self, group: str) -> range:
        first = self.first_seeds.get(group, 0)
        return range(first, first + self.seeds.get(group, 0))

    def own_groups(self) -> set[str]:
        """Leaves out the rivals that it shows only if another command trains them."""
        rivals = {row.label for row in self.artifact.rows if row.role == "rival"}
        of_rivals = {*rows[label] for rows in self.groups.values() for label in rows if row_of(label) in rivals}
        return self.all_groups() - (of_rivals - self.seeds.keys())

    def drawing_record(self, workspace: Workspace) -> DrawingRecord | None:
        if not self.drawing:
            return None
        return workspace.drawing(self.drawing, has_image=isinstance(self.artifact, Picture))


def stage_label(row: str, number: int) -> str:
    return f"{row} (earlier stage {number})"


def row_of(label: str) -> str:
    """Gives the row that a label of `Groups` belongs to."""
    return re.sub(r" \(earlier stage \d+\)$", "", label)


def run_command(targets: Iterable[str], arguments: Arguments, verb: str = "run") -> str:
    """The command has no --workspace, since a workspace can move."""
    words = ["python", "-m", "harness", verb, *targets]
    for name, values in arguments.items():
        for value in filter(None, values):
            words += [f"--{name}"] if name in FLAGS else [f"--{name}", value]
    return shlex.join(words)


def save_request(workspace: Workspace, request: Request) -> None:
    write_record(workspace.root / "requests" / request_name(request), replace(request, given=time.time()))


def request_name(request: Request) -> str:
    return f"{digest(encode(replace(request, given=0)))}.json"


def read_request(workspace: Workspace, file: Path) -> Request | None:
    return workspace.problems.parse(file, _decoded)


def _decoded(content: Any) -> Request:
    """Each field is decoded alone, because msgspec cannot tell which of two dataclasses an artifact is."""
    try:
        stored = upgrade_request(content)
        types: dict[str, Any] = field_types(Request) | {"artifact": Picture if "draw" in stored["artifact"] else Table}
        request = Request(**{name: decode(kind, stored[name]) for name, kind in types.items()})
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no request: {error!r}") from error
    # It may be somebody else's, and these name files.
    if not all(
        re.fullmatch(r"[\w-]*", name) for name in (request.setting.profile, request.drawing, *request.all_groups())
    ):
        raise ValueError("it names a place outside the workspace")
    if not all(0 <= seed <= LAST_SEED for seed in (*request.seeds.values(), *request.first_seeds.values())):
        raise ValueError(f"it asks for seeds past {LAST_SEED:,}")
    return request


def all_requests(workspace: Workspace) -> list[Request]:
    """The oldest comes first."""
    requests = (read_request(workspace, file) for file in sorted(workspace.root.glob("requests/[!.]*.json")))
    return sorted(filter(None, requests), key=lambda request: request.given)


def requests_by_group(requests: Iterable[Request]) -> dict[str, list[Request]]:
    by_group = defaultdict(list)
    for request in requests:
        for group in request.all_groups():
            by_group[group].append(request)
    return by_group


def seeds_asked(requests: Iterable[Request]) -> dict[str, set[int]]:
    """Gives, by group, every seed that was ever asked for. Requests of format 1 do not say."""
    asked: dict[str, set[int]] = defaultdict(set)
    for request in requests:
        for group in request.seeds:
            asked[group].update(request.seeds_of(group))
    return asked
