"""`report`, `ui` and `sync`: what is rebuilt from the run folders."""

import atexit
import errno
import gc
import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from harness.base.console import say
from harness.base.errors import InputError, require
from harness.cli.options import Options, command
from harness.cli.output import print_table, warn_of_problems
from harness.execution.mirror import Mirror
from harness.execution.mlflow_store import without_credentials
from harness.planning.estimates import time_left
from harness.spec.published import Published, doubts, read_published
from harness.workspace.published import save_published
from harness.workspace.requests import all_requests
from harness.workspace.store import Workspace

if TYPE_CHECKING:
    from reports.pages import Page, Report


def read_supplied(options: Options) -> dict[Path, list[Published]]:
    if not options.published:
        return {}
    artifacts = {
        request.artifact.id: request.artifact for request in all_requests(options.store)
    } | options.catalog.artifacts
    supplied = {file: read_published(file, artifacts) for file in options.published}
    for file, numbers in supplied.items():
        for doubt in doubts(numbers, artifacts):
            say(f"Warning: {file}: {doubt}")
    return supplied


def _gather(options: Options, *, anonymous: bool = False) -> Report:
    from reports.gather import gather
    from reports.render.anonymous import scrubber_for

    workspace, published = options.store, options.catalog.published()
    if anonymous:
        scrubber = scrubber_for(workspace)
        workspace, published = Workspace(workspace.root, scrubber), scrubber.as_if_read(published)
    report = gather(workspace, options.catalog.papers.values(), published, options.tolerance, options.plugins)
    report.time_left = lambda ids: time_left(workspace, [workspace.run(name) for name in ids])
    return report


def render(options: Options, *, warn: bool = True) -> tuple[Report, Path]:
    """Into a temporary folder, if the workspace is read-only."""
    from reports.render.site import Site

    workspace = options.store
    try:
        workspace.create()
        with workspace.lock("report"):
            index = Site(report := _gather(options), workspace.reports).write()
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS) or not workspace.exists:
            raise
        index = Site(report := _gather(options), Path(tempfile.mkdtemp(prefix="harness-report-"))).write()
    if warn:
        warn_of_problems(workspace)
    return report, index


def print_pages(pages: list[Page]) -> None:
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
    atexit.register(gc.freeze)  # or Python spends a sixth of the time freeing it, object by object
    print(f"Report: {index}")
    if export:
        from reports.render.exports import export as write_export

        shared = gathered if with_paths else _gather(options, anonymous=True)
        written = write_export(shared, export, with_people=with_people)
        print(f"Export: {written}")
    if open_it:
        webbrowser.open(index.as_uri())
    if check:
        from reports.answers import check as judge

        failures, judged = judge(gathered)
        print(*failures, judged, sep="\n")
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
    print(f"{without_credentials(mirror.store.uri)} is up to date.")


@command("workspace")
def ui(options: Options, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open MLflow, on this machine and for you only."""
    from harness.execution.ui import serve

    mirror = _mirror(options)
    if not mirror.try_sync() and not mirror.experiment:
        raise typer.Exit(1)
    store, runs = mirror.store, f"#/experiments/{mirror.experiment}/runs?workflowType=machine_learning"
    if store.remote.startswith(("http", "databricks")):
        print(f"MLflow is at {without_credentials(store.remote).rstrip('/')}/{runs}")
        return
    advice = "Whoever has that address can read and change your runs. Ctrl-C stops it."
    serve(
        store.uri, store.artifacts, port, lambda address: print(f"MLflow is at {address}{runs}\n{advice}", flush=True)
    )
