"""Fingerprints of files, and decoded images stored under them, so that a cache cannot go stale."""

import hashlib
import os
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness.console import counted
from harness.errors import InputError
from harness.files import digest, discard_partial, file_digest, read_json, replacing, write_json

CHUNK = 256


def content_digest(files: Sequence[str], cache: Path) -> str:
    """Depends on the bytes alone, so it is the same on every machine. Files are read again only once one changes."""
    stamps = array("q")
    try:
        for status in map(os.stat, files):
            stamps.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        stamp = hashlib.sha256(os.fsencode("\0".join(files)) + stamps.tobytes()).hexdigest()
        memo = cache / "fingerprints" / f"{stamp[:32]}.json"
        if known := read_json(memo):
            return str(known)
        chunks = [files[start : start + CHUNK] for start in range(0, len(files), CHUNK)]
        with ThreadPoolExecutor() as pool:
            found = digest(list(pool.map(lambda chunk: "".join(map(file_digest, chunk)), chunks)))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    with suppress(OSError):  # `plan` works on a read-only workspace
        write_json(memo, found, durable=False)
    return found


def cached_stack(file: Path, count: int, read: Callable[[int], np.ndarray], description: str) -> np.ndarray:
    """`read(0)` to `read(count - 1)` as one memory-mapped array, built in parallel and in bounded memory if absent."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.parent / ".lock"):
        with suppress(FileNotFoundError, ValueError, EOFError):
            return np.load(file, mmap_mode="c")
        discard_partial(file.parent)
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *read(0).shape)}
        with replacing(file) as temporary, temporary.open("wb") as stream, ThreadPoolExecutor(os.cpu_count()) as pool:
            np.lib.format.write_array_header_1_0(stream, header)
            for start in counted(range(0, count, CHUNK), description):
                for item in pool.map(read, range(start, min(start + CHUNK, count))):
                    stream.write(item.tobytes())
        return np.load(file, mmap_mode="c")
