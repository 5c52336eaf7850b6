"""What a default export may hold. Text that a machine made can name anything, so it is dropped as records are read."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from harness.base.errors import InputError
from harness.workspace.portable import find_home, in_context, portable_record, portable_request, portable_state
from harness.workspace.problems import Problems
from harness.workspace.records import RunRecord, RunState
from harness.workspace.requests import Request


class Scrubber(Problems):
    def parse[T](self, path: Path, decoded: Callable[[Any], T]) -> T | None:
        record = super().parse(path, decoded)
        if path in self:
            self[path] = "is damaged"  # and not how, which can quote the file
        return record

    def edited(self, record: Any) -> Any:
        match record:
            case RunState():
                return portable_state(record)
            case RunRecord():
                return replace(portable_record(record), command="")
            case Request():
                return replace_fields(portable_request(record), arguments={})
        return record


def refuse_home(texts: Mapping[str, str]) -> None:
    """`texts` are an export's files by name. What a user wrote is never changed, so it is for them to take it out."""
    for name, text in texts.items():
        if home := find_home(text):
            pages = re.findall(r'<article id="([^"]+)">', text[: home.start()])
            place = f"the page {pages[-1]} of {name}" if pages else name
            raise InputError(
                f"Nothing was exported, because {place} would name your home folder: {in_context(home)!r}. Reword "
                "that, or add --with-paths."
            )
