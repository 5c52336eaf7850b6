"""The workspace on disk. Run folders are the record; MLflow and the reports are rebuilt from them."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.base.errors import InputError, some, unknown
from harness.base.files import read_json, write_json
from harness.spec.run import RunSpec

FORMAT = 1
Json = dict[str, Any]
SETTLED = ("finished", "collapsed")  # the states that are results, and are never trained again


@dataclass(frozen=True)
class Run:
    """One training run's folder. docs/architecture.md lists its files."""

    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def record(self) -> Json:
        """Its spec and names, as they were when it was first asked for."""
        return read_json(self.folder / "spec.json") or {}

    @property
    def label(self) -> str:
        return self.record["label"]

    @property
    def weights_file(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def features_file(self) -> Path:
        return self.folder / "features.npz"

    @property
    def log_file(self) -> Path:
        return self.folder / "log.txt"

    def create(self, spec: RunSpec, label: str, command: str) -> None:
        if not read_json(self.folder / "spec.json"):
            names = {"group": spec.group, "slot": spec.slot, "label": label, "command": command}
            write_json(
                self.folder / "spec.json", {"format": FORMAT, **names, "created": time.time(), "spec": spec.to_json()}
            )
        self.__dict__.pop("record", None)

    def read(self, name: str) -> Any:
        return read_json(self.folder / f"{name}.json")

    def write(self, name: str, value: Any) -> None:
        write_json(self.folder / f"{name}.json", value)

    def lock(self, timeout: float = 2) -> FileLock:
        """Held by whoever trains it. The system lets go when that process ends, however it ends."""
        return FileLock(self.folder / ".lock", timeout=timeout)

    def is_locked(self) -> bool:
        try:
            with self.lock(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def status(self) -> Json:
        """What the trainer last said, corrected by what can be seen now."""
        said = self.read("state") or {"state": "pending"}
        if self.read("result") is not None:
            state = "finished"
        elif said["state"] in ("running", "finished"):
            state = "running" if self.is_locked() else "interrupted"
        else:
            state = said["state"]
        return said | {"state": state, "seconds_left": said.get("seconds_left") if state == "running" else None}

    def note(self, **changes: Any) -> None:
        write_json(self.folder / "state.json", (self.read("state") or {}) | changes, durable=False)

    def log(self, message: str) -> None:
        with self.log_file.open("a", encoding="utf-8", errors="surrogateescape") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {message}\n")


@dataclass(frozen=True)
class Workspace:
    root: Path

    def __post_init__(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"The workspace {self.root} is a file. Give --workspace a folder.")
        version = (read_json(self.root / "workspace.json") or {}).get("format", FORMAT)
        if version > FORMAT:
            raise InputError(f"{self.root} has format {version}, and this release reads up to {FORMAT}. Upgrade it.")

    @property
    def exists(self) -> bool:
        return (self.root / "workspace.json").exists()

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    def create(self) -> None:
        """Refuses a folder in which `clean` or `report` could remove somebody's own files."""
        if self.exists:
            return
        theirs = [path for name in ("runs", "reports", "pictures") for path in (self.root / name).glob("*")]
        theirs += [path for path in self.cache.glob("*") if path.name not in ("fingerprints", "demo")]
        if theirs and not self.exists and not (self.root / "requests").is_dir():
            raise InputError(
                f"{self.root} is not a workspace, but holds {some(theirs)}. Give --workspace a new folder."
            )
        write_json(self.root / "workspace.json", {"format": FORMAT})

    def run(self, run_id: str) -> Run:
        return Run(self.root / "runs" / run_id)

    def runs(self) -> list[Run]:
        found = [run for run in map(Run, (self.root / "runs").glob("[!.]*")) if run.record]
        return sorted(found, key=lambda run: (run.record["created"], run.id))

    def find_run(self, prefix: str) -> Run:
        runs = self.runs()
        matches = [run for run in runs if run.id == prefix] or [run for run in runs if run.id.startswith(prefix)]
        if len(matches) > 1:
            raise InputError(f"{prefix!r} could be {some(run.id for run in matches)}. Give more of the id.")
        if not runs:
            raise InputError(f"There is no run {prefix!r}: {self.root} holds no runs.")
        if not matches:
            raise unknown("run", prefix, [run.id for run in runs[:20]])
        return matches[0]

    def picture_folder(self, key: str) -> Path:
        return self.root / "pictures" / key

    def picture(self, key: str) -> Json | None:
        """The numbers of a drawn picture or a counted table. They are written last."""
        return read_json(self.picture_folder(key) / "record.json")

    def lock(self, name: str, timeout: float = -1) -> FileLock:
        return FileLock(self.root / "locks" / f"{name}.lock", timeout=timeout)
