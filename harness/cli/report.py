"""`report`."""

import atexit
import gc
import webbrowser
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.base.errors import require
from harness.cli.options import REPORTING, Options, command
from harness.cli.output import warn_of_problems
lazy from reports.check import check as checked
lazy from reports.render import exports


@command(f"{REPORTING} published")
def report(
    options: Options,
    open_it: Annotated[bool, Option("--open", help="Open it in a browser.")] = False,
    check: Annotated[bool, Option("--check", help="Exit 1 if a number or claim fails, or a run did.")] = False,
    export: Annotated[
        Path | None, Option(help="Also write LaTeX, CSV, Markdown, JSON, PDF and one HTML file here.")
    ] = None,
    with_people: Annotated[bool, Option("--with-people", help="Let the export show the datasets' images.")] = False,
    with_paths: Annotated[
        bool, Option("--with-paths", help="Let the export show commands, reasons and your home folder.")
    ] = False,
) -> None:
    """Render the report from what is stored. It needs neither the data nor a GPU."""
    reporter, workspace = options.reporter, options.opened_workspace
    require(
        workspace.exists or not (check or export),
        f"{workspace.root} is not a workspace, so there is nothing to check or export. Check --workspace.",
    )
    reporter.keep_supplied(reporter.read_supplied(options.published or []))
    rendered, index = reporter.render()
    atexit.register(gc.freeze)  # or Python spends a sixth of the time freeing it, object by object
    warn_of_problems(workspace)
    print(f"Report: {index}")
    if export:
        shared = rendered if with_paths else reporter.anonymous_report()
        print(f"Export: {exports.export(shared, export, with_people=with_people, with_paths=with_paths)}")
    if open_it:
        webbrowser.open(index.as_uri())
    if check:
        failures, summary = checked(rendered)
        print(*failures, summary, sep="\n")
        raise typer.Exit(1 if failures else 0)
