"""The failures that a user is told about in one message, without a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A wrong call or bad input. The message names the cause and the remedy."""


class MissingData(InputError):
    """A dataset is absent rather than broken, so only what needs it is blocked."""


class RunFailed(Exception):
    """Training cannot go on, for a reason that the message explains."""


class Collapsed(RunFailed):
    """The model learns nothing. That is a result, and is not retried."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(dict.fromkeys(known))
    if nearest := get_close_matches(name, choices, n=1):
        return InputError(f"There is no {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(choices)}.")


def some(names: Iterable[object], limit: int = 3) -> str:
    """The first few of a long list, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
