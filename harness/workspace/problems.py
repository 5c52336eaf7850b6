"""Reading and writing records. A file that cannot be read is named, and never taken for one that is absent."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from harness.base.files import write_json
from harness.base.serialisation import decode, encode


class Problems(dict[Path, str]):
    """What has been found wrong with a workspace's files, by path."""

    def read[T](self, path: Path, kind: type[T]) -> T | None:
        """Gives None if the file is absent or damaged. Errors of the file system may pass, so they are raised."""
        return self.parse(path, partial(decode, kind))

    def parse[T](self, path: Path, decoded: Callable[[Any], T]) -> T | None:
        """`decoded` takes the file's JSON value, and raises ValueError if that does not fit."""
        self.pop(path, None)
        try:
            return self.edited(decoded(json.loads(path.read_bytes())))
        except FileNotFoundError, NotADirectoryError:
            return None
        except (ValueError, RecursionError) as error:
            self[path] = f"is damaged ({'it is cut off' if isinstance(error, json.JSONDecodeError) else error})"
            return None

    def read_numbers[T](self, path: Path, kind: type[T]) -> T | None:
        """This is several times faster than `read`, for a record that is never edited."""
        self.pop(path, None)
        with suppress(OSError, ValueError):
            return msgspec.json.decode(path.read_bytes(), type=kind)
        return self.read(path, kind)  # which names what is wrong

    def edited[T](self, record: T) -> T:
        """A subclass can change what is read."""
        return record

    def read_all[T](self, folder: Path, kind: type[T]) -> list[T]:
        records = (self.read(file, kind) for file in sorted(folder.glob("[!.]*.json")))
        return [record for record in records if record is not None]

    def described(self, root: Path) -> list[str]:
        return [f"{path.relative_to(root).as_posix()} {problem}." for path, problem in sorted(self.items())]


def write_record(path: Path, record: object, *, durable: bool = True) -> None:
    write_json(path, encode(record), durable=durable)
