"""What a workspace was asked for: each artifact as it was declared, and the runs behind its rows.

Reports are built from these records, so they need no data, plugin or declaration. Records are only ever added, so two
workspaces merge as a union of files.
"""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace

from harness.base.files import digest
from harness.base.serialisation import decode, encode
from harness.spec.artifacts import Picture, Table
from harness.spec.method import Reading
from harness.spec.run import IMAGENET
from harness.workspace.problems import write_record
from harness.workspace.records import FORMAT, PictureRecord
from harness.workspace.store import Workspace

MOST_REPEATS = 10  # of a row, unless --seeds asks for more
Options = dict[str, tuple[str, ...]]  # the values of each of a command's options, by its name
Groups = dict[str, dict[str, list[str]]]  # by dataset and row: for each trial, the group of runs that differ by seed


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The conditions of a set of results. Results of different settings are never shown or averaged together."""

    profile: str = "paper"
    generated: bool = False
    dataset: str = ""  # shown name, where it is not the declared one
    manifest: str = ""  # tells apart two manifests with one name
    changes: tuple[str, ...] = ()  # as typed after --set
    row: str = ""  # the one row that those changes were applied to
    precision: str = "mixed"
    weights: str = IMAGENET
    reading: str = ""  # another reading of a paper is still a reproduction of it

    @property
    def key(self) -> str:
        values = {name: value for name, value in encode(self).items() if value or name != "reading"}
        return f"{self.profile}-{digest(values)[:8]}"

    @property
    def departures(self) -> list[str]:
        """Each reason that these numbers are not a reproduction."""
        profile = {
            "quick": "a short schedule",
            "demo": "small models and a short schedule",
            "imported": "a checkpoint trained elsewhere",
        }.get(self.profile)
        found = [
            profile,
            self.generated and "generated images",
            self.dataset and f"run on {self.dataset}",
            self.changes and f"changed: {' '.join(self.changes)}",
            self.weights != IMAGENET and "other pretrained weights",
        ]
        return [reason for reason in found if isinstance(reason, str) and reason]

    @property
    def is_on_published_data(self) -> bool:
        return not (self.generated or self.dataset)

    @property
    def is_reproduction(self) -> bool:
        return not self.departures

    @property
    def title(self) -> str:
        details = [self.dataset, *self.changes, self.row, self.precision if self.precision != "mixed" else ""]
        details += ["own weights" if self.weights != IMAGENET else "", self.reading and f"reading {self.reading}"]
        return ", ".join([f"{self.profile.capitalize()} profile", *filter(None, details)])

    @property
    def notice(self) -> str:
        return f"Not a reproduction: {'; '.join(self.departures)}." if self.departures else ""


@dataclass(frozen=True)
class Request:
    setting: Setting
    artifact: Table | Picture
    groups: Groups = field(default_factory=dict)
    picture: str = ""  # the key of what is drawn or counted for it
    assumptions: tuple[str, ...] = ()
    blocked: dict[str, str] = field(default_factory=dict)  # by dataset: why it could not run
    seeds: dict[str, int] = field(default_factory=dict)  # by group: how many were asked for
    departures: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by row: where it is not as printed
    readings: dict[str, tuple[Reading, ...]] = field(default_factory=dict)  # by row: those that would change it
    targets: tuple[str, ...] = ()  # with `options`, the command that made it. Format 1 kept none.
    options: Options = field(default_factory=dict)
    is_spare: bool = False  # it used time that was left over, so nothing waits for it

    def command(self, *targets: str, **changes: str) -> str:
        """For its own artifact, unless `targets` are given. An empty value drops an option."""
        options = self.options | {name: (value,) for name, value in changes.items()}
        return run_command(targets or [self.artifact.id], options) if self.options else ""

    def whole_command(self, *targets: str, **changes: str) -> str:
        """For all its rows, with the fewest repeats that can give verdicts."""
        return self.command(*targets, **{"row": self.setting.row, "seeds": ""} | changes)

    @property
    def notice(self) -> str:
        if isinstance(self.artifact, Picture) and not self.artifact.datasets:
            return ""
        if self.setting.notice and not self.artifact.datasets:
            return (
                "Taken from the full-size models. Only --profile paper, which needs no data for this, gives a verdict."
            )
        return self.setting.notice

    def all_groups(self) -> set[str]:
        return {group for rows in self.groups.values() for trials in rows.values() for group in trials}

    def own_groups(self) -> set[str]:
        """Without those of rows that it shows only if another command trains them."""
        optional = {row.label for row in self.artifact.rows if row.on_request}
        others = {g for rows in self.groups.values() for row in optional & rows.keys() for g in rows[row]}
        return self.all_groups() - (others - self.seeds.keys())

    def runs_asked(self, dataset: str, label: str) -> int:
        return sum(self.seeds.get(group, 0) for group in self.groups.get(dataset, {}).get(label, []))

    def first_look(self, dataset: str, label: str) -> int:
        """The fewest runs of a row that can give a verdict: two, if two other rows help to measure the noise."""
        if any(row.origin(dataset) for row in self.artifact.rows if row.label == label):
            return 3
        rows = self.groups[dataset]
        method = rows[label][0].rpartition("-")[0]
        return 2 if len({first for first, *_ in rows.values() if first.rpartition("-")[0] == method}) >= 3 else 3

    def picture_record(self, workspace: Workspace) -> PictureRecord | None:
        return workspace.picture(self.picture, drawn=isinstance(self.artifact, Picture)) if self.picture else None


@dataclass(frozen=True, kw_only=True)
class StoredRequest:
    """A file in requests/."""

    setting: Setting
    artifact: object
    is_picture: bool
    groups: Groups
    picture: str
    assumptions: tuple[str, ...]
    blocked: dict[str, str]
    seeds: dict[str, int] = field(default_factory=dict)
    departures: dict[str, tuple[str, ...]] = field(default_factory=dict)
    readings: dict[str, tuple[Reading, ...]] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    options: Options = field(default_factory=dict)
    is_spare: bool = False
    format: int = FORMAT
    asked: float = 0

    def __post_init__(self) -> None:
        if isinstance(self.artifact, dict):  # which type it has is said beside it
            object.__setattr__(self, "artifact", decode(Picture if self.is_picture else Table, self.artifact))

    @property
    def given(self) -> float:
        return self.asked


def run_command(targets: Iterable[str], options: Options) -> str:
    """Without --workspace, which can move."""
    words = [word for name, values in options.items() for value in values if value for word in (f"--{name}", value)]
    return shlex.join(["python", "-m", "harness", "run", *targets, *words])


def save_request(workspace: Workspace, request: Request) -> None:
    stored = StoredRequest(**vars(request), is_picture=isinstance(request.artifact, Picture))
    write_record(workspace.root / "requests" / f"{digest(encode(stored))}.json", replace(stored, asked=time.time()))


def all_requests(workspace: Workspace) -> list[Request]:
    """Oldest first."""
    stored = sorted(workspace.problems.read_all(workspace.root / "requests", StoredRequest), key=lambda r: r.asked)
    return [Request(**{f.name: getattr(record, f.name) for f in fields(Request)}) for record in stored]


def requests_by_group(requests: Iterable[Request]) -> dict[str, list[Request]]:
    found = defaultdict(list)
    for request in requests:
        for group in request.all_groups():
            found[group].append(request)
    return found


def seeds_asked(requests: Iterable[Request]) -> Counter[str]:
    """By group, the most that were ever asked for. Requests of format 1 do not say."""
    asked: Counter[str] = Counter()
    for request in requests:
        asked |= Counter(request.seeds)
    return asked
