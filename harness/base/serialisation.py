"""Typed records: checked when they are made, and turned to and from JSON values."""

import math
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from harness.base.errors import InputError, unknown

field_types = cache(get_type_hints)
NOT_STORED = {"stored": False}  # a field's metadata


def encode(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in fields(value) if f.metadata.get("stored", True)}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value


def decode[T](kind: type[T], value: object) -> T:
    """Raises ValueError for a value that does not fit. Fields that it lacks take their defaults."""
    return msgspec.convert(value, kind)


def check_fields(record: Any) -> None:
    """Refuses a frozen dataclass's values that are not of their fields' types. Lists become tuples."""
    owner: type = type(record)
    types = field_types(owner)
    for field in fields(record):
        name = field.name
        kind = types[name]
        value = _plain(getattr(record, name))
        object.__setattr__(record, name, value)
        if get_origin(kind) is Literal:
            if value not in get_args(kind):
                raise unknown(f"{name} called", str(value), map(str, get_args(kind)))
        elif not _fits(value, kind):
            wanted = re.sub(r"\b(\w+\.)+(?=\w)", "", str(kind) if get_args(kind) else kind.__name__)
            raise InputError(f"{owner.__name__}'s {name} takes {wanted}, not {value!r:.80}.")


def _fits(value: object, kind: Any) -> bool:
    """msgspec judges plain values. It would refuse a subclass of a dataclass, and cannot judge a function."""
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is tuple and parts[-1:] == (...,):
        return isinstance(value, tuple) and all(_fits(item, parts[0]) for item in value)
    if origin is Callable:
        return callable(value)
    if isinstance(kind, type) and is_dataclass(kind):
        return isinstance(value, kind)
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    except TypeError:  # an annotation that cannot be checked
        return True
    return not isinstance(value, float) or math.isfinite(value)


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return tuple(map(_plain, value))
    is_numpy_scalar = type(value).__module__ == "numpy" and value.ndim == 0
    return value.tolist() if is_numpy_scalar else value
