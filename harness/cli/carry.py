"""`carry`: keeps finished runs through an edit that changes nothing."""

import typer

from harness.base.console import plural
from harness.cli.options import PLANNING, REPORTING, Options, Targets, command
lazy from harness.workflow import carry as workflow


@command(f"{PLANNING} {REPORTING}")
def carry(options: Options, targets: Targets) -> None:
    """Keep finished runs through an edit to your method, if a few steps show that it changes nothing."""
    refusals = []
    for outdated, refusal in workflow.carry(options.command(targets, until="")):
        runs = plural(len(outdated.finished), "finished run")
        outcome = f"not carried. {refusal}" if refusal else "carried over. The weights and features agree."
        print(f"{outdated.label}: {runs} {outcome}", flush=True)
        refusals.append(refusal)
    if not refusals:
        print("No edit has outdated a finished run of these targets.")
    if not all(refusals):
        print(f"Report: {options.reporter.render()[1]}")
    if any(refusals):
        raise typer.Exit(1)
