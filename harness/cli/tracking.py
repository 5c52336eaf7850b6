"""`sync` and `ui`: the commands on MLflow."""

from typing import Annotated

import typer
from typer import Option

from harness.base.errors import require
from harness.cli.options import Options, command
lazy from harness.tracking.addresses import host_of, pages_of
lazy from harness.tracking.mirror import LAYOUT, Mirror
lazy from harness.tracking.ui import serve


def _mirror(options: Options) -> Mirror:
    workspace = options.opened_workspace
    require(workspace.exists, f"{workspace.root} is not a workspace. Run something first, or check --workspace.")
    return Mirror(workspace)


@command("workspace")
def sync(options: Options) -> None:
    """Bring MLflow up to date with the run folders."""
    mirror = _mirror(options)
    if not mirror.try_sync():
        raise typer.Exit(1)
    store = mirror.store
    place = host_of(store.remote) if store.remote else store.database
    print(f"MLflow at {place} is up to date." if place else "MLflow is up to date.")


@command("workspace")
def ui(options: Options, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open MLflow, on this machine and for you only."""
    mirror = _mirror(options)
    if not mirror.try_sync() and not mirror.experiment:
        raise typer.Exit(1)
    store = mirror.store
    runs = f"#/experiments/{mirror.experiment}/runs?{LAYOUT}"
    if not store.is_database:
        pages = pages_of(store.remote)
        print(f"MLflow is at {pages}{runs}" if pages else "Open the pages of the store that MLFLOW_TRACKING_URI names.")
        return

    def announce(address: str) -> None:
        print(f"MLflow is at {address}{runs}")
        print("Whoever has that address can read and change your runs. Ctrl-C stops it.", flush=True)

    serve(store.uri, store.artifacts, port, announce)
