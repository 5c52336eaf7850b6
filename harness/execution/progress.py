"""What `run` shows while it works: bars on a terminal, and plain lines elsewhere."""

import time
from types import TracebackType

from rich import progress as bars
from rich.table import Column

from harness.base.console import PLAIN_LINE_SECONDS, duration, messages, say
from harness.execution.tasks import Outcome
from harness.planning.jobs import Job
from harness.planning.plan import PlannedRun
from harness.spec.dataset import dataset_named
from harness.workspace.records import RunState


def share_done(status: RunState) -> float:
    if status.state == "finished":
        return 1.0
    epochs_done = status.epoch + status.step / (status.steps or 1)
    return epochs_done / (status.epochs or 1)


def describe_progress(status: RunState) -> str:
    if not status.steps:
        return "starting" if status.state == "running" else ""
    step = f", step {status.step}/{status.steps}" if status.step else ""
    left = f", {duration(status.seconds_left)} left" if status.seconds_left else ""
    return f"{status.epoch}/{status.epochs} epochs{step}{left}"


class Progress:
    def __init__(self, run_count: int) -> None:
        self.run_count = run_count
        self.runs_ended = 0
        self.failures: list[str] = []
        self.started = self.told = time.monotonic()
        self.warned: set[str] = set()
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=44)),
            bars.BarColumn(20),
            bars.TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True)),
            console=messages,
            transient=True,
            auto_refresh=False,
        )
        self.rows = {"": self.bars.add_task("All runs", total=run_count, detail="", visible=run_count > 0)}

    def __enter__(self) -> Progress:
        if messages.is_terminal:
            self.bars.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if messages.is_terminal:
            self.bars.stop()

    def show(self, running: list[PlannedRun]) -> None:
        now = time.monotonic()
        plain = not messages.is_terminal and now - self.told > PLAIN_LINE_SECONDS
        done = float(self.runs_ended)
        for planned in running:
            run_id = planned.spec.id
            status = planned.run.status()
            if status.fallback and run_id not in self.warned:
                self.warned.add(run_id)
                say(f"{planned.label}: {status.fallback}")
            if run_id not in self.rows:
                self.rows[run_id] = self.bars.add_task(planned.label, total=1, detail="")
            self.bars.update(self.rows[run_id], completed=share_done(status), detail=describe_progress(status))
            done += share_done(status)
            if plain:
                self.told = now
                say(f"  {planned.label}: {describe_progress(status) or status.state}")
        detail = f"{self.runs_ended}/{self.run_count} runs"
        if done > 0.1:
            seconds_left = (now - self.started) * (self.run_count - done) / done
            detail += f", about {duration(seconds_left)} left"
        self.bars.update(self.rows[""], completed=done, detail=detail)
        if messages.is_terminal:
            self.bars.refresh()

    def ended(self, task: PlannedRun | Job, outcome: Outcome) -> None:
        if isinstance(task, Job):
            name = task.artifact.id
            line = "drawn" if outcome.state == "finished" else f"failed. {outcome.reason}"
        else:
            self.runs_ended += 1
            if (row := self.rows.pop(task.spec.id, None)) is not None:
                self.bars.remove_task(row)
            name = f"[{self.runs_ended}/{self.run_count}] {task.label}"
            line = _describe_ending(task, outcome)
        if outcome.state != "finished":
            self.failures.append(name)
        say(f"{name}: {line}")


def _describe_ending(planned: PlannedRun, outcome: Outcome) -> str:
    result = planned.run.result() if outcome.state == "finished" else None
    scores = result.scores.get(dataset_named(planned.spec.dataset).headline.name) if result else None
    if not scores:
        return f"{outcome.state}. {outcome.reason}"
    line = f"Rank-1 {scores.rank1:.2f}, mAP {scores.map:.2f}"
    return f"{line} (near chance)" if scores.near_chance else line
