"""The local queue: one worker for each device, each taking the next task that is ready."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait

from harness.base.console import say
from harness.base.errors import RunFailed
from harness.execution import tasks
from harness.execution.progress import Progress
from harness.execution.tasks import Outcome, WorkerContext
from harness.execution.worker import Worker
from harness.planning.jobs import Job
from harness.planning.plan import PlannedRun
from harness.spec.artifacts import Table
from harness.workspace.records import SETTLED

Task = PlannedRun | Job
MOST_FAILURES = 2


def _is_cost_table(task: Task) -> bool:
    return isinstance(task, Job) and isinstance(task.artifact, Table)


@dataclass(eq=False)
class Lane:
    device: str
    worker: Worker | None = None
    task: Task | None = None
    failures: int = 0  # in a row, of tasks that have not been seen to fail everywhere

    @property
    def is_dropped(self) -> bool:
        return self.failures >= MOST_FAILURES

    def retire(self) -> None:
        if self.worker:
            self.worker.stop()
        self.worker = None


class Queue:
    def __init__(
        self, context: WorkerContext, lanes: list[Lane], progress: Progress, on_result: Callable[[], None]
    ) -> None:
        self.context = context
        self.lanes = lanes
        self.progress = progress
        self.on_result = on_result
        self.waiting: list[Task] = []
        self.failed_on: dict[int, list[Lane]] = defaultdict(list)  # by the task's id()

    def work(self, runs: list[PlannedRun], to_draw: list[Job], deadline: float) -> None:
        """Works until all is done or the deadline, in seconds since the epoch, has passed."""
        self.waiting = [*to_draw, *runs]
        while (self.waiting or self._active()) and time.time() < deadline:
            for lane in self.lanes:
                if lane.task is None and (task := self._next_for(lane)):
                    self._start(lane, task)
            busy = {lane.worker.connection: lane for lane in self.lanes if lane.task and lane.worker}
            if busy:
                for connection in wait(list(busy), timeout=0.5):
                    self._collect(busy[connection])  # type: ignore[index]
            else:
                time.sleep(0.5)
            self.progress.show([task for task in self._active() if isinstance(task, PlannedRun)])

    def _next_for(self, lane: Lane) -> Task | None:
        for task in self.waiting:
            suited = self._untried(task) or self._live()
            if lane in suited and self._is_ready(task):
                return task
        return None

    def _active(self) -> list[Task]:
        return [lane.task for lane in self.lanes if lane.task]

    def _live(self) -> list[Lane]:
        return [lane for lane in self.lanes if not lane.is_dropped]

    def _untried(self, task: Task) -> list[Lane]:
        tried = {lane.device for lane in self.failed_on[id(task)]}
        return [lane for lane in self._live() if lane.device not in tried]

    def _goes_elsewhere(self, task: Task, lane: Lane, outcome: Outcome) -> bool:
        """A full or broken device fails every task at once, and so would take them all. Each gets the others too."""
        tried = self.failed_on[id(task)]
        tried.append(lane)
        if not self._untried(task):  # so the fault is the task's own
            for earlier in tried[:-1]:
                earlier.failures = max(0, earlier.failures - 1)
            return False
        lane.failures += 1
        if lane.is_dropped:
            say(f"{lane.device} keeps failing, so its runs go to the other devices. {outcome.reason}")
        return True

    def _is_ready(self, task: Task) -> bool:
        unfinished = {other.spec.id for other in (*self.waiting, *self._active()) if isinstance(other, PlannedRun)}
        if isinstance(task, PlannedRun):
            return not task.run.is_locked() and task.spec.needed_run not in unfinished
        if _is_cost_table(task):  # it times the device, so it waits to have it alone
            return not self._active() and all(map(_is_cost_table, self.waiting))
        return not any(spec.id in unfinished for spec in task.first_specs().values())

    def _start(self, lane: Lane, task: Task) -> None:
        self.waiting = [other for other in self.waiting if other is not task]
        if lane.worker and not lane.worker.process.is_alive():
            lane.retire()
        lane.task = task
        lane.worker = lane.worker or Worker(self.context)
        if isinstance(task, PlannedRun):
            lane.worker.start(tasks.train, lane.device, task.spec.id)
        else:
            lane.worker.start(tasks.draw, lane.device, task)

    def _collect(self, lane: Lane) -> None:
        assert lane.worker and lane.task
        task = lane.task
        lane.task = None
        try:
            outcome = lane.worker.result()
        except (RunFailed, OSError) as error:
            outcome = tasks.after_error(task.run, error) if isinstance(task, PlannedRun) else tasks.failure(error)
        if outcome.state in ("failed", "restart"):  # a CUDA error stays with its process
            lane.retire()
        if outcome.state in SETTLED:
            lane.failures = 0
        is_put_off = outcome.state in ("busy", "restart")
        if is_put_off or (outcome.may_be_the_device and self._goes_elsewhere(task, lane, outcome)):
            self.waiting.insert(0, task)
            return
        self.progress.ended(task, outcome)
        self.on_result()
