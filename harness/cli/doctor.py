"""`doctor`."""

from typing import Annotated

import typer

from harness.base.serialisation import encode
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.sources import Sources
from harness.runtime.devices import gpu_indices
lazy from harness.bench.doctor import examine
lazy from harness.execution.tasks import WorkerContext


@command("workspace device weights")
def doctor(
    options: Options,
    switches: Annotated[
        bool, typer.Option(help="On a GPU, also time four switches of the compiled step. Each compiles it again.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Check this machine for a night of training, and time its steps for `plan`. It needs no dataset."""
    workspace = options.opened_workspace
    workspace.create()
    context = WorkerContext(workspace, Sources(workspace.cache, weights=options.sources.weights))
    environment, findings = examine(context, gpu_indices(options.device), tries_switches=switches)
    facts = {name: value for name, value in encode(environment).items() if name not in ("precision", "threads")}
    if as_json:
        print_json({"environment": facts, "checks": [finding._asdict() for finding in findings]})
    else:
        summary = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
        print(summary.removeprefix("device "), end="\n\n")
        print_table(["Check", "Result", "Detail"], findings)
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)
