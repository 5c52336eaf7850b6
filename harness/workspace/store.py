"""The workspace on disk. Run folders are the record; MLflow and the reports are rebuilt from them."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from harness.base.errors import InputError, some, unknown
from harness.base.files import read_json, write_json
from harness.workspace.run import FORMAT, Json, Run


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
