"""`--set NAME=VALUE[,VALUE...]`: typed changes to any field of a spec."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin

from harness.base.errors import InputError, require, unknown
from harness.base.serialisation import field_types
from harness.spec.artifacts import Changes
from harness.spec.method import Method
from harness.spec.recipe import Recipe
from harness.spec.run import Precision

LARGEST_SWEEP = 200
OF_THE_RUN: dict[str, object] = {"trial": int, "precision": Precision}
HAS_ITS_OWN_OPTION = {"seed": "--seeds", "dataset": "--dataset", "profile": "--profile", "weights": "--weights"}
TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Override:
    name: str  # of a field; after `method.` or `recipe.` only where both have one of that name
    values: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(as_typed, self.values))}"

    def applies_to(self, method: Method) -> bool:
        is_of_the_run = self.name.removeprefix("recipe.") in OF_THE_RUN
        return is_of_the_run or any(field_named(self.name, kind) for kind in (Recipe, type(method)))


def as_typed(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "+".join(map(as_typed, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def settable(kind: type) -> dict[str, object]:
    return {f.name: field_types(kind)[f.name] for f in fields(kind)}


def choices_of(kind: object) -> set[object]:
    """Gives every value of a switch's type, and none for a type with too many to list."""
    if kind is bool:
        return {True, False}
    return set(get_args(kind)) if get_origin(kind) is Literal else set()


def field_named(name: str, kind: type) -> str | None:
    """Finds the field of a Recipe or a Method that a change of this name sets, if it sets one."""
    field = name.removeprefix("recipe." if kind is Recipe else "method.")
    return field if any(field == declared.name for declared in fields(kind)) else None


def parse_overrides(texts: Sequence[str], methods: Iterable[Method]) -> list[Override]:
    of_methods: dict[str, object] = {}
    for method in methods:
        of_methods |= settable(type(method))
    types = {"recipe": OF_THE_RUN | settable(Recipe), "method": of_methods}
    overrides: dict[str, Override] = {}
    for text in texts:
        typed, equals, values = text.partition("=")
        require(bool(equals), f"--set takes NAME=VALUE, such as epochs=20, not {text!r}.")
        name, kind = _name_and_type(typed.strip().replace("-", "_"), types)
        require(name not in overrides, f"{name} is set twice. For a sweep, write --set {name}=A,B.")
        parsed = (_parse(name, kind, value.strip()) for value in values.split(","))
        overrides[name] = Override(name, tuple(dict.fromkeys(parsed)))
    size = math.prod(len(override.values) for override in overrides.values())
    require(size <= LARGEST_SWEEP, f"That sweep has {size} combinations. The limit is {LARGEST_SWEEP}.")
    return sorted(overrides.values(), key=str)


def _name_and_type(typed: str, types: Mapping[str, Mapping[str, object]]) -> tuple[str, object]:
    """`types` has the type of each field, by its owner."""
    prefix, _, field = typed.rpartition(".")
    owners = [owner for owner in types if field in types[owner]]
    meant = [owner for owner in owners if prefix in ("", owner)]
    if not meant:
        if field in HAS_ITS_OWN_OPTION:
            raise InputError(f"Use {HAS_ITS_OWN_OPTION[field]} instead of --set {field}.")
        choices = [f"{owner}.{name}" if prefix else name for owner in types for name in types[owner]]
        raise unknown("field of these runs called", typed, choices)
    require(len(meant) == 1, f"Both the recipe and a method have {field}. Write recipe.{field} or method.{field}.")
    return typed if len(owners) > 1 else field, types[meant[0]][field]


def _parse(name: str, kind: Any, text: str) -> Any:
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(choice).lower() == text.lower():
                return choice
        raise unknown(f"{name} called", text, map(str, get_args(kind)))
    if get_origin(kind) is tuple:
        kinds = get_args(kind)
        parts = [] if text.lower() == "none" else re.split(r"\s*\+\s*", text)
        if kinds[-1] is Ellipsis:
            kinds = kinds[:1] * len(parts)
        require(len(parts) == len(kinds), f"{name} takes {len(kinds)} values joined by +, such as 3+5, not {text!r}.")
        return tuple(_parse(name, part_kind, part) for part_kind, part in zip(kinds, parts, strict=True))
    if kind is bool:
        require(text.lower() in TRUTH, f"{name} takes true or false, not {text!r}.")
        return TRUTH[text.lower()]
    require(kind in (int, float, str), f"{name} cannot be set from the command line.")
    try:
        value = kind(text)
    except ValueError:
        value = math.nan
    if kind is not str and not math.isfinite(value):
        raise InputError(f"{name} takes a {'whole ' if kind is int else ''}number, not {text!r}.")
    return value


def changed[T: Method | Recipe](record: T, changes: Changes) -> T:
    """Applies those of the changes that set one of the record's fields."""
    values = {field: value for name, value in changes if (field := field_named(name, type(record)))}
    return replace(record, **values) if values else record


def of_the_run(changes: Changes) -> dict[str, Any]:
    """Picks the changes that set no field of the method or the recipe, but of the run itself."""
    values = {name.removeprefix("recipe."): value for name, value in changes}
    return {name: value for name, value in values.items() if name in OF_THE_RUN}
