"""The local queue: one worker for each device, each taking the next task that is ready."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait

from harness.base.errors import RunFailed
from harness.execution import tasks
from harness.execution.progress import Progress
from harness.execution.tasks import Outcome, WorkerContext
from harness.execution.worker import Worker
from harness.planning.plan import PlannedRun
from harness.planning.resolve import Job
from harness.spec.artifacts import Table
from harness.workspace.run import SETTLED

Task = PlannedRun | Job


def _is_cost_table(task: Task) -> bool:
    return isinstance(task, Job) and isinstance(task.artifact, Table)


@dataclass
class Lane:
    device: str
    worker: Worker | None = None
    task: Task | None = None

    def retire(self) -> None:
        if self.worker:
            self.worker.stop()
        self.worker = None


class Queue:
    def __init__(
        self, context: WorkerContext, lanes: list[Lane], progress: Progress, on_result: Callable[[], None]
    ) -> None:
        self.context, self.lanes, self.progress, self.on_result = context, lanes, progress, on_result
        self.waiting: list[Task] = []

    def work(self, runs: list[PlannedRun], pictures: list[Job], deadline: float) -> None:
        """Until all is done or the deadline, in seconds since the epoch, has passed."""
        self.waiting = [*pictures, *runs]
        while (self.waiting or self._active()) and time.time() < deadline:
            for lane in self.lanes:
                if lane.task is None and (task := next(filter(self._is_ready, self.waiting), None)):
                    self._start(lane, task)
            busy = {lane.worker.connection: lane for lane in self.lanes if lane.task and lane.worker}
            if not busy:
                time.sleep(0.5)
            for connection in wait(list(busy), timeout=0.5) if busy else []:
                self._collect(busy[connection])  # type: ignore[index]
            self.progress.show([task for task in self._active() if isinstance(task, PlannedRun)])

    def _active(self) -> list[Task]:
        return [lane.task for lane in self.lanes if lane.task]

    def _is_ready(self, task: Task) -> bool:
        if isinstance(task, PlannedRun):
            return not task.run.is_locked()
        if _is_cost_table(task):  # it times the device, so it waits to have it alone
            return not self._active() and all(map(_is_cost_table, self.waiting))
        unfinished = {other.spec.id for other in (*self.waiting, *self._active()) if isinstance(other, PlannedRun)}
        return not any(spec.id in unfinished for spec in task.first_specs().values())

    def _start(self, lane: Lane, task: Task) -> None:
        self.waiting = [other for other in self.waiting if other is not task]
        if lane.worker and not lane.worker.process.is_alive():
            lane.retire()
        lane.task, lane.worker = task, lane.worker or Worker(self.context)
        if isinstance(task, PlannedRun):
            lane.worker.start(tasks.train, lane.device, task.spec.id)
        else:
            lane.worker.start(tasks.draw, lane.device, task)

    def _collect(self, lane: Lane) -> None:
        assert lane.worker and lane.task
        task, lane.task = lane.task, None
        try:
            outcome = lane.worker.result()
        except (RunFailed, OSError) as error:
            outcome = Outcome("failed", tasks.explain(error))
            if isinstance(task, PlannedRun) and task.run.status()["state"] not in SETTLED:
                tasks.record(task.run, outcome)
        if outcome.state in ("failed", "restart"):  # a CUDA error stays with its process
            lane.retire()
        if outcome.state in ("busy", "restart"):
            self.waiting.insert(0, task)
            return
        self.progress.ended(task, outcome)
        self.on_result()
