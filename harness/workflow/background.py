"""Keeps MLflow and the report up to date while runs train."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from harness.base.console import say
from harness.execution.queue import Lane
from harness.tracking.mirror import Mirror
from harness.workflow.reporting import Reporter

MIRROR_SECONDS = 20
REPORT_SECONDS = 60


@contextmanager
def keeping_up(reporter: Reporter, lanes: list[Lane]) -> Iterator[Callable[[], None]]:
    """Yields the function to call when a result lands. The lanes are stopped before the last mirroring."""
    mirror = Mirror(reporter.workspace)
    landed, over = threading.Event(), threading.Event()

    def keep_up() -> None:
        rendered = time.monotonic()
        while not over.wait(MIRROR_SECONDS):
            mirror.try_sync()
            if landed.is_set() and time.monotonic() - rendered > REPORT_SECONDS:
                landed.clear()
                with suppress(OSError):  # the last rendering will report it
                    reporter.render()
                rendered = time.monotonic()

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield landed.set
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            say("Interrupted. Repeat the command to go on from each run's last epoch.")
        raise
    finally:
        for lane in lanes:
            lane.retire()
        over.set()
        thread.join()
        mirror.try_sync()
