"""`merge` and `clean`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.base.console import disk_size
from harness.base.errors import require
from harness.base.files import size_of
from harness.cli.options import Options, command
from harness.cli.output import print_table
from harness.cli.report import render
from harness.workspace.clean import removable, remove
from harness.workspace.merge import merge as merge_into
from harness.workspace.store import Workspace


@command("workspace")
def merge(options: Options, others: Annotated[list[Path], Argument(help="Workspaces filled elsewhere.")]) -> None:
    """Copy other workspaces' runs and pictures into this one."""
    for other in others:
        counts = merge_into(options.store, Workspace(other))
        print(f"{other}: " + ", ".join(f"{count} {what}" for what, count in counts.items()))
    print(f"Report: {render(options)[1]}")


@command("workspace")
def clean(
    options: Options,
    yes: Annotated[bool, Option("--yes", help="Delete them. Without it they are only listed.")] = False,
) -> None:
    """Free superseded runs and the caches."""
    require(options.store.exists, f"{options.store.root} is not a workspace. Check --workspace.")
    folders = removable(options.store)
    sizes = {folder: size_of(folder) for folder in folders}
    lines = [
        [str(folder.relative_to(options.store.root)), why, disk_size(sizes[folder])] for folder, why in folders.items()
    ]
    print_table(["Folder", "What it is", "Size"], lines, text_columns=2)
    if yes:
        remove(options.store, list(folders))
    total = disk_size(sum(sizes.values()))
    print(f"Freed {total}." if yes else f"Nothing was deleted. Add --yes to free {total}.")
