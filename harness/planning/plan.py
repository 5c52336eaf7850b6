"""The distinct runs that some jobs need: in what order, in what state, and at what cost."""

import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from harness.base.console import disk_size, plural
from harness.data.sources import Sources
from harness.planning.estimates import TIMING_FIELDS, disk_bytes_for
from harness.planning.resolve import Job
from harness.runtime.devices import local_device_names
from harness.spec.artifacts import Picture
from harness.spec.run import RunSpec
from harness.workspace.run import SETTLED, Json, Run
from harness.workspace.store import Workspace


@dataclass
class PlannedRun:
    spec: RunSpec
    run: Run
    first_job: Job
    first_row: str
    artifacts: list[str] = field(default_factory=list)
    status: Json = field(default_factory=dict)
    why: str = ""  # it is trained although a run asked for in the same way is finished
    seconds: float | None = None

    @property
    def state(self) -> str:
        return self.status["state"]

    @property
    def label(self) -> str:
        spec, artifact = self.spec, self.first_job.artifact
        details = [
            spec.dataset if len(artifact.datasets) > 1 else "",
            f"trial {spec.trial}"
            if spec.dataset == "regdb" and (spec.trial > 1 or not artifact.first_trial_only)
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
    def seconds(self) -> float | None:
        estimates = [planned.seconds for planned in self.to_train]
        known = [estimate for estimate in estimates if estimate is not None]
        return max([sum(known) / self.lanes, *known]) if len(known) == len(estimates) else None

    @property
    def blockers(self) -> dict[str, list[str]]:
        """The artifacts held up, by the message that says why."""
        found = defaultdict(list)
        for job in self.jobs:
            for error in job.blocked.values():
                found[str(error)].append(job.artifact.id)
        return found

    def disk_shortage(self, workspace: Workspace) -> str | None:
        nearest = next(folder for folder in (workspace.root, *workspace.root.parents) if folder.exists())
        if (free := shutil.disk_usage(nearest).free) >= self.disk_bytes:
            return None
        return (
            f"These runs need up to {disk_size(self.disk_bytes)}, and {workspace.root} has {disk_size(free)} free. "
            "Free some space (`clean` helps), choose another --workspace, or run fewer targets."
        )

    def summary(self) -> str:
        words = {"pending": "new", "interrupted": "to resume", "failed": "to retry", "running": "running elsewhere"}
        states = Counter(words.get(planned.state, planned.state) for planned in self.runs)
        runs = ": " + ", ".join(f"{count} {state}" for state, count in states.items()) if states else ""
        pictures = f"; {len(self.pictures)} to draw" if self.pictures else ""
        return f"{plural(len(self.jobs), 'artifact')}, {plural(len(self.runs), 'run')}{runs}{pictures}"


def make_plan(jobs: list[Job], seeds: int, workspace: Workspace, sources: Sources, device: str) -> Plan:
    runs = _ordered_runs(jobs, seeds, workspace)
    pictures = [job for job in jobs if job.picture and not workspace.picture(job.picture)]
    to_train = [planned for planned in runs if planned.state not in SETTLED]
    names = local_device_names(device, [planned.spec for planned in to_train])
    if to_train:
        stored = workspace.runs()
        _explain_reruns(to_train, stored)
        _estimate_seconds(to_train, stored, sources, set(names))
    return Plan(
        jobs, runs, pictures, disk_bytes_for([planned.spec for planned in to_train], sources, len(names)), len(names)
    )


def _ordered_runs(jobs: list[Job], seeds: int, workspace: Workspace) -> list[PlannedRun]:
    """First seeds before second ones, and within a seed the artifact that is nearest to complete first."""
    ordered: dict[str, PlannedRun] = {}
    for seed in range(seeds):
        planned: dict[str, PlannedRun] = {}
        needs = []
        for job in jobs:
            if seed and isinstance(job.artifact, Picture):
                continue
            ids = []
            for rows in job.specs.values():
                for label in job.wanted_rows:
                    for spec in (replace(spec, seed=seed) for spec in rows[label]):
                        entry = planned.setdefault(spec.id, PlannedRun(spec, workspace.run(spec.id), job, label))
                        entry.status = entry.status or entry.run.status()
                        entry.artifacts += {job.artifact.id} - set(entry.artifacts)
                        ids.append(spec.id)
            needs.append((isinstance(job.artifact, Picture), ids))
        while needs:
            nearest = min(
                needs, key=lambda n: (n[0], sum(i not in ordered and planned[i].state not in SETTLED for i in n[1]))
            )
            needs.remove(nearest)
            ordered |= {run_id: planned[run_id] for run_id in nearest[1]}
    return list(ordered.values())


def _explain_reruns(to_train: list[PlannedRun], stored: list[Run]) -> None:
    earlier = {
        (run.record["slot"], run.record["spec"]["seed"]): run for run in stored if (run.folder / "result.json").exists()
    }
    for planned in to_train:
        spec = planned.spec
        if (run := earlier.get((spec.slot, spec.seed))) and run.id != spec.id:
            then = run.record["spec"]
            differs = {
                "the images or splits": then["data"] != spec.data,
                "the masks": then["masks"] != spec.masks,
                "the pretrained weights": then["weights"] != spec.weights,
                "the method's revision": then["method"]["revision"] != spec.method.revision,
            }
            planned.why = (
                f"{' and '.join(what for what in differs if differs[what])} changed since {run.id}, which is kept"
            )


def _estimate_seconds(to_train: list[PlannedRun], stored: list[Run], sources: Sources, devices: set[str]) -> None:
    """From the slowest run on this kind of device: of the same model where there are any, else of the same method."""

    def kinds(spec: Json) -> tuple[str, str]:
        sizes = [spec["recipe"][name] for name in TIMING_FIELDS]
        family = f"{spec['method']['name']} {spec['dataset']} {spec['precision']} {sizes}"
        return f"{family} {spec['method']['fields']}", family

    timings = defaultdict(list)
    for run in stored:
        said = run.read("state") or {}
        if said.get("device") in devices and said.get("seconds_per_step"):
            for kind in kinds(run.record["spec"]):
                timings[kind].append((said["seconds_per_step"], said.get("other_seconds", 0)))
    slowest = {kind: [max(values) for values in zip(*found, strict=True)] for kind, found in timings.items()}
    for planned in to_train:
        spec = planned.spec
        if timing := next(filter(None, map(slowest.get, kinds(spec.to_json()))), None):
            steps = spec.recipe.steps_per_epoch
            if not steps:
                dataset = sources.dataset(spec.dataset)
                steps = spec.recipe.steps(*map(len, dataset.by_modality(dataset.split(spec.trial).train).values()))
            planned.seconds = timing[0] * steps * (spec.recipe.epochs - planned.status.get("epoch", 0)) + timing[1]
