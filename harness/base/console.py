"""Messages and progress. They go to standard error, so that standard output holds only results."""

import threading
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
lazy from rich.progress import track

FIRST_LINE_SECONDS = 5
PLAIN_LINE_SECONDS = 30

# Markup is off because messages hold users' text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    messages.print(message)


def with_progress[T](items: Sequence[T], description: str) -> Iterator[T]:
    """Shows a bar with the time left on a terminal. Elsewhere, and in the background, it says an occasional line."""
    if messages.is_terminal and threading.current_thread() is threading.main_thread():
        yield from track(items, description, console=messages, transient=True)
        return
    started = time.monotonic()
    due = started + FIRST_LINE_SECONDS
    for done, item in enumerate(items):
        now = time.monotonic()
        if done and now > due:
            due = now + PLAIN_LINE_SECONDS
            left = (now - started) * (len(items) - done) / done
            say(f"{description}: {done / len(items):.0%}, {duration(left)} left")
        yield item


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def disk_size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
