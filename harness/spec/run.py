"""Everything that decides a result, as frozen data. A spec's hash names its run.

Hashes leave out fields that hold their default, so adding a field orphans no run. Defaults are therefore part of the
stored format: to change one, raise the method's revision.
"""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal

from harness.base.files import digest
from harness.base.serialisation import decode, encode
from harness.spec.method import Method, method_class
from harness.spec.recipe import Recipe

if TYPE_CHECKING:
    pass

Precision = Literal["mixed", "fp32"]
IMAGENET = "imagenet1k-v1"


@lru_cache(maxsize=4096)
def changed_fields(record: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, as JSON values in which 1 and 1.0 are the same."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return {f.name: plain(getattr(record, f.name)) for f in fields(record) if getattr(record, f.name) != f.default}


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    method: Method
    recipe: Recipe
    dataset: str  # sysu, regdb, llcm or manifest
    trial: int = 1
    seed: int = 0
    profile: str = "paper"
    precision: Precision = "mixed"  # as requested; the run's environment records what the device gave
    data: str  # fingerprint of the images and splits
    masks: str = ""  # source of the shape masks, if the method uses them
    weights: str = ""  # pretrained weights, if the recipe uses them

    @cached_property
    def slot(self) -> str:
        """Equal for runs that were asked for in the same way, whatever data and code then made them."""
        idle = self.method.idle_fields()
        switches = {name: value for name, value in changed_fields(self.method).items() if name not in idle}
        asked = [self.dataset, self.trial, self.profile, self.precision]
        return digest([self.method.name, switches, changed_fields(self.recipe), *asked])

    @cached_property
    def group(self) -> str:
        """Equal for runs that differ only in their seed."""
        return f"{self.method.name}-{digest([self.slot, self.method.revision, self.data, self.masks, self.weights])}"

    @property
    def id(self) -> str:
        return f"{self.group}-s{self.seed}"

    def to_json(self) -> dict[str, Any]:
        stored = encode(self)
        stored["method"] = {"name": self.method.name, "revision": self.method.revision, "fields": stored["method"]}
        return stored

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "RunSpec":
        method = decode(method_class(stored["method"]["name"]), stored["method"]["fields"])
        others = {name: value for name, value in stored.items() if name not in ("method", "recipe")}
        return RunSpec(method=method, recipe=decode(Recipe, stored["recipe"]), **others)
