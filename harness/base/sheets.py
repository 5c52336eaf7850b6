"""CSV files as people save them: any common separator, a title above the header, empty rows, any letter case."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.base.errors import InputError

LARGEST_BYTES = 200_000_000
HEADER_WITHIN_LINES = 50


class Line(NamedTuple):
    where: str  # file and line, for messages
    cells: dict[str, str]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise InputError(f"{path} is over the limit of {LARGEST_BYTES // 10**6} MB for a text file.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel: 'CSV UTF-8').") from error


def read_sheet(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> list[Line]:
    text = read_text(path)
    separator, header_line, header = _find_header(path, text, required, aliases or {})
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num <= header_line or not any(cells) or _names(cells, aliases or {}) == header:
                continue
            where = f"{path.name}, line {reader.line_num}"
            if any(cells[len(header) :]):
                raise InputError(f"{where} has more cells than the header. Quote any cell with a {separator!r} in it.")
            named = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            if empty := [name for name in required if not named[name]]:
                raise InputError(f"{where} has no {', '.join(empty)}. Fill it in, or delete the line.")
            lines.append(Line(where, named))
    except csv.Error as error:
        raise InputError(f"{path.name}, line {reader.line_num}: {error}. Look for an unclosed quote.") from error
    if not lines:
        raise InputError(f"{path} has a header but no rows.")
    return lines


def _names(cells: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    names = (re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells)
    return [aliases.get(name, name) for name in names]


def _find_header(
    path: Path, text: str, required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's line number and its names."""
    closest: list[str] = []
    first_lines = text.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES]
    for number, line in enumerate(first_lines, start=1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            header = _names(cells, aliases)
            if set(required) <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path.name}, line {number} has two columns for {twice[0]!r}. Keep one.")
                return separator, number, header
            closest = max(closest, header, key=lambda names: len(set(required) & set(names)))
    missing = ", ".join(name for name in required if name not in closest)
    raise InputError(f"{path} has no column {missing}. Its header must name: {', '.join(required)}.")
