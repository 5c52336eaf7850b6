"""`run`: the main job."""

import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated

import typer
from filelock import Timeout
from typer import Option

from harness.base.console import plural, say
from harness.base.errors import InputError, OutOfTime, require, some
from harness.base.files import digest
from harness.cli.inspect import describe_needs, plan_for
from harness.cli.night import Until, ask_for_more, outlook_of, parse_deadline
from harness.cli.options import PLANNING, Options, Targets, command
from harness.cli.report import print_pages, read_supplied, render
from harness.data.masks.sources import SAM
from harness.execution.cluster import Cluster, sbatch_options
from harness.execution.mirror import Mirror
from harness.execution.queue import Lane
from harness.execution.tasks import WorkerContext
from harness.planning.catalog import is_only_shown, published_numbers
from harness.planning.estimates import steps_per_epoch
from harness.planning.plan import Plan, PlannedRun, make_plan
from harness.planning.resolve import missing_only
from harness.planning.revisions import code_digest
from harness.spec.artifacts import Table
from harness.spec.dataset import dataset_title
from harness.spec.overrides import as_typed
from harness.workspace.published import save_paper, save_published
from harness.workspace.records import SETTLED
from harness.workspace.requests import run_command, save_request

MIRROR_SECONDS = 20
REPORT_SECONDS = 60


@command(f"{PLANNING} published tolerance")
def run(
    options: Options,
    targets: Targets,
    until: Until = "",
    debug: Annotated[
        bool, Option("--debug", help="Train eagerly in this process, so that breakpoint() works.")
    ] = False,
    slurm: Annotated[bool, Option("--slurm", help="Submit one Slurm job for each run.")] = False,
    partition: Annotated[str, Option(help="With --slurm: the partition.")] = "",
    time_limit: Annotated[int, Option(min=2, help="With --slurm: minutes, after which a job is requeued.")] = 240,
    cpus: Annotated[int, Option(min=1, help="With --slurm: cores for each job.")] = 4,
    memory: Annotated[int, Option(min=1, help="With --slurm: GB for each job.")] = 32,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="With --slurm: any other sbatch option. NAME= removes a default."),
    ] = None,
) -> None:
    """Train what is missing, score it, log it, and write the report."""
    deadline, supplied, cluster = parse_deadline(until, datetime.now()), read_supplied(options), None
    require(not (debug and (slurm or until)), "--debug trains here and now, so it takes neither --slurm nor --until.")
    if slurm:
        on_gpu = options.device.lower() != "cpu"
        sizes = {"time": str(time_limit), "nodes": "1", "cpus-per-task": str(cpus), "mem": f"{memory}G"}
        defaults: dict[str, str | bool] = {**sizes, "gres": "gpu:1" * on_gpu, "partition": partition, "requeue": True}
        cluster = Cluster(
            options.store.root / "slurm", sbatch_options(defaults, sbatch or []), "cuda" if on_gpu else "cpu"
        )
    plan = plan_for(options, targets)
    if plan.blockers and not (missing_only(plan.jobs) and (plan.runs or any(job.picture for job in plan.jobs))):
        raise InputError(" ".join([*plan.blockers, "Nothing was trained."]))

    papers = {paper: published_numbers(paper) for paper in options.catalog.papers.values()}
    workspace = options.store
    workspace.create()
    workspace.check_locks()
    with _only_once(options, plan):
        for paper, numbers in papers.items():
            save_paper(workspace, paper, numbers)
        for file, numbers in supplied.items():
            save_published(workspace, file, numbers)
        _announce(options, plan)
        context = WorkerContext(workspace, options.sources, options.plugins, options.picture_seed, debug)
        failures = _carry_out(options, context, targets, plan, cluster, deadline)
        report, index = render(options)
        while until and options.seeds is None and time.time() < deadline and ask_for_more(plan.jobs, report.pages):
            more = make_plan(plan.jobs, workspace, options.sources, options.device)
            more = replace(more, runs=[planned for planned in more.runs if planned.state != "failed"], pictures=[])
            if more.to_train:
                say(f"There is time to spare: {plural(len(more.to_train), 'more run')} can still decide something.")
            failures += _carry_out(options, context, [], more, cluster, deadline)
            report, index = render(options)

    asked = {(job.setting, job.artifact.id) for job in plan.jobs if not is_only_shown(job.artifact)}
    own = {planned.spec.group for planned in plan.runs}
    pages = [page for page in report.pages if (page.request.setting, page.artifact.id) in asked]
    print_pages([page for page in pages if not page.inputs or own & page.request.all_groups()])
    print(f"Report: {index}")
    _conclude(plan, failures)


