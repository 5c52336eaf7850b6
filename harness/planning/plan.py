"""The distinct runs that some jobs need: in what order, in what state, and at what cost."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from harness.base.console import disk_size, plural
from harness.base.errors import MissingData
from harness.data.sources import Sources
from harness.planning.estimates import Clock, disk_bytes_for, free_bytes, steps_per_epoch
from harness.planning.jobs import Job
from harness.planning.labels import run_label
from harness.runtime.devices import local_device_names
from harness.spec.artifacts import Picture
from harness.spec.run import RunSpec
from harness.workspace.records import SETTLED, RunState
from harness.workspace.run import Run
from harness.workspace.store import Workspace

TURNS = frozendict(control=-1, sweep=1, picture=2)  # by kind; the main tables have turn 0


@dataclass
class PlannedRun:
    spec: RunSpec
    run: Run
    first_job: Job
    first_row: str
    repeat: int = 0  # of that row
    artifacts: list[str] = field(default_factory=list)
    status: RunState = field(default_factory=RunState)
    why: str = ""  # it is trained although a run asked for in the same way is finished
    seconds: float | None = None

    @property
    def state(self) -> str:
        return self.status.state

    @property
    def label(self) -> str:
        return run_label(self.first_job.artifact, self.first_job.stage_label(self.first_row, self.spec), self.spec)


@dataclass
class Plan:
    jobs: list[Job]
    runs: list[PlannedRun]
    to_draw: list[Job]  # pictures, and tables whose costs are to be counted
    disk_bytes: float
    lanes: int  # devices that share the work

    @property
    def to_train(self) -> list[PlannedRun]:
        return [planned for planned in self.runs if planned.state not in SETTLED]

    @property
    def timed(self) -> list[float]:
        """Lists the seconds of each run to train whose kind has been timed."""
        return [planned.seconds for planned in self.to_train if planned.seconds is not None]

    @property
    def timed_seconds(self) -> float:
        return max([sum(self.timed) / self.lanes, *self.timed])

    @property
    def seconds(self) -> float | None:
        return self.timed_seconds if len(self.timed) == len(self.to_train) else None

    def within(self, seconds: float) -> list[PlannedRun]:
        """Lists the runs that would end in that time, as each lane takes the next. It needs them all to be timed."""
        busy_until = [0.0] * self.lanes
        ended = []
        for planned in self.to_train:
            lane = busy_until.index(min(busy_until))
            busy_until[lane] += planned.seconds or 0
            if busy_until[lane] <= seconds:
                ended.append(planned)
        return ended

    @property
    def blockers(self) -> dict[str, list[str]]:
        """Lists the artifacts that are held up, by the message that says why."""
        artifacts = defaultdict(list)
        for job in self.jobs:
            for error in job.blocked.values():
                artifacts[str(error)].append(job.artifact.id)
        return artifacts

    @property
    def can_start(self) -> bool:
        """An absent dataset holds up only what needs it. A broken input holds up everything."""
        errors = [*job.blocked.values() for job in self.jobs]
        has_work = bool(self.runs) or any(job.drawing for job in self.jobs)
        return not errors or (has_work and all(isinstance(error, MissingData) for error in errors))

    def disk_shortage(self, workspace: Workspace) -> str | None:
        if (free := free_bytes(workspace.root)) >= self.disk_bytes:
            return None
        return (
            f"These runs need up to {disk_size(self.disk_bytes)}, and {workspace.root} has {disk_size(free)} free. "
            "Free some space (`clean` helps), choose another --workspace, or run fewer targets."
        )

    def summary(self) -> str:
        words = {
            "pending": "new",
            "lost": "to redo",
            "interrupted": "to resume",
            "failed": "to retry",
            "running": "running elsewhere",
        }
        states = Counter(words.get(planned.state, planned.state) for planned in self.runs)
        runs = ": " + ", ".join(f"{count} {state}" for state, count in states.items()) if states else ""
        pictures = f"; {len(self.to_draw)} to draw" if self.to_draw else ""
        return f"{plural(len(self.jobs), 'artifact')}, {plural(len(self.runs), 'run')}{runs}{pictures}"


def make_plan(jobs: list[Job], workspace: Workspace, sources: Sources, device: str, *, by_repeat: bool = True) -> Plan:
    runs = _ordered_runs(jobs, workspace, by_repeat)
    to_draw = [
        job
        for job in jobs
        if job.drawing and not workspace.drawing(job.drawing, has_image=isinstance(job.artifact, Picture))
    ]
    to_train = [planned for planned in runs if planned.state not in SETTLED]
    specs = [planned.spec for planned in to_train]
    devices = local_device_names(device, specs)
    if to_train:
        stored = workspace.runs()
        _explain_reruns(to_train, stored)
        _estimate_times(to_train, Clock(workspace, stored, set(devices)), sources)
    return Plan(jobs, runs, to_draw, disk_bytes_for(specs, sources, len(devices)), len(devices))


def _ordered_runs(jobs: list[Job], workspace: Workspace, by_repeat: bool) -> list[PlannedRun]:
    """Controls come first, then main tables, then sweeps, then pictures, and among those the nearest to complete.

    With `by_repeat`, all first repeats come before any second. Without, each artifact reaches its verdicts in turn.
    """
    planned: dict[str, PlannedRun] = {}
    needs: dict[tuple[int, int], dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))  # by turn and job
    for number, job in enumerate(jobs):
        for repeat, label, spec in sorted(job.runs(), key=lambda run: run[0]):
            if spec.id not in planned:
                run = workspace.run(spec.id)
                planned[spec.id] = PlannedRun(spec, run, job, label, repeat, status=run.status())
            if job.artifact.id not in planned[spec.id].artifacts:
                planned[spec.id].artifacts.append(job.artifact.id)
            turn = repeat if by_repeat else 0, TURNS.get(job.artifact.kind, 0)
            needs[turn][number].append(spec.id)

    ordered: dict[str, PlannedRun] = {}

    def runs_left(ids: list[str]) -> int:
        return sum(name not in ordered and planned[name].state not in SETTLED for name in ids)

    for turn in sorted(needs):
        waiting = list(needs[turn].values())
        while waiting:
            nearest = min(waiting, key=runs_left)
            waiting.remove(nearest)
            ordered |= {name: planned[name] for name in nearest}
    return list(ordered.values())


def _explain_reruns(to_train: list[PlannedRun], stored: list[Run]) -> None:
    earlier = {(run.record.slot, run.record.spec.seed): run for run in stored if (run.folder / "result.json").exists()}
    for planned in to_train:
        spec = planned.spec
        if (run := earlier.get((spec.slot, spec.seed))) and run.id != spec.id:
            then, now = run.record.spec.inputs, spec.stored().inputs
            changed = " and the ".join(what for what in now if now[what] != then[what]) or "earlier stage"
            planned.why = f"the {changed} changed since {run.id}, which is kept"


def _estimate_times(to_train: list[PlannedRun], clock: Clock, sources: Sources) -> None:
    if not clock.slowest:
        return
    for planned in to_train:
        steps = steps_per_epoch(planned.spec, sources)
        planned.seconds = clock.seconds(planned.spec.stored(), steps, planned.status.epoch) if steps else 0
