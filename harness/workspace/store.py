"""The workspace on disk. Run folders are the record; MLflow and the reports are rebuilt from them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
lazy import fcntl  # Windows has none

from filelock import FileLock

from harness.base.errors import InputError, some, unknown
from harness.workspace.problems import Problems, write_record
from harness.workspace.records import FORMAT, DrawingRecord, Marker, RungTimes, StepTime
from harness.workspace.run import Run

DRAWING_FILES = ("picture.png", "picture.pdf")


@dataclass(frozen=True)
class Workspace:
    root: Path
    problems: Problems = field(default_factory=Problems, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"The workspace {self.root} is a file. Give --workspace a folder.")
        version = self._format()
        if version > FORMAT:
            raise InputError(f"{self.root} has format {version}, and this release reads up to {FORMAT}. Upgrade it.")

    def _format(self) -> int:
        marker = self.problems.read(self.root / "workspace.json", Marker)
        return marker.format if marker else 0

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
        """Call it before writing. It marks an older workspace as of this format, so that older releases keep off it.

        It refuses a folder in which `clean` or `report` could remove somebody's own files.
        """
        if not self.exists:
            at_risk = self._removable_paths()
            # Another process may have made the workspace meanwhile.
            if at_risk and not self.exists and not (self.root / "requests").is_dir():
                raise InputError(
                    f"{self.root} is not a workspace, but holds {some(at_risk)}. Give --workspace a new folder."
                )
        if self._format() < FORMAT:
            write_record(self.root / "workspace.json", Marker(FORMAT))
            self._format()  # reading it again takes a damaged marker off the problems

    def _removable_paths(self) -> list[Path]:
        paths: list[Path] = []
        for name in ("runs", "reports", "pictures"):
            paths += (self.root / name).glob("*")
        paths += [path for path in self.cache.glob("*") if path.name not in ("fingerprints", "demo")]
        return paths

    def run(self, run_id: str) -> Run:
        return Run(self.root / "runs" / run_id, self.problems)

    def runs(self) -> list[Run]:
        runs = [self.run(folder.name) for folder in (self.root / "runs").glob("[!.]*")]
        for run in runs:
            if run.found_record and not run.is_in_place:
                self.problems[run.folder] = "is a copy of another run's folder, and is ignored"
        return sorted((run for run in runs if run.is_in_place), key=lambda run: (run.record.created, run.id))

    def find_run(self, prefix: str) -> Run:
        runs = self.runs()
        matches = [run for run in runs if run.id == prefix]
        if not matches:
            matches = [run for run in runs if run.id.startswith(prefix)]
        if len(matches) > 1:
            raise InputError(f"{prefix!r} could be {some(run.id for run in matches)}. Give more of the id.")
        if not runs:
            raise InputError(f"There is no run {prefix!r}: {self.root} holds no runs.")
        if not matches:
            raise unknown("run", prefix, [run.id for run in runs[:20]])
        return matches[0]

    def drawing_folder(self, key: str) -> Path:
        return self.root / "pictures" / key

    def drawing(self, key: str, *, has_image: bool) -> DrawingRecord | None:
        """Gives the numbers of a drawn picture or a counted table, if it is whole. They are written last."""
        folder = self.drawing_folder(key)
        record = self.problems.read(folder / "record.json", DrawingRecord)
        self.problems.pop(folder, None)
        if record and has_image:
            for name in DRAWING_FILES:
                if not (folder / name).exists():
                    self.problems[folder] = f"lacks {name}, so `run` will draw it again"
                    return None
        return record

    def step_times(self) -> list[StepTime]:
        return self.problems.read_all(self.root / "timings", StepTime)

    def save_step_time(self, name: str, measured: StepTime) -> None:
        write_record(self.root / "timings" / f"{name}.json", measured)

    def rung_times(self, name: str) -> RungTimes | None:
        return self.problems.read(self.root / "rungs" / f"{name}.json", RungTimes)

    def save_rung_times(self, name: str, measured: RungTimes) -> None:
        write_record(self.root / "rungs" / f"{name}.json", measured)

    def check_locks(self) -> None:
        """Without flock, a killed run would seem to be running for ever."""
        if os.name != "posix":
            return
        with (self.root / "workspace.json").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH)
            except OSError as error:
                raise InputError(
                    f"The file system of {self.root} cannot lock files ({error.strerror}). Choose another "
                    "--workspace, or have it mounted with flock."
                ) from error

    def lock(self, name: str, timeout: float = -1) -> FileLock:
        return FileLock(self.root / "locks" / f"{name}.lock", timeout=timeout)
