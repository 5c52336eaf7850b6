"""`--set NAME=VALUE[,VALUE...]`: typed changes to any field of a spec."""

import math
import re
from collections.abc import Iterable, Sequence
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
    name: str
    values: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(as_typed, self.values))}"


def as_typed(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "+".join(map(as_typed, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def settable(kind: type) -> dict[str, object]:
    return {f.name: field_types(kind)[f.name] for f in fields(kind)}


def parse_overrides(texts: Sequence[str], methods: Iterable[Method]) -> list[Override]:
    types = OF_THE_RUN | settable(Recipe)
    for method in methods:
        types |= settable(type(method))
    overrides: dict[str, Override] = {}
    for text in texts:
        typed, equals, values = text.partition("=")
        require(bool(equals), f"--set takes NAME=VALUE, such as epochs=20, not {text!r}.")
        name = typed.strip().replace("-", "_").removeprefix("recipe.").removeprefix("method.")
        if name not in types:
            if name in HAS_ITS_OWN_OPTION:
                raise InputError(f"Use {HAS_ITS_OWN_OPTION[name]} instead of --set {name}.")
            raise unknown("setting of these runs called", name, types)
        require(name not in overrides, f"{name} is set twice. For a sweep, write --set {name}=A,B.")
        parsed = (_parse(name, types[name], value.strip()) for value in values.split(","))
        overrides[name] = Override(name, tuple(dict.fromkeys(parsed)))
    size = math.prod(len(override.values) for override in overrides.values())
    require(size <= LARGEST_SWEEP, f"That sweep has {size} combinations. The limit is {LARGEST_SWEEP}.")
    return sorted(overrides.values(), key=str)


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


def changed(record: Any, changes: Changes) -> Any:
    """The record with those of the changes that are its own fields."""
    own = settable(type(record))
    relevant = {name: value for name, value in changes if name in own}
    return replace(record, **relevant) if relevant else record
