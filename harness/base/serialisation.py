"""Frozen dataclasses to and from JSON values."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
field_types = cache(get_type_hints)


def encode(value: Any) -> Any:
    if is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in fields(value) if f.metadata.get("stored", True)}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], value: Any) -> T:
    """Fields that the stored value lacks take their defaults."""
    return _decode(kind, value)


def _decode(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return _decode(get_args(kind)[0], value)
    if isinstance(kind, type) and is_dataclass(kind):
        types = field_types(kind)
        return kind(**{name: _decode(types[name], item) for name, item in value.items() if name in types})
    if isinstance(value, list) and (kind is Any or get_origin(kind) is tuple):
        return tuple(_decode(Any if kind is Any else get_args(kind)[0], item) for item in value)
    return value