def _carry_out(
    options: Options, context: WorkerContext, targets: list[str], plan: Plan, cluster: Cluster | None, deadline: float
) -> list[str]:
    """Returns the names of what failed. A plan for spare time has no targets."""
    from harness.execution.execute import execute, prepared_lanes

    workspace = options.store
    with suppress(OutOfTime), prepared_lanes(plan, context, options.device, cluster, deadline) as lanes:
        for planned in plan.runs:
            spec, steps = planned.spec, steps_per_epoch(planned.spec, options.sources)
            planned.run.create(spec, planned.label, _command_for(options, planned), code_digest(spec.method), steps)
        for job in plan.jobs:
            request = replace(job.request(), targets=tuple(targets), options=options.as_typed, is_spare=not targets)
            save_request(workspace, request)
        with _keeping_up(options, lanes) as landed:
            return execute(plan, context, lanes, cluster, deadline, landed.set)
    return []


@contextmanager
def _only_once(options: Options, plan: Plan) -> Iterator[None]:
    """Other commands, and the same one on another machine or device, share the runs through each run's own lock."""
    work = digest(
        [
            platform.node(),
            options.device,
            sorted(p.spec.id for p in plan.runs),
            [(j.artifact.id, j.picture) for j in plan.jobs],
        ]
    )
    try:
        lock = options.store.lock(f"command-{work}", timeout=1).acquire()
    except Timeout:
        raise InputError(
            "The same command is already running here. `python -m harness status` shows its progress."
        ) from None
    with lock:
        yield


def _announce(options: Options, plan: Plan) -> None:
    say(f"Profile {options.chosen_profile}. {plan.summary()}.")
    for notice in dict.fromkeys(job.setting.notice for job in plan.jobs if job.setting.notice and job.specs):
        say(notice)
    if plan.timed:
        say(describe_needs(plan))
    for line in outlook_of(plan, options).describe():
        say(line)
    for planned in plan.runs:
        if planned.why:
            say(f"{planned.label} runs again: {planned.why}.")
    for name in {planned.spec.dataset for planned in plan.to_train if planned.spec.masks == SAM and options.masks}:
        say(f"--masks holds none for {dataset_title(name)}, so SAM makes those.")
    for reason, artifacts in plan.blockers.items():
        say(f"Blocked: {some(artifacts, 6)}. {reason}")


@contextmanager
def _keeping_up(options: Options, lanes: list[Lane]) -> Iterator[threading.Event]:
    """Mirrors to MLflow and refreshes the report in the background. Set the event when a result lands."""
    mirror, landed, over = Mirror(options.store), threading.Event(), threading.Event()

    def keep_up() -> None:
        rendered = time.monotonic()
        while not over.wait(MIRROR_SECONDS):
            mirror.try_sync()
            if landed.is_set() and time.monotonic() - rendered > REPORT_SECONDS:
                landed.clear()
                with suppress(OSError):  # the last rendering will report it
                    render(options, warn=False)
                rendered = time.monotonic()

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield landed
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            say("Interrupted. Repeat the command to go on from each run's last epoch.")
        raise
    finally:
        for lane in lanes:
            lane.retire()
        over.set()
        thread.join()
        mirror.try_sync()


def _conclude(plan: Plan, failures: list[str]) -> None:
    states = [planned.run.status().state for planned in plan.runs]
    if failures or "collapsed" in states:
        names = failures or [
            planned.label for planned, state in zip(plan.runs, states, strict=True) if state == "collapsed"
        ]
        say(f"Failed or collapsed: {some(names, 6)}. Repeating the command retries what failed, not what collapsed.")
        raise typer.Exit(1)
    if left := sum(state not in SETTLED for state in states):
        say(f"Stopped on time, with {plural(left, 'run')} to go. Repeat the command to go on.")
    if plan.blockers:
        raise InputError(f"All that could run has run, but some is blocked. {' '.join(plan.blockers)}")


def _command_for(options: Options, planned: PlannedRun) -> str:
    """The command that trains this run, with the earlier repeats and other trials of its row."""
    job = planned.first_job
    row = next(row for row in job.artifact.rows if row.label == planned.first_row)
    declared = options.catalog.artifacts[job.artifact.id]
    label = next((own.label for own in declared.rows if own.label == row.label), None)
    label = label or next(
        own.label for own in declared.rows if own.method and own.method.under(options.reading) == row.method
    )
    narrowed = {
        "row": (label,) if isinstance(declared, Table) else (),
        "seeds": (str(planned.repeat + 1),),
        "reading": (job.setting.reading,),
        "set": tuple(f"{name}={as_typed(value)}" for name, value in row.changes),
    }
    if len(job.specs) > 1 and not (options.sources.generated or row.trained_on):
        narrowed["dataset"] = (planned.spec.dataset,)
    return run_command([job.artifact.id], options.as_typed | narrowed)
