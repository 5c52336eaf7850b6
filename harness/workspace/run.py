"""One run's folder. docs/architecture.md lists its files."""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from msgspec.structs import replace

from harness.base.errors import InputError, require
from harness.spec.run import RunSpec, run_id
from harness.workspace.problems import Problems, write_record
from harness.workspace.records import (
    Environment,
    Epoch,
    IdentityScores,
    MirrorLink,
    Result,
    RunRecord,
    RunState,
)

OTHER_TRAININGS = "others"


@dataclass(frozen=True)
class Run:
    folder: Path
    problems: Problems = field(default_factory=Problems, compare=False, repr=False)

    @property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def found_record(self) -> RunRecord | None:
        return self.problems.read(self.folder / "spec.json", RunRecord)

    @property
    def record(self) -> RunRecord:
        if self.found_record is None:
            raise InputError(f"{self.folder / 'spec.json'} is missing or damaged. Repeat the command that made it.")
        return self.found_record

    @property
    def is_in_place(self) -> bool:
        """A run is not in place if it has no record, or if its folder is a copy under another name."""
        return self.found_record is not None and run_id(self.record.group, self.record.spec.seed) == self.id

    @property
    def label(self) -> str:
        return self.record.label

    @property
    def weights_file(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def features_file(self) -> Path:
        return self.folder / "features.npz"

    @property
    def log_file(self) -> Path:
        return self.folder / "log.txt"

    @property
    def code_folder(self) -> Path:
        return self.folder / "code"

    def other_trainings(self) -> list[Run]:
        """These are trainings of this run in other workspaces, which ended otherwise. `merge` keeps them."""
        folders = sorted((self.folder / OTHER_TRAININGS).glob("[0-9]*"))
        trainings = [Run(folder, self.problems) for folder in folders if folder.name.isdecimal()]
        return [training for training in trainings if training.noted().state == "collapsed" or training.result()]

    def checkpoint_files(self) -> dict[int, Path]:
        """Gives the files by epoch, with the newest first."""
        checkpoints = []
        for file in self.folder.glob("checkpoint-*.pt"):
            epoch = file.stem.removeprefix("checkpoint-")
            if epoch.isdecimal():
                checkpoints.append((int(epoch), file))
        return dict(sorted(checkpoints, reverse=True))

    def create(self, spec: RunSpec, label: str, command: str, code: str = "", steps: int = 0) -> None:
        """It mends a damaged record, and leaves a whole one as it is."""
        self._forget_record()
        record = self.found_record
        if record is None:
            record = RunRecord(
                group=spec.group,
                slot=spec.slot,
                label=label,
                command=command,
                created=time.time(),
                spec=spec.stored(),
                code=code,
                steps=steps,
            )
            self.write("spec", record)
        else:
            require(self.is_in_place, f"{self.folder} holds a copy of another run. Move it out of the workspace.")
        self._forget_record()

    def restate(self, **changes: str) -> None:
        """Brings the command or the digest of a run that is still to be trained up to date."""
        record = replace(self.record, **changes)
        if record != self.record:
            self.write("spec", record)
            self._forget_record()

    def _forget_record(self) -> None:
        self.__dict__.pop("found_record", None)

    def result(self) -> Result | None:
        return self.problems.read_numbers(self.folder / "result.json", Result)

    def history(self) -> list[Epoch]:
        return self.problems.read_numbers(self.folder / "history.json", list[Epoch]) or []

    def environments(self) -> list[Environment]:
        return self.problems.read(self.folder / "environment.json", list[Environment]) or []

    def scores_by_identity(self) -> dict[str, IdentityScores]:
        return self.problems.read_numbers(self.folder / "people.json", dict[str, IdentityScores]) or {}

    def mirror_link(self) -> MirrorLink | None:
        return self.problems.read(self.folder / "mlflow.json", MirrorLink)

    def noted(self) -> RunState:
        """Gives the state that the trainer last noted."""
        return self.problems.read(self.folder / "state.json", RunState) or RunState()

    def write(self, name: str, record: object) -> None:
        write_record(self.folder / f"{name}.json", record)

    def note(self, **changes: Any) -> None:
        """A change of state must survive a power cut. A note of progress need not, and never fails a run."""
        matters = "state" in changes or "capture_faults" in changes
        with nullcontext() if matters else suppress(OSError):
            write_record(self.folder / "state.json", replace(self.noted(), **changes), durable=matters)

    def lock(self, timeout: float = 2) -> FileLock:
        """Whoever trains the run holds this. The system lets go when that process ends, however it ends."""
        return FileLock(self.folder / ".lock", timeout=timeout)

    def is_locked(self) -> bool:
        try:
            with self.lock(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def status(self) -> RunState:
        """Gives the state that the trainer last noted, corrected by what can be seen now."""
        noted = self.noted()
        if self.result() is not None:
            return replace(noted, state="finished", seconds_left=None)
        damaged = [name for name in ("state.json", "result.json") if self.folder / name in self.problems]
        if (damaged or noted.state in ("running", "finished")) and self.is_locked():
            return replace(noted, state="running")
        if damaged or noted.state == "finished":
            reason = f"Its {damaged[0]} is damaged." if damaged else "Its result.json is gone."
            return replace(noted, state="lost", reason=noted.reason or reason, seconds_left=None)
        state = "interrupted" if noted.state == "running" else noted.state
        return replace(noted, state=state, seconds_left=None)

    def log(self, message: str) -> None:
        with self.log_file.open("a", encoding="utf-8", errors="surrogateescape") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {message}\n")
