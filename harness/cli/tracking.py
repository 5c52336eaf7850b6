"""`sync` and `ui`: the commands on MLflow."""

from typing import Annotated

import typer
from typer import Option

from harness.base.errors import require
from harness.cli.options import Options, command
from harness.tracking.mirror import Mirror
from harness.tracking.store import without_credentials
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
    print(f"{without_credentials(mirror.store.uri)} is up to date.")


@command("workspace")
def ui(options: Options, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open MLflow, on this machine and for you only."""
    mirror = _mirror(options)
    if not mirror.try_sync() and not mirror.experiment:
        raise typer.Exit(1)
    store = mirror.store
    runs = f"#/experiments/{mirror.experiment}/runs?workflowType=machine_learning"
    if store.remote.startswith(("http", "databricks")):
        print(f"MLflow is at {without_credentials(store.remote).rstrip('/')}/{runs}")
        return

    def announce(address: str) -> None:
        print(f"MLflow is at {address}{runs}")
        print("Whoever has that address can read and change your runs. Ctrl-C stops it.", flush=True)

    serve(store.uri, store.artifacts, port, announce)
