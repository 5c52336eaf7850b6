"""The main job: resolve, plan, prepare, record, work and report."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from harness.base.console import plural, say
from harness.base.errors import InputError, OutOfTime
from harness.base.files import digest
from harness.planning.catalog import published_numbers
from harness.planning.estimates import steps_per_epoch
from harness.planning.plan import Plan
from harness.planning.revisions import code_digest, note_present_code
from harness.workflow.command import Command
from harness.workflow.forecast import announce, explain_reruns, lacking_masks
from harness.workflow.repeats import first_round, plan_spare_time, without_needless_repeats
from harness.workflow.reporting import SuppliedFiles
from harness.workspace.published import save_paper
from harness.workspace.requests import save_request
lazy from harness.execution import execute
lazy from harness.execution.tasks import WorkerContext
lazy from harness.workflow.background import keeping_up
lazy from reports.pages import Report


def run(command: Command, supplied: SuppliedFiles) -> tuple[Plan, list[str], Report, Path]:
    """Returns the plan that was asked for, the names of what failed, the report, and its index page."""
    plan = plan_of(command)
    if not plan.can_start:
        raise InputError(" ".join([*plan.blockers, "Nothing was trained."]))
    papers = {paper: published_numbers(paper) for paper in command.reporter.catalog.papers.values()}

    command.workspace.create()
    command.workspace.check_locks()
    with _only_once(command, plan):
        for paper, numbers in papers.items():
            save_paper(command.workspace, paper, numbers)
        command.reporter.keep_supplied(supplied)
        announce(command, plan)
        if lacking_masks(command, plan):
            plan = _with_masks_made(command, plan)
        if first := first_round(command, plan.jobs):
            _carry_out(command, command.plan(first))  # what fails here is tried again below
            plan = command.plan(without_needless_repeats(command, plan.jobs))
        failures = _carry_out(command, plan)

        jobs = plan.jobs
        while command.uses_spare_time and time.time() < command.deadline and (more := plan_spare_time(command, jobs)):
            if more.to_train:
                say(f"There is time to spare: {plural(len(more.to_train), 'more run')} can still decide something.")
                command.reporter.render()
            failures += _carry_out(command, more, is_spare=True)
            jobs = more.jobs
        return plan, failures, *command.reporter.render()


def plan_of(command: Command) -> Plan:
    return command.plan(without_needless_repeats(command, command.resolve()))


def _with_masks_made(command: Command, plan: Plan) -> Plan:
    """Masks count by their content, so the runs that need them can be named only once SAM has made them."""
    with (
        suppress(OutOfTime),
        execute.prepared_lanes(plan, _context(command), command.device, command.cluster, command.deadline),
    ):
        plan = plan_of(command)
        explain_reruns(command, plan)
    return plan


def _context(command: Command) -> WorkerContext:
    return WorkerContext(
        command.workspace, command.sources, command.reporter.plugins, command.choices.picture_seed, command.debug
    )


def _carry_out(command: Command, plan: Plan, *, is_spare: bool = False) -> list[str]:
    reporter, cluster, deadline = command.reporter, command.cluster, command.deadline
    context = _context(command)
    with suppress(OutOfTime), execute.prepared_lanes(plan, context, command.device, cluster, deadline) as lanes:
        record_plan(command, plan, is_spare=is_spare)
        with keeping_up(reporter, lanes) as on_result:
            return execute.execute(plan, context, lanes, cluster, deadline, on_result)
    return []


def record_plan(command: Command, plan: Plan, *, is_spare: bool = False) -> None:
    """Makes each run's folder, and stores each job as a request."""
    for planned in plan.runs:
        spec = planned.spec
        steps = steps_per_epoch(spec, command.sources)
        repeating = command.that_repeats(planned)
        planned.run.create(spec, planned.label, repeating, code_digest(spec.method), steps)
        if planned.state in ("pending", "failed"):  # its copy will be of this command's plugins
            planned.run.restate(command=repeating)
    note_present_code(command.workspace)
    for job in plan.jobs:
        request = replace(job.request(), targets=command.targets, arguments=command.arguments, is_spare=is_spare)
        save_request(command.workspace, request)


@contextmanager
def _only_once(command: Command, plan: Plan) -> Iterator[None]:
    """Other commands, and the same one on another machine or device, share the runs through each run's own lock."""
    runs = sorted(planned.spec.id for planned in plan.runs)
    drawings = [(job.artifact.id, job.drawing) for job in plan.jobs]
    work = digest([platform.node(), command.device, runs, drawings])
    try:
        lock = command.workspace.lock(f"command-{work}", timeout=1).acquire()
    except Timeout:
        raise InputError(
            "The same command is already running here. `python -m harness status` shows its progress."
        ) from None
    with lock:
        yield
