"""Results on standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from harness.base.console import say
from harness.workspace.store import Workspace


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def print_table(header: Sequence[str], lines: Iterable[Sequence[str]], *, text_columns: int = 99) -> None:
    """Columns after the first `text_columns` hold numbers, and align right."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a pipe gets whole lines, and a thousand of them at once
        rows = [header, *lines]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            padded = (
                text.ljust(w) if n < text_columns else text.rjust(w)
                for n, (text, w) in enumerate(zip(row, widths, strict=True))
            )
            print("  ".join(padded).rstrip())
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        table.add_column(title, justify="left" if position < text_columns else "right", overflow="fold")
    for line in lines:
        table.add_row(*line)
    console.print(table)


def warn_of_problems(workspace: Workspace) -> None:
    for problem in workspace.problems.described(workspace.root):
        say(f"Warning: {problem}")
