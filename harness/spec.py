"""Everything that decides a result, as frozen data. A spec's hash names its run.

Hashes leave out fields that hold their default, so adding a field orphans no run. Defaults are therefore part of the
stored format: to change one, raise the method's revision.
"""

import re
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from harness.errors import InputError
from harness.files import digest
from harness.records import decode, encode

if TYPE_CHECKING:
    from harness.methods.network import Network, Setup

Precision = Literal["mixed", "fp32"]
IMAGENET = "imagenet1k-v1"
BUILT_IN_METHODS = ("ssrl", "hiw", "deen", "agw")
LONGEST_SIDE = 1024


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a method is trained. The defaults are the field's baseline; docs/methods.md explains each."""

    image_height: int = 288
    image_width: int = 144
    resize_filter: Literal["lanczos", "bicubic", "bilinear"] = "lanczos"
    padding: int = 10
    gray_probability: float = 0.0
    erase_probability: float = 0.5
    erase_area: tuple[float, float] = (0.02, 0.4)

    people_per_batch: int = 8
    images_per_person: int = 4  # in each modality
    epochs: int = 80
    steps_per_epoch: int = 0  # 0: enough to cover the larger modality once

    learning_rate: float = 0.1  # of necks and classifiers
    backbone_rate_factor: float = 0.1  # for everything before them
    warmup_epochs: int = 10
    decay_epochs: tuple[int, ...] = (20, 50)
    momentum: float = 0.9
    nesterov: bool = True
    weight_decay: float = 5e-4

    pretrained: bool = True
    backbone_width: int = 64
    backbone_blocks: tuple[int, int, int, int] = (3, 4, 6, 3)

    def __post_init__(self) -> None:
        for name in ("image_height", "image_width"):
            side = getattr(self, name)
            require(0 < side <= LONGEST_SIDE and side % 16 == 0, f"{name} must be a multiple of 16 up to 1024.")
        for name in ("images_per_person", "epochs", "learning_rate", "backbone_rate_factor"):
            require(getattr(self, name) > 0, f"{name} must be above 0.")
        for name in ("padding", "steps_per_epoch", "warmup_epochs", "weight_decay"):
            require(getattr(self, name) >= 0, f"{name} cannot be negative.")
        for name in ("gray_probability", "erase_probability"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be between 0 and 1.")
        require(0 < self.momentum < 1, "momentum must be above 0 and below 1.")
        require(0 < self.erase_area[0] <= self.erase_area[1] < 1, "erase_area must be two rising shares of 1.")
        require(self.people_per_batch >= 2, "people_per_batch must be at least 2: a triplet needs another person.")
        require(self.backbone_width >= 2 and self.backbone_width % 2 == 0, "backbone_width must be even.")
        require(min(self.backbone_blocks) > 0, "backbone_blocks must be above 0 for each stage.")
        require(
            not self.pretrained or (self.backbone_width, self.backbone_blocks) == (64, (3, 4, 6, 3)),
            "Pretrained weights fit only ResNet-50. For another backbone, add --set pretrained=false.",
        )

    @property
    def batch_size(self) -> int:
        return 2 * self.people_per_batch * self.images_per_person

    def steps(self, visible: int, infrared: int) -> int:
        return self.steps_per_epoch or max(visible, infrared) // (self.batch_size // 2) + 1

    def rate(self, epoch: int) -> float:
        """The rate of necks and classifiers. Epochs count from 0."""
        warmup = min(1.0, (epoch + 1) / self.warmup_epochs) if self.warmup_epochs else 1.0
        return self.learning_rate * warmup * 0.1 ** sum(epoch >= decay for decay in self.decay_epochs)


@dataclass(frozen=True, kw_only=True)
class Method:
    """A method's switches, recipe and network. Subclass it as a frozen dataclass with a `name`."""

    name: ClassVar[str]
    revision: ClassVar[int | str] = 1  # raise it when the same fields would now train a different model
    assumptions: ClassVar[tuple[str, ...]] = ()
    known: ClassVar[dict[str, type["Method"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            require(
                bool(re.fullmatch(r"[a-z0-9][a-z0-9_-]*", cls.name)),
                f"The method name {cls.name!r} names folders: use a-z, digits, - and _.",
            )
            taken = Method.known.get(cls.name, cls).__module__ != cls.__module__
            require(not taken, f"The method name {cls.name!r} is taken. Give {cls.__name__} another.")
            Method.known[cls.name] = cls

    def recipe(self, dataset: str) -> Recipe:
        return Recipe()

    def build(self, setup: "Setup") -> "Network":
        raise NotImplementedError

    def loss_weights(self) -> dict[str, float]:
        """By the name of the term. Terms left out have weight 1."""
        return {}

    def idle_fields(self) -> set[str]:
        """Fields with no effect under the present switches. Runs that differ only in them are one run."""
        return set()

    @property
    def needs_masks(self) -> bool:
        return False


def method_class(name: str) -> type[Method]:
    if name in BUILT_IN_METHODS:
        import_module(f"harness.methods.{name}")
    require(name in Method.known, f"The method {name!r} is not built in. Name the file that declares it as a plugin.")
    return Method.known[name]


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
