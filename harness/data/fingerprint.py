"""Fingerprints of files, which name runs and caches so that neither can go stale."""

import hashlib
import os
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness.base.errors import InputError
from harness.base.files import digest, file_digest, read_json, write_json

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
