"""`run`: the main command."""

import os
from dataclasses import replace
from typing import Annotated

import typer
from typer import Option

from harness.base.console import plural, say
from harness.base.errors import InputError, require, some
from harness.cli import carry  # noqa: F401  (it registers)
from harness.cli.options import PLANNING, REPORTING, Options, Targets, Until, command
from harness.cli.output import print_pages, warn_of_problems
from harness.workspace.records import SETTLED
lazy from harness.execution.cluster import Cluster
lazy from harness.execution.sbatch import named_options, submission
lazy from harness.planning.plan import Plan
lazy from harness.workflow import run as workflow
lazy from reports.pages import Page, Report


@command(f"{PLANNING} {REPORTING} published")
def run(
    options: Options,
    targets: Targets,
    until: Until = "",
    debug: Annotated[
        bool, Option("--debug", help="Train eagerly in this process, so that breakpoint() works.")
    ] = False,
    slurm: Annotated[bool, Option("--slurm", help="Submit one Slurm job for each run.")] = False,
    partition: Annotated[str, Option(help="With --slurm: the partition.")] = "",
    time_limit: Annotated[
        str,
        Option(metavar="TIME", help="With --slurm: minutes or HH:MM:SS, after which a job is requeued. Default: 240."),
    ] = "",
    cpus: Annotated[int | None, Option(min=1, help="With --slurm: cores for each Slurm job. Default: 4.")] = None,
    memory: Annotated[
        str, Option(metavar="SIZE", help="With --slurm: GB for each Slurm job, or a size such as 1500M. Default: 32.")
    ] = "",
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="With --slurm: any other sbatch option. NAME= removes a default."),
    ] = None,
) -> None:
    """Train what is missing, score it, log it, and write the report."""
    require(not (debug and (slurm or until)), "--debug trains here and now, so it takes neither --slurm nor --until.")
    asked = replace(options.command(targets, until), debug=debug)
    if slurm:
        on_gpu = options.device.lower() != "cpu"
        named = named_options(partition=partition, time_limit=time_limit, cpus=cpus, memory=memory, on_gpu=on_gpu)
        asking = submission(named, sbatch or [], os.environ)
        asked = replace(asked, cluster=Cluster(asked.workspace.root / "slurm", asking, "cuda" if on_gpu else "cpu"))

    plan, failures, report, index = workflow.run(asked, options.reporter.read_supplied(options.published or []))
    warn_of_problems(asked.workspace)
    print_pages(_pages_of(plan, report), asked.workspace)
    print(f"Report: {index}")
    _conclude(plan, failures)


def _pages_of(plan: Plan, report: Report) -> list[Page]:
    """Of an artifact that has several versions, only those with runs of this plan are wanted."""
    asked = {(job.setting, job.artifact.id) for job in plan.jobs if not job.target.is_only_shown}
    groups = {planned.spec.group for planned in plan.runs}
    pages = [page for page in report.pages if (page.request.setting, page.artifact.id) in asked]
    return [page for page in pages if not page.inputs or groups & page.request.all_groups()]


def _conclude(plan: Plan, failures: list[str]) -> None:
    states = [(planned.label, planned.run.status().state) for planned in plan.runs]
    collapsed = [label for label, state in states if state == "collapsed"]
    if failures or collapsed:
        names = some(failures or collapsed, 6)
        say(f"Failed or collapsed: {names}. Repeating the command retries what failed, not what collapsed.")
        raise typer.Exit(1)
    if left := sum(state not in SETTLED for _, state in states):
        say(f"Stopped on time, with {plural(left, 'run')} to go. Repeat the command to go on.")
    if plan.blockers:
        raise InputError(f"All that could run has run, but some is blocked. {' '.join(plan.blockers)}")
