"""Results on standard output."""

import json
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from harness.base.console import say
from harness.workspace.store import Workspace
lazy from reports.pages import Page
lazy from reports.render.exports import grids
lazy from reports.sweeps import choices


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def print_table(header: Sequence[str], lines: Iterable[Sequence[str]], *, text_columns: int = 99) -> None:
    """Columns after the first `text_columns` hold numbers, and align right."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a pipe gets whole lines, and a thousand of them at once
        _print_padded([header, *lines], text_columns)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        table.add_column(title, justify="left" if position < text_columns else "right", overflow="fold")
    for line in lines:
        table.add_row(*line)
    console.print(table)


def _print_padded(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for position, (text, width) in enumerate(zip(row, widths, strict=True)):
            cells.append(text.ljust(width) if position < text_columns else text.rjust(width))
        print("  ".join(cells).rstrip())


def print_pages(pages: Iterable[Page], workspace: Workspace) -> None:
    for page in pages:
        if page.runs or page.record:
            _print_page(page, workspace)
        else:
            print(f"\n{page.title}: {page.progress}")
    print()


def _print_page(page: Page, workspace: Workspace) -> None:
    for grid in grids(page, with_quoted=False):
        print(f"\n{grid.title}")
        print_table(grid.header, grid.lines, text_columns=2)
        if grid.note:
            print(grid.note)
    for claim in page.claims:
        if claim.verdict:
            effect = f" ({claim.effect_text}, {claim.interval_text})" if claim.effect else ""
            print(f"{claim.text}: {claim.verdict_text}{effect}")
    for choice in choices(page):
        print(choice.text)
        if choice.command:
            print("This trains it on all the data, and tests it:")
            print(f"  {choice.command} --workspace {shlex.quote(str(workspace.root))}")
    if not page.lines:
        print(f"\n{page.title}: {page.progress}. {page.request.notice}".rstrip())
        for measure, values in page.version.measured.figure_numbers.items():
            print(f"  {measure}: " + ", ".join(f"{label} {value:.4g}" for label, value in values.items()))


def warn_of_problems(workspace: Workspace) -> None:
    for problem in workspace.problems.described(workspace.root):
        say(f"Warning: {problem}")
