"""Everything that decides a result, as frozen data. A spec's hash names its run.

Hashes leave out fields that hold their default, so adding a field orphans no run. Defaults are therefore part of the
stored format: to change one, raise the method's revision.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from harness.base.files import digest
from harness.base.serialisation import encode
from harness.spec.imported import Imported
from harness.spec.method import Method, method_class
from harness.spec.recipe import Recipe

Precision = Literal["mixed", "fp32"]
IMAGENET = "imagenet1k-v1"
INPUTS = ("data", "masks", "pretrained weights", "code")  # what a run is made from, in the words that users see
STORED_AS_THEY_ARE = (
    "recipe", "dataset", "trial", "seed", "profile", "precision", "data", "masks", "trained_on", "earlier_group"
)  # fmt: skip


@lru_cache(maxsize=4096)
def changed_fields(record: Method | Recipe) -> dict[str, object]:
    """Gives the fields that differ from their defaults, as JSON values in which 1 and 1.0 are the same."""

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
    weights: str  # RunSpec's `weights`, `features` or `model_group`, whichever it has
    trained_on: str = ""
    earlier_group: str = ""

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
    weights: str = ""  # fingerprint of the weights that it starts from
    features: str = ""  # fingerprint of the files of an imported method
    trained_on: str = ""  # another dataset, whose model this run only scores
    model_group: str = ""  # the group of the runs that train that model
    earlier: RunSpec | None = None  # the stage before it, of seed 0; only planning has it
    earlier_group: str = ""  # the group of that stage's runs
    stored_revision: int | str | None = None  # where its runs know the method's code by another revision

    @property
    def trains(self) -> bool:
        return not (self.trained_on or isinstance(self.method, Imported))

    @property
    def keeps_tint(self) -> bool:
        """We read infrared as gray. Released code keeps the stored channels, so a checkpoint of it sees those."""
        return self.profile == "imported"

    @property
    def model_run(self) -> str:
        """This is the id of the run whose model it scores, or empty if it has its own."""
        return run_id(self.model_group, self.seed) if self.trained_on else ""

    @property
    def needed_run(self) -> str:
        """This is the id of the run that must finish before it can start, if there is one."""
        return run_id(self.earlier_group, self.seed) if self.earlier_group else self.model_run

    @property
    def earlier_specs(self) -> list[RunSpec]:
        """The first to be trained comes first."""
        return [*self.earlier.earlier_specs, self.earlier] if self.earlier else []

    @property
    def revision(self) -> int | str:
        return self.method.revision if self.stored_revision is None else self.stored_revision

    @cached_property
    def slot(self) -> str:
        """Runs share a slot if they were asked for in the same way, whatever data and code then made them."""
        idle = self.method.idle_fields()
        switches = {name: value for name, value in changed_fields(self.method).items() if name not in idle}
        recipe = changed_fields(self.recipe)
        if self.recipe.backbone:  # its folder may move, and `weights` has its content
            recipe = recipe | {"backbone": Path(self.recipe.backbone).name}
        asked = [self.method.name, switches, recipe, self.dataset, self.trial, self.profile, self.precision]
        if self.trained_on:
            asked.append(self.trained_on)
        return digest(asked)

    @cached_property
    def group(self) -> str:
        """Runs share a group if they differ only in their seed."""
        return group_name(
            self.method.name, self.slot, self.revision, self.data, self.masks, self._starts_from + self.earlier_group
        )

    @property
    def _starts_from(self) -> str:
        return self.weights or self.features or self.model_group

    @property
    def id(self) -> str:
        return run_id(self.group, self.seed)

    def stored(self) -> StoredSpec:
        return StoredSpec(
            method=StoredMethod(self.method.name, self.revision, encode(self.method)),
            weights=self._starts_from,
            **{name: getattr(self, name) for name in STORED_AS_THEY_ARE},
        )

    @staticmethod
    def from_stored(stored: StoredSpec) -> RunSpec:
        kind = method_class(stored.method.name)
        names = {field.name for field in fields(kind)}
        method = kind(**{name: value for name, value in stored.method.fields.items() if name in names})
        spec = RunSpec(
            method=method,
            stored_revision=None if stored.method.revision == method.revision else stored.method.revision,
            **{name: getattr(stored, name) for name in STORED_AS_THEY_ARE},
        )
        if spec.trained_on:
            return replace(spec, model_group=stored.weights)
        if isinstance(method, Imported):
            return replace(spec, features=stored.weights)
        return replace(spec, weights=stored.weights)


def group_name(method: str, slot: str, revision: int | str, data: str, masks: str, starts_from: str) -> str:
    return f"{method}-{digest([slot, revision, data, masks, starts_from])}"


def run_id(group: str, seed: int) -> str:
    return f"{group}-s{seed}"


def method_name_of(group: str) -> str:
    return group.rpartition("-")[0]
