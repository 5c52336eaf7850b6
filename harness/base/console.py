"""Messages and progress. They go to standard error, so that standard output holds only results."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console

T = TypeVar("T")
PLAIN_LINE_SECONDS = 30

# Markup is off because messages hold users' text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    messages.print(message)


def counted(items: Sequence[T], description: str) -> Iterator[T]:
    """A bar with the time left on a terminal, and elsewhere an occasional plain line."""
    if messages.is_terminal:
        from rich.progress import track

        yield from track(items, description, console=messages, transient=True)
        return
    started = told = time.monotonic()
    for done, item in enumerate(items):
        if (now := time.monotonic()) - told > PLAIN_LINE_SECONDS:
            told = now
            left = (now - started) * (len(items) - done) / done
            say(f"{description}: {done / len(items):.0%}, {duration(left)} left")
        yield item


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def disk_size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
