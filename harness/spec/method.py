"""A method's switches. Declaring one registers it."""

import re
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Self

from harness.base.errors import require, require_name
from harness.base.serialisation import check_fields
from harness.spec.recipe import Recipe

if TYPE_CHECKING:  # a dataclass would load a lazy import for its fields
    from torch import Tensor, nn

MOST_STAGES = 10


@dataclass(frozen=True)
class Setup:
    """What a network is built for."""

    recipe: Recipe
    dataset: str
    classes: int
    pretrained: dict[str, Tensor] | None = None  # ResNet-50 under torchvision's names, or the recipe's `backbone`
    images: int = 0  # in the training set
    cameras: int = 2


@dataclass(frozen=True)
class Reading:
    """Another way to read what a paper leaves open. `--reading NAME` runs any table under it."""

    name: str
    text: str
    changes: tuple[tuple[str, bool | int | float | str], ...]  # of the method's fields
    wakes: str = ""  # a loss term that it keeps active

    def __post_init__(self) -> None:
        check_fields(self)
        require_name("reading", self.name)


@dataclass(frozen=True)
class Released:
    """How a checkpoint that a method's released code saved becomes ours."""

    title: str  # the method's label among the published numbers
    renames: tuple[tuple[str, str], ...]  # regular expressions and their replacements, applied in turn
    unused: str = "$"  # a regular expression for the start of layers that its code may build and never run

    def our_name(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name


@dataclass(frozen=True, kw_only=True)
class Method:
    """A method's switches, recipe and network. Subclass it as a frozen dataclass with a `name`."""

    name: ClassVar[str]
    revision: ClassVar[int | str] = 1  # raise it when the same fields would now train a different model
    citation: ClassVar[str] = ""  # reports and bundles list it under what to cite
    assumptions: ClassVar[tuple[str, ...]] = ()
    demo_changes: ClassVar[tuple[tuple[str, object], ...]] = ()  # to the demo profile's recipe
    readings: ClassVar[tuple[Reading, ...]] = ()
    released: ClassVar[Released | None] = None
    known: ClassVar[dict[str, type[Method]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            require_name("method", cls.name)
            earlier = Method.known.get(cls.name, cls)
            taken = (earlier.__module__, earlier.__name__) != (cls.__module__, cls.__name__)
            require(not taken, f"The method name {cls.name!r} is taken. Give {cls.__name__} another.")
            Method.known[cls.name] = cls
        if subclass_checks := vars(cls).get("__post_init__"):

            def after_ours(self: Method) -> None:  # whether or not it calls super()
                Method.__post_init__(self)
                subclass_checks(self)

            cls.__post_init__ = after_ours  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        require(
            {"name", "__dataclass_fields__"} <= vars(type(self)).keys(),
            f'{type(self).__name__} needs @dataclass(frozen=True) and its own name = "...", or its runs could not be '
            "told from another method's.",
        )
        check_fields(self)

    def __reduce__(self) -> tuple:
        """Another process finds its class by `name`, since two plugins' modules may have one name."""
        return _made, (self.name, {field.name: getattr(self, field.name) for field in fields(self) if field.init})

    def recipe(self, dataset: str) -> Recipe:
        return Recipe()

    def build(self, setup: Setup) -> nn.Module:
        """Builds its `Network`."""
        raise NotImplementedError

    def earlier_stage(self) -> Method | None:
        """Gives the method whose finished run it starts from: on the same data, with the same seed."""
        return None

    def loss_weights(self) -> dict[str, float]:
        """Gives each loss term's weight by its name. A term that is left out has weight 1."""
        return {}

    def departures(self) -> list[str]:
        """Says where, under the present switches, it is not what its paper prints. Each verdict repeats that."""
        return []

    def under(self, reading: str) -> Self:
        """The method stays as it is if it has no such reading, or if that changes only what is switched off."""
        changes = next((dict(declared.changes) for declared in self.readings if declared.name == reading), {})
        if changes.keys() - self.idle_fields():
            return replace(self, **changes)
        return self

    def idle_fields(self) -> set[str]:
        """Names the fields with no effect under the present switches. Runs that differ only in them are one run."""
        return set()

    @property
    def needs_masks(self) -> bool:
        return False


def earlier_stages(method: Method) -> list[Method]:
    """The first to be trained comes first."""
    stages: list[Method] = []
    while (earlier := (stages[0] if stages else method).earlier_stage()) is not None:
        name = type(method).__name__
        require(isinstance(earlier, Method), f"{name}.earlier_stage must return a method or None, not {earlier!r}.")
        stages.insert(0, earlier)
        require(len(stages) < MOST_STAGES, f"{name} has over {MOST_STAGES} stages. Its first must return None.")
    return stages


def method_class(name: str) -> type[Method]:
    require(name in Method.known, f"The method {name!r} is not built in. Name the file that declares it as a plugin.")
    return Method.known[name]


def _made(name: str, values: dict[str, object]) -> Method:
    return method_class(name)(**values)
