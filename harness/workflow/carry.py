"""Carries finished runs over an edit, if their stored code and the present code take the same steps."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.base.errors import InputError, WorkerDied, require
from harness.execution.tasks import WorkerContext
from harness.execution.worker import Worker
from harness.planning.modules import strings_in
from harness.planning.outdated import Outdated, outdated_runs
from harness.planning.plugins import plugins_named
from harness.planning.revisions import REVISED, edited_files
from harness.spec.dataset import whole_dataset
from harness.spec.run import run_id
from harness.spec.statements import statements_of
from harness.workflow.command import Command
from harness.workflow.run import plan_of, record_plan
from harness.workspace.stored_code import code_fault, code_record, note_carried, stored_files
lazy from harness.execution.trial_steps import first_difference, trace, trace_of_copy


def carry(command: Command) -> Iterator[tuple[Outdated, str]]:
    """Yields each row's outdated runs, with the reason why they were refused. It is empty if they were carried."""
    plan = plan_of(command)
    if not plan.can_start:
        raise InputError(" ".join([*plan.blockers, "Nothing was carried."]))
    by_copy = defaultdict(list)
    for outdated in outdated_runs(plan, command.workspace):
        run = outdated.finished[-1]
        by_copy[run.record.code or run.id, run.record.spec.method.name, run.record.spec.dataset].append(outdated)

    context = WorkerContext(command.workspace, command.sources)
    has_carried = False
    for rows in by_copy.values():
        command.workspace.create()
        for outdated, refusal in _compared(command, context, rows):
            if not refusal:
                revised = REVISED[type(outdated.spec.method)]
                for run in outdated.runs:
                    note_carried(run, revised.code.digest, edited_files(revised, run))
                has_carried = True
            yield outdated, refusal
    if has_carried:
        record_plan(command, plan_of(command))


def _compared(command: Command, context: WorkerContext, rows: Sequence[Outdated]) -> Iterator[tuple[Outdated, str]]:
    """The rows' runs have one version of the code, so one worker loads one copy for them all."""
    first = rows[0].finished[-1]
    with Worker(context) as worker:
        for outdated in rows:
            try:
                plugins = _stored_plugins(command, rows[0])
                spec = replace(outdated.spec, seed=0)
                stored = outdated.finished[-1].record.spec
                start = None
                if stored.earlier_group:
                    start = context.workspace.run(run_id(stored.earlier_group, stored.seed)).weights_file
                then = worker.call(trace_of_copy, first.id, plugins, stored, spec.recipe, start)
                yield outdated, first_difference(then, trace(context, spec, start))
            except (InputError, WorkerDied) as error:
                yield outdated, str(error)


def _stored_plugins(command: Command, outdated: Outdated) -> list[Path]:
    run, spec = outdated.finished[-1], outdated.spec
    fault = code_fault(run)
    require(not fault, fault)
    if record := code_record(run):
        return [run.code_folder / plugin.folder / plugin.file for plugin in record.plugins]
    # Format 2 kept only the method's files, and did not say which of them declares it.
    declaring = [file for file in stored_files(run).values() if spec.method.name in _strings_in_classes(file)]
    require(bool(declaring), "It has no copy of its code to compare with.")
    with_the_dataset = [
        plugin.modules.entry.file
        for plugin in plugins_named(command.reporter.plugins)
        if whole_dataset(spec.dataset) in plugin.datasets and type(spec.method) not in plugin.methods
    ]
    return [*with_the_dataset, declaring[0]]


def _strings_in_classes(file: Path) -> set[str]:
    classes = [statement for statement in statements_of(file.read_bytes()) if isinstance(statement, ast.ClassDef)]
    return strings_in(part for kind in classes for part in kind.body if isinstance(part, ast.Assign | ast.AnnAssign))
