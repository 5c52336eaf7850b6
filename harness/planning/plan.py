"""The distinct runs that some jobs need: in what order, in what state, and at what cost."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from harness.base.console import disk_size, plural
from harness.data.sources import Sources
from harness.planning.estimates import Clock, disk_bytes_for, free_bytes, steps_per_epoch
from harness.planning.resolve import Job
from harness.runtime.devices import local_device_names
from harness.spec.artifacts import Picture
from harness.spec.dataset import dataset_named
from harness.spec.run import RunSpec
from harness.workspace.records import SETTLED, RunState
from harness.workspace.run import Run
from harness.workspace.store import Workspace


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
        spec, artifact = self.spec, self.first_job.artifact
        details = [
            spec.dataset if artifact.datasets != (spec.dataset,) else "",
            f"trial {spec.trial}"
            if dataset_named(spec.dataset).trials > 1 and (spec.trial > 1 or not artifact.first_trial_only)
            else "",
            f"seed {spec.seed}" if spec.seed else "",
        ]
        return ", ".join([f"{artifact.id} {self.first_row}", *filter(None, details)])


@dataclass
class Plan:
    jobs: list[Job]
    runs: list[PlannedRun]
    pictures: list[Job]  # still to be drawn or counted
    disk_bytes: float
    lanes: int  # devices that share the work

    @property
    def to_train(self) -> list[PlannedRun]:
        return [planned for planned in self.runs if planned.state not in SETTLED]

    @property
    def timed(self) -> list[float]:
        """The seconds of each run to train whose kind has been timed."""
        return [planned.seconds for planned in self.to_train if planned.seconds is not None]

    @property
    def timed_seconds(self) -> float:
        return max([sum(self.timed) / self.lanes, *self.timed])

    @property
    def seconds(self) -> float | None:
        return self.timed_seconds if len(self.timed) == len(self.to_train) else None

    def within(self, seconds: float) -> list[PlannedRun]:
        """The runs that would end in that time, as each lane takes the next. It needs them all to be timed."""
        lanes, ended = [0.0] * self.lanes, []
        for planned in self.to_train:
            lanes[lane := lanes.index(min(lanes))] += planned.seconds or 0
            ended += [planned] if lanes[lane] <= seconds else []
        return ended

    @property
    def blockers(self) -> dict[str, list[str]]:
        """The artifacts held up, by the message that says why."""
        found = defaultdict(list)
        for job in self.jobs:
            for error in job.blocked.values():
                found[str(error)].append(job.artifact.id)
        return found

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
        pictures = f"; {len(self.pictures)} to draw" if self.pictures else ""
        return f"{plural(len(self.jobs), 'artifact')}, {plural(len(self.runs), 'run')}{runs}{pictures}"


def make_plan(jobs: list[Job], workspace: Workspace, sources: Sources, device: str, *, by_repeat: bool = True) -> Plan:
    runs = _ordered_runs(jobs, workspace, by_repeat)
    pictures = [
        job
        for job in jobs
        if job.picture and not workspace.picture(job.picture, drawn=isinstance(job.artifact, Picture))
    ]
    to_train = [planned for planned in runs if planned.state not in SETTLED]
    names = local_device_names(device, [planned.spec for planned in to_train])
    if to_train:
        stored = workspace.runs()
        _explain_reruns(to_train, stored)
        clock = Clock(workspace, stored, set(names))
        for planned in to_train if clock.slowest else []:
            steps = steps_per_epoch(planned.spec, sources)
            planned.seconds = clock.seconds(planned.spec.stored(), steps, planned.status.epoch) if steps else 0
    return Plan(
        jobs, runs, pictures, disk_bytes_for([planned.spec for planned in to_train], sources, len(names)), len(names)
    )


def _ordered_runs(jobs: list[Job], workspace: Workspace, by_repeat: bool) -> list[PlannedRun]:
    """Main tables, then sweeps, then pictures, and among those the nearest to complete first.

    With `by_repeat`, all first repeats come before any second. Without, each artifact reaches its verdicts in turn.
    """
    planned: dict[str, PlannedRun] = {}
    needs: dict[tuple[int, int, int], list[str]] = defaultdict(list)  # by turn, tier and job
    for number, job in enumerate(jobs):
        tier = 2 if isinstance(job.artifact, Picture) else int(job.artifact.is_sweep)
        for repeat, label, spec in sorted(job.runs(), key=lambda run: run[0]):
            if (entry := planned.get(spec.id)) is None:
                run = workspace.run(spec.id)
                entry = planned[spec.id] = PlannedRun(spec, run, job, label, repeat, status=run.status())
            entry.artifacts += {job.artifact.id} - set(entry.artifacts)
            needs[repeat * by_repeat, tier, number].append(spec.id)
    ordered: dict[str, PlannedRun] = {}
    for _, alike in groupby(sorted(needs), key=lambda key: key[:2]):
        waiting = [needs[key] for key in alike]
        while waiting:
            nearest = min(
                waiting, key=lambda ids: sum(i not in ordered and planned[i].state not in SETTLED for i in ids)
            )
            waiting.remove(nearest)
            ordered |= {name: planned[name] for name in nearest}
    return list(ordered.values())


def _explain_reruns(to_train: list[PlannedRun], stored: list[Run]) -> None:
    earlier = {(run.record.slot, run.record.spec.seed): run for run in stored if (run.folder / "result.json").exists()}
    for planned in to_train:
        spec = planned.spec
        if (run := earlier.get((spec.slot, spec.seed))) and run.id != spec.id:
            then, now = run.record.spec.inputs, spec.stored().inputs
            changed = " and the ".join(what for what in now if now[what] != then[what])
            planned.why = f"the {changed} changed since {run.id}, which is kept"
