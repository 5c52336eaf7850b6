"""Carries out a plan: checks what can fail early, trains here or on Slurm, and draws the pictures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.base.console import say
from harness.base.errors import InputError
from harness.evaluation.run_scores import score_new_protocols
from harness.evaluation.scoring import all_scorers
from harness.execution import slurm
from harness.execution.cluster import Cluster
from harness.execution.prepare import Preparation, choose_devices
from harness.execution.progress import Progress
from harness.execution.queue import Lane, Queue
from harness.execution.tasks import WorkerContext
from harness.execution.worker import Worker
from harness.planning.plan import Plan
from harness.runtime.devices import cpu_lanes


@contextmanager
def prepared_lanes(
    plan: Plan, context: WorkerContext, device: str, cluster: Cluster | None, deadline: float
) -> Iterator[list[Lane]]:
    """Raises InputError or OutOfTime before anything trains. On leaving, every worker is stopped."""
    specs = [planned.spec for planned in plan.to_train]
    lanes = [Lane("")]
    try:
        _score_new_protocols(plan, context)
        if specs or plan.pictures:
            if shortage := plan.disk_shortage(context.workspace):
                raise InputError(shortage)
            first = lanes[0].worker = Worker(context)
            devices = first.call(choose_devices, device, specs, cluster is None)
            rows = [row.method for job in plan.jobs for row in job.artifact.rows if row.method]
            preparation = Preparation(specs, plan.pictures, rows)
            first.call(preparation.check, deadline=deadline)
            if cluster:
                lanes[0].retire()
                slurm.prepare(context, preparation, cluster, deadline)
            else:
                first.call(preparation.build, devices[0], deadline=deadline)
            if devices == ["cpu"] and not cluster:
                devices *= cpu_lanes(specs)
                if any(spec.recipe.pretrained for spec in specs):
                    say("No GPU is in use, so each step will take seconds. --profile demo suits a CPU.")
            lanes = [Lane(devices[0], lanes[0].worker), *map(Lane, devices[1:])]
        yield lanes
    finally:
        for lane in lanes:
            lane.retire()


def execute(
    plan: Plan,
    context: WorkerContext,
    lanes: list[Lane],
    cluster: Cluster | None,
    deadline: float,
    on_result: Callable[[], None],
) -> list[str]:
    """Returns the names of what failed."""
    runs = plan.to_train
    with Progress(len(runs)) as progress:
        if cluster:
            slurm.train(context, runs, cluster, progress, on_result, deadline)
        Queue(context, lanes, progress, on_result).work([] if cluster else runs, plan.pictures, deadline)
    return progress.failures


def _score_new_protocols(plan: Plan, context: WorkerContext) -> None:
    scorers = {}
    for planned in plan.runs:
        spec, result = planned.spec, planned.run.result()
        if result is None or context.sources.is_generated(spec.dataset) or not planned.run.is_in_place:
            continue
        dataset = context.sources.dataset(spec.dataset)
        unscored = {protocol.name for protocol in dataset.declared.protocols} - result.scores.keys()
        if unscored or not planned.run.scores_by_person():
            if (spec.dataset, spec.trial) not in scorers:
                scorers[spec.dataset, spec.trial] = all_scorers(dataset, spec.trial)
            score_new_protocols(planned.run, result, dataset, scorers[spec.dataset, spec.trial])
