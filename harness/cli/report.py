"""`report`, `ui` and `sync`: what is rebuilt from the run folders."""

import os
import signal
import subprocess
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from harness.base.console import plural, say
from harness.base.errors import InputError, require
from harness.cli.options import Options, command
from harness.cli.output import print_table, warn_of_problems
from harness.execution.mirror import Mirror, without_credentials
from harness.spec.published import Published, read_published
from harness.workspace.published import save_published
from harness.workspace.requests import all_requests

if TYPE_CHECKING:
    from reports.pages import Page, Report


def read_supplied(options: Options) -> dict[Path, list[Published]]:
    if not options.published:
        return {}
    ids = dict.fromkeys([*options.catalog.artifacts, *(request.artifact.id for request in all_requests(options.store))])
    return {file: read_published(file, ids) for file in options.published}


def render(options: Options, *, warn: bool = True) -> tuple["Report", Path]:
    from reports.gather import gather
    from reports.render.site import Site

    workspace = options.store
    workspace.create()
    with workspace.lock("report"):
        report = gather(workspace, options.catalog.papers.values(), options.catalog.published(), options.tolerance)
        index = Site(report, workspace.reports).write()
    if warn:
        warn_of_problems(workspace)
    return report, index


def print_pages(pages: list["Page"]) -> None:
    from reports.render.exports import grids

    for page in pages:
        if not (page.runs or page.record):
            print(f"\n{page.title}: {page.progress}")
            continue
        for grid in grids(page, with_quoted=False):
            print(f"\n{grid.title}")
            print_table(grid.header, grid.lines, text_columns=2)
            if grid.note:
                print(grid.note)
        for judged in page.judgements:
            if judged.verdict:
                effect = f" ({judged.effect_text}, {judged.interval_text})" if judged.effect else ""
                print(f"{judged.text}: {', '.join(filter(None, [judged.verdict, judged.qualifier]))}{effect}")
        if not page.lines:
            print(f"\n{page.title}: {page.progress}. {page.request.notice}".rstrip())
            for measure, values in page.record.numbers.items() if page.record else []:
                print(f"  {measure}: " + ", ".join(f"{label} {value:.4g}" for label, value in values.items()))
    print()


@command("workspace plugin published tolerance")
def report(
    options: Options,
    open_it: Annotated[bool, Option("--open", help="Open it in a browser.")] = False,
    check: Annotated[bool, Option("--check", help="Exit 1 if a number or claim fails, or a run did.")] = False,
    export: Annotated[
        Path | None, Option(help="Also write LaTeX, CSV, Markdown, JSON, PDF and one HTML file here.")
    ] = None,
    with_people: Annotated[bool, Option("--with-people", help="Let the export show the datasets' images.")] = False,
    with_paths: Annotated[bool, Option("--with-paths", help="Let the export show local paths.")] = False,
) -> None:
    """Render the report from what is stored. It needs neither the data nor a GPU."""
    require(
        options.store.exists or not (check or export),
        f"{options.store.root} is not a workspace, so there is nothing to check or export. Check --workspace.",
    )
    for file, numbers in read_supplied(options).items():
        options.store.create()
        save_published(options.store, file, numbers)
    gathered, index = render(options)
    print(f"Report: {index}")
    if export:
        from reports.render.exports import export as write_export

        with options.store.lock("report"):
            written = write_export(
                gathered, export, options.store.reports, with_people=with_people, with_paths=with_paths
            )
        print(f"Export: {written}")
    if open_it:
        webbrowser.open(index.as_uri())
    if check:
        failures = gathered.failures()
        cells = sum(cell.verdict is not None for page in gathered.pages for cell in page.cells)
        claims = sum(j.verdict not in (None, "not run") for page in gathered.pages for j in page.judgements)
        print(
            *failures,
            f"{plural(cells, 'number')} and {plural(claims, 'claim')} judged: {plural(len(failures), 'failure')}.",
            sep="\n",
        )
        raise typer.Exit(1 if failures else 0)


def _mirror(options: Options) -> Mirror:
    if not options.store.exists:
        raise InputError(f"{options.store.root} is not a workspace. Run something first, or check --workspace.")
    return Mirror(options.store)


@command("workspace")
def sync(options: Options) -> None:
    """Bring MLflow up to date with the run folders."""
    mirror = _mirror(options)
    if not mirror.try_sync():
        raise typer.Exit(1)
    print(f"{without_credentials(mirror.uri)} is up to date.")


@command("workspace")
def ui(options: Options, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open MLflow, on this machine only."""
    mirror = _mirror(options)
    if not mirror.try_sync():
        raise typer.Exit(1)
    if mirror.remote.startswith("http"):
        print(f"MLflow is at {without_credentials(mirror.remote)}")
        return
    say(f"MLflow is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    # The address of the store may hold a password, which other users could read on a command line.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": mirror.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command_line = [sys.executable, "-m", "mlflow", "server", *address]
    with subprocess.Popen(
        command_line, env=environment, cwd=options.store.root, process_group=0 if os.name == "posix" else None
    ) as server:
        try:
            raise typer.Exit(1 if server.wait() else 0)
        finally:
            _stop(server)


def _stop(server: subprocess.Popen) -> None:
    """MLflow's server starts processes of its own, so its whole group is stopped."""
    if os.name != "posix":
        server.terminate()
        return
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGTERM)
