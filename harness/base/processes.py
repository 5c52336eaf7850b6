"""Child processes: how many there is room for, and that none outlives its command."""

import gc
import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import wait

SPAWN = multiprocessing.get_context("spawn")  # a fork would inherit CUDA, threads and held locks


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_less_often() -> None:
    """Importing torch or MLflow makes a million objects that last, and by default Python goes over them many times."""
    gc.set_threshold(100_000)


def follow_parent() -> None:
    """Call it first in a child."""
    collect_garbage_less_often()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
