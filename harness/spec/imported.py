"""Results that other code computed, as a row of a table."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.spec.dataset import dataset_named
from harness.spec.method import Method


@dataclass(frozen=True)
class Imported(Method):
    """Files of test features, one for each seed. `{trial}` in a name stands for each of the dataset's trials."""

    name = "imported"
    dataset: str
    files: tuple[str | Path, ...]
    infrared_queries: bool | None = None  # for files that have queries and a gallery, if their cameras do not tell
    names: tuple[str, ...] = field(default=(), repr=False)  # a run's id has these and the content, but no folder
    in_name_order: bool = False  # for files without paths: each identity's rows in a camera follow the images' names

    def __post_init__(self) -> None:
        dataset_named(self.dataset)
        object.__setattr__(self, "files", tuple(str(Path(file).expanduser().absolute()) for file in self.files))
        object.__setattr__(self, "names", tuple(Path(file).name for file in self.files))

    def files_of(self, trial: int) -> list[str]:
        return [str(file).replace("{trial}", str(trial)) for file in self.files]

    def idle_fields(self) -> set[str]:
        return {"files"}
