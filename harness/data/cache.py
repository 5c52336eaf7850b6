"""Decoded images, stored once as one array."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness.base.console import with_progress
from harness.base.files import discard_partial, replacing

CHUNK = 256


def cached_stack(file: Path, count: int, read: Callable[[int], np.ndarray], description: str) -> np.ndarray:
    """Returns `read(0)` to `read(count - 1)` as one memory-mapped array.

    If the file is absent, it is built in parallel and in bounded memory.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.parent / ".lock"):
        with suppress(FileNotFoundError, ValueError, EOFError):
            return np.load(file, mmap_mode="c")
        discard_partial(file.parent)
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *read(0).shape)}
        with replacing(file) as temporary, temporary.open("wb") as stream, ThreadPoolExecutor(os.cpu_count()) as pool:
            np.lib.format.write_array_header_1_0(stream, header)
            for start in with_progress(range(0, count, CHUNK), description):
                for item in pool.map(read, range(start, min(start + CHUNK, count))):
                    stream.write(item.tobytes())
        return np.load(file, mmap_mode="c")
