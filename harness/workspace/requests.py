"""What a workspace was asked for: each artifact as it was declared, and the runs behind its rows.

Reports are built from these records, so they need no data, plugin or declaration. Records are only ever added, so two
workspaces merge as a union of files.
"""

import time
from dataclasses import dataclass, field, replace

from harness.base.files import digest, read_json, write_json
from harness.base.serialisation import decode, encode
from harness.spec.artifacts import Picture, Table
from harness.spec.run import IMAGENET
from harness.workspace.run import FORMAT
from harness.workspace.store import Workspace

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

    @property
    def key(self) -> str:
        return f"{self.profile}-{digest(encode(self))[:8]}"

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
    def is_reproduction(self) -> bool:
        return not self.departures

    @property
    def title(self) -> str:
        details = [self.dataset, *self.changes, self.row, self.precision if self.precision != "mixed" else ""]
        details.append("own weights" if self.weights != IMAGENET else "")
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

    @property
    def notice(self) -> str:
        if self.setting.notice and not self.artifact.datasets:
            return (
                "Taken from the full-size models. Only --profile paper, which needs no data for this, gives a verdict."
            )
        return self.setting.notice

    def all_groups(self) -> set[str]:
        return {group for rows in self.groups.values() for trials in rows.values() for group in trials}


def save_request(workspace: Workspace, request: Request) -> None:
    stored = encode(request) | {"format": FORMAT, "is_picture": isinstance(request.artifact, Picture)}
    write_json(workspace.root / "requests" / f"{digest(stored)}.json", stored | {"asked": time.time()})


def all_requests(workspace: Workspace) -> list[Request]:
    """Oldest first."""
    stored = filter(None, map(read_json, (workspace.root / "requests").glob("[!.]*.json")))
    return [
        Request(
            decode(Setting, record["setting"]),
            decode(Picture, record["artifact"]) if record["is_picture"] else decode(Table, record["artifact"]),
            record["groups"],
            record["picture"],
            tuple(record["assumptions"]),
            record["blocked"],
        )
        for record in sorted(stored, key=lambda record: record["asked"])
    ]


def current_requests(workspace: Workspace) -> list[Request]:
    """The latest for each setting and artifact. A dataset that it could not reach keeps its earlier runs."""
    latest: dict[tuple[str, str], Request] = {}
    for request in all_requests(workspace):
        key = request.setting.key, request.artifact.id
        if earlier := latest.get(key):
            request = replace(
                request, groups=earlier.groups | request.groups, picture=request.picture or earlier.picture
            )
        latest[key] = request
    return list(latest.values())


def artifacts_by_group(requests: list[Request]) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for request in requests:
        for group in request.all_groups():
            found.setdefault(group, {})[request.artifact.id] = None
    return {group: list(artifacts) for group, artifacts in found.items()}
