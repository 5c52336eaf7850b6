"""Everything that decides a result, as frozen data. A spec's hash names its run.

Hashes leave out fields that hold their default, so adding a field orphans no run. Defaults are therefore part of the
stored format: to change one, raise the method's revision.
"""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from harness.base.files import digest
from harness.base.serialisation import encode
from harness.spec.imported import Imported
from harness.spec.method import Method, method_class
from harness.spec.recipe import Recipe

Precision = Literal["mixed", "fp32"]
IMAGENET = "imagenet1k-v1"
INPUTS = ("data", "masks", "pretrained weights", "code")  # what a run is made from, in the words that users see


@lru_cache(maxsize=4096)
def changed_fields(record: Method | Recipe) -> dict[str, object]:
    """The fields that differ from their defaults, as JSON values in which 1 and 1.0 are the same."""

    def plain(value: Any) -> object:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return {f.name: plain(getattr(record, f.name)) for f in fields(record) if getattr(record, f.name) != f.default}


class StoredMethod(Struct, frozen=True):
    name: str
    revision: int | str
    fields: dict[str, object]  # the method's own, so only it knows their types


class StoredSpec(Struct, frozen=True, kw_only=True):
    """A RunSpec that can be read without its method's code."""

    method: StoredMethod
    recipe: Recipe
    dataset: str
    trial: int
    seed: int
    profile: str
    precision: Precision
    data: str
    masks: str
    weights: str
    trained_on: str = ""

    @property
    def inputs(self) -> dict[str, str]:
        code = f"{self.method.name} {self.method.revision}"
        return dict(zip(INPUTS, (self.data, self.masks, self.weights, code), strict=True))


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    method: Method
    recipe: Recipe
    dataset: str
    trial: int = 1
    seed: int = 0
    profile: str = "paper"
    precision: Precision = "mixed"  # as requested; the run's environment records what the device gave
    data: str  # fingerprint of the images and splits
    masks: str = ""  # source of the shape masks, if the method uses them
    weights: str = ""  # the pretrained ones; or the imported features; or the group of runs that `trained_on` names
    trained_on: str = ""  # another dataset, whose model this run only scores
    stored_revision: int | str | None = None  # where its runs know the method's code by another revision

    @property
    def trains(self) -> bool:
        return not (self.trained_on or isinstance(self.method, Imported))

    @property
    def source(self) -> str:
        """The id of the run whose model it scores, if any."""
        return run_id(self.weights, self.seed) if self.trained_on else ""

    @property
    def revision(self) -> int | str:
        return self.method.revision if self.stored_revision is None else self.stored_revision

    @cached_property
    def slot(self) -> str:
        """Equal for runs that were asked for in the same way, whatever data and code then made them."""
        idle = self.method.idle_fields()
        switches = {name: value for name, value in changed_fields(self.method).items() if name not in idle}
        asked = [self.dataset, self.trial, self.profile, self.precision, *filter(None, [self.trained_on])]
        backbone = (
            {"backbone": Path(self.recipe.backbone).name} if self.recipe.backbone else {}
        )  # `weights` has its content
        return digest([self.method.name, switches, changed_fields(self.recipe) | backbone, *asked])

    @cached_property
    def group(self) -> str:
        """Equal for runs that differ only in their seed."""
        return f"{self.method.name}-{digest([self.slot, self.revision, self.data, self.masks, self.weights])}"

    @property
    def id(self) -> str:
        return run_id(self.group, self.seed)

    def stored(self) -> StoredSpec:
        same = {name: getattr(self, name) for name in StoredSpec.__struct_fields__ if name != "method"}
        return StoredSpec(method=StoredMethod(self.method.name, self.revision, encode(self.method)), **same)

    @staticmethod
    def from_stored(stored: StoredSpec) -> RunSpec:
        kind = method_class(stored.method.name)
        own = {field.name for field in fields(kind)}
        method = kind(**{name: value for name, value in stored.method.fields.items() if name in own})
        revision = None if stored.method.revision == method.revision else stored.method.revision
        same = {name: value for name, value in asdict(stored).items() if name != "method"}
        return RunSpec(method=method, stored_revision=revision, **same)


def run_id(group: str, seed: int) -> str:
    return f"{group}-s{seed}"
