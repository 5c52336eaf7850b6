"""The failures that a user is told about in one message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A wrong call or bad input. The message names the cause and the remedy."""


class MissingData(InputError):
    """A dataset is absent rather than broken, so only what needs it is blocked."""


class Damaged(InputError):
    """A file is there, but is not what was written."""


class OutOfTime(Exception):
    """--until has passed before any run could start."""


class RunFailed(Exception):
    """Training cannot go on, for a reason that the message explains."""


class WorkerDied(RunFailed):
    """A worker's process ended in the middle of a task."""

    def __init__(self, message: str, *, is_a_crash: bool) -> None:
        super().__init__(message)
        self.is_a_crash = is_a_crash  # and not a request to stop


class Collapsed(RunFailed):
    """The model learns nothing. That is a result, and is not retried."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(dict.fromkeys(known))
    alike = [choice for choice in choices if choice.lower() == name.lower()]
    if nearest := alike or get_close_matches(name, choices, n=1):
        return InputError(f"There is no {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(choices)}.")


def some(names: Iterable[object], limit: int = 3) -> str:
    """Names the first few of a long list, for a message."""
    listed = [str(name) for name in names]
    shown = ", ".join(listed[:limit])
    return f"{shown} and {len(listed) - limit} more" if len(listed) > limit else shown


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_name(kind: str, name: str) -> None:
    is_safe = re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name) is not None
    require(is_safe, f"The {kind} name {name!r} is typed in commands and names files: use a-z, digits, - and _.")
