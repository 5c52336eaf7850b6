"""Carries out a plan: checks what can fail early, trains here or on Slurm, and draws the pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import groupby

from harness.base.console import say, with_progress
from harness.base.errors import InputError
from harness.evaluation.run_scores import add_scores
from harness.evaluation.scoring import Scorer, all_scorers
from harness.execution import slurm, tasks
from harness.execution.cluster import Cluster
from harness.execution.prepare import Preparation, choose_devices
from harness.execution.progress import Progress
from harness.execution.queue import Lane, Queue
from harness.execution.tasks import WorkerContext
from harness.execution.worker import ThisProcess, Worker
from harness.planning.plan import Plan, PlannedRun
from harness.runtime.devices import cpu_lanes
from harness.spec.dataset import dataset_named


@contextmanager
def prepared_lanes(
    plan: Plan, context: WorkerContext, device: str, cluster: Cluster | None, deadline: float
) -> Iterator[list[Lane]]:
    """Raises InputError or OutOfTime before anything trains. On leaving, every worker is stopped."""
    specs = [planned.spec for planned in plan.to_train]
    lanes = [Lane("")]
    try:
        if specs or plan.to_draw:
            if shortage := plan.disk_shortage(context.workspace):
                raise InputError(shortage)
            lanes[0].worker = None if context.debug else Worker(context)
            first = lanes[0].worker or ThisProcess(context)
            devices = first.call(choose_devices, device, specs, cluster is None)
            preparation = Preparation(specs, plan.to_draw, plan.jobs)
            first.call(preparation.check, deadline=deadline)
            if cluster:
                lanes[0].retire()
                slurm.prepare(context, preparation, cluster, deadline)
            else:
                first.call(preparation.build, devices[0], deadline=deadline)
            if devices == ["cpu"] and not cluster:
                devices *= cpu_lanes(specs)
                if any(spec.trains and spec.recipe.pretrained for spec in specs):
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
    progress = Progress(len(plan.to_train))
    on_slurm: list[PlannedRun] = []
    in_workers: list[PlannedRun] = []
    for planned in plan.to_train:
        if context.debug:
            progress.ended(planned, tasks.train(context, lanes[0].device, planned.spec.id))
        elif cluster and planned.spec.trains:
            on_slurm.append(planned)
        else:
            in_workers.append(planned)
    with progress:
        if cluster:
            for _, stage in groupby(sorted(on_slurm, key=_stages_before), _stages_before):
                slurm.train(context, list(stage), cluster, progress, on_result, deadline)
        Queue(context, lanes, progress, on_result).work(in_workers, plan.to_draw, deadline)
    score_new_protocols(plan, context)
    return progress.failures


def _stages_before(planned: PlannedRun) -> int:
    return len(planned.spec.earlier_specs)


def score_new_protocols(plan: Plan, context: WorkerContext) -> None:
    """Gives finished runs the protocols whose file of draws has appeared, and the re-ranked ones that columns want."""
    sources = context.sources
    reranked_by_group = _reranked_by_group(plan)

    @cache
    def scorers(dataset: str, trial: int, reranked: tuple[str, ...]) -> dict[str, Scorer]:
        return all_scorers(sources.dataset(dataset), trial, reranked)

    for planned in with_progress(plan.runs, "Scoring"):
        spec = planned.spec
        result = planned.run.result()
        if not result or not planned.run.is_in_place:
            continue
        reranked = tuple(sorted(reranked_by_group[spec.group]))
        usual = [] if sources.is_generated(spec.dataset) else dataset_named(spec.dataset).protocols
        missing = {*reranked, *(protocol.name for protocol in usual)} - result.scores.keys()
        if missing or (usual and not planned.run.scores_by_identity()):
            add_scores(planned.run, result, sources.dataset(spec.dataset), scorers(spec.dataset, spec.trial, reranked))


def _reranked_by_group(plan: Plan) -> dict[str, set[str]]:
    protocols: dict[str, set[str]] = defaultdict(set)
    for job in plan.jobs:
        for dataset, rows in job.specs.items():
            reranked = job.reranked(dataset)
            for trials in rows.values():
                for spec in trials:
                    protocols[spec.group] |= reranked
    return protocols
