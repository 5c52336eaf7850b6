"""`clean`."""

from typing import Annotated

from typer import Argument, Option

from harness.base.console import disk_size, plural
from harness.base.errors import require
from harness.base.files import size_of
from harness.cli.options import Options, command
from harness.cli.output import print_table
lazy from harness.workspace.clean import outdated_runs, removable, remove


@command("workspace")
def clean(
    options: Options,
    runs: Annotated[
        list[str] | None, Argument(help="Runs to delete, by their whole ids, instead of the caches.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete them. Without it they are only listed.")] = False,
) -> None:
    """Free the caches, or the runs that you name."""
    workspace = options.opened_workspace
    require(workspace.exists, f"{workspace.root} is not a workspace. Check --workspace.")
    folders = removable(workspace, runs or [])
    sizes = {folder: size_of(folder) for folder in folders}
    lines = [
        [str(folder.relative_to(workspace.root)), why, disk_size(sizes[folder])] for folder, why in folders.items()
    ]
    print_table(["Folder", "What it is", "Size"], lines, text_columns=2)
    total = disk_size(sum(sizes.values()))
    if yes:
        remove(workspace, list(folders))
        print(f"Freed {total}.")
    else:
        print(f"Nothing was deleted. Add --yes to free {total}.")
    if not runs and (outdated := outdated_runs(workspace)):
        print(f"\nKept: {plural(len(outdated), 'run')} repeated since on other inputs. `clean ID --yes` deletes one.")
        lines = [[run.id, run.label, later.id, disk_size(size_of(run.folder))] for run, later in outdated.items()]
        print_table(["Id", "Run", "Repeated as", "Size"], lines, text_columns=3)
