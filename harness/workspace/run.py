"""One run's folder."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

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
