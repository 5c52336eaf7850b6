"""Fingerprints of files, which name runs and caches so that neither can go stale."""

import hashlib
import os
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError
from harness.base.files import digest, file_digest, write_text

CHUNK = 256
DIGITS = 16


class Contents(NamedTuple):
    """Digests of the bytes alone, so they are the same on every machine."""

    of_all: str
    of_each: list[str]


def contents_of(files: Sequence[str], cache: Path) -> Contents:
    """Files are read again only once one of them changes."""

    def digest_chunk(start: int) -> list[str]:
        return [file_digest(file) for file in files[start : start + CHUNK]]

    stamps = array("q")
    try:
        for status in map(os.stat, files):
            stamps.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        stamp = hashlib.sha256(os.fsencode("\0".join(files)) + stamps.tobytes()).hexdigest()
        memo = cache / "fingerprints" / f"{stamp[:32]}.txt"
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            known = memo.read_text(encoding="ascii").split()
            if len(known) == 1 + len(files):
                return Contents(known[0], known[1:])
        with ThreadPoolExecutor() as pool:
            chunks = list(pool.map(digest_chunk, range(0, len(files), CHUNK)))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    of_all = digest(["".join(chunk) for chunk in chunks])
    of_each = [full_digest[:DIGITS] for chunk in chunks for full_digest in chunk]
    with suppress(OSError):  # `plan` works on a read-only workspace
        write_text(memo, "\n".join([of_all, *of_each]))
    return Contents(of_all, of_each)
