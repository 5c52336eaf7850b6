"""A method's switches."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from harness.base.errors import require
from harness.spec.recipe import Recipe

if TYPE_CHECKING:
    from harness.methods.network import Network, Setup

BUILT_IN_METHODS = ("ssrl", "hiw", "deen", "agw")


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
