"""One `run` or `plan`, as it was asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.data.sources import Sources
from harness.planning.inputs import uses_weights_option
from harness.planning.jobs import Job
from harness.planning.plan import Plan, PlannedRun, make_plan
from harness.planning.resolve import Choices, Resolver
from harness.spec.artifacts import Row, Table
from harness.spec.dataset import whole_dataset
from harness.spec.overrides import Override
from harness.workflow.reporting import Reporter
from harness.workspace.requests import Arguments, run_command
from harness.workspace.store import Workspace
lazy from harness.execution.cluster import Cluster

WITH_CONTROLS = frozenset({"headline", "ablations", "all"})


@dataclass(frozen=True, kw_only=True)
class Command:
    targets: tuple[str, ...]
    choices: Choices
    arguments: Arguments  # the options that decide its runs, spelt so that they do the same from any folder
    sources: Sources
    reporter: Reporter  # with the workspace, the plugins and what they declare
    device: str = "auto"
    deadline: float = math.inf
    cluster: Cluster | None = None
    debug: bool = False

    @property
    def workspace(self) -> Workspace:
        return self.reporter.workspace

    @property
    def uses_spare_time(self) -> bool:
        return self.deadline < math.inf and self.choices.seeds is None

    def resolve(self) -> list[Job]:
        """A command for a whole night begins with the control of each dataset on which it gives verdicts."""
        catalog = self.reporter.catalog
        jobs = Resolver(self.choices, self.sources, self.workspace).jobs(catalog.select(self.targets))
        if self.choices.row or not {target.lower() for target in self.targets} & WITH_CONTROLS:
            return jobs
        judged = {dataset for job in jobs if job.setting.is_reproduction for dataset, _ in job.repeats}
        asked = {job.artifact.id for job in jobs}
        controls = [
            target
            for target in catalog.select(["controls"])
            if judged.issuperset(target.artifact.datasets) and target.artifact.id not in asked
        ]
        as_published = Choices(profile=self.choices.profile, precision=self.choices.precision)
        return Resolver(as_published, self.sources, self.workspace).jobs(controls) + jobs

    def plan(self, jobs: Sequence[Job], *, is_spare: bool = False) -> Plan:
        by_repeat = is_spare or bool(self.choices.seeds)
        return make_plan(list(jobs), self.workspace, self.sources, self.device, by_repeat=by_repeat)

    def that_repeats(self, planned: PlannedRun) -> str:
        """Gives the command that trains this run, with the earlier repeats and other trials of its row."""
        job, spec = planned.first_job, planned.spec
        row = job.artifact.row(planned.first_row)
        declared = self._as_declared(job, row)
        overrides = [Override(name, (value,)) for name, value in row.changes[len(declared.changes) :]]
        narrowed: Arguments = {
            "row": (declared.label,) if isinstance(job.artifact, Table) else (),
            "seeds": (str(planned.repeat + 1),),
            "reading": (job.setting.reading,),
            "set": tuple(str(override) for override in overrides if row.method and override.applies_to(row.method)),
        }
        if len(job.specs) > 1 and not (self.sources.generated or row.trained_on):
            narrowed["dataset"] = (whole_dataset(spec.dataset),)
        if not uses_weights_option(spec):
            narrowed["weights"] = ()
        return run_command([job.artifact.id], self.arguments | narrowed)

    def _as_declared(self, job: Job, row: Row) -> Row:
        """A sweep gives its rows new labels, so a row is found by what it trains."""
        alike = [
            declared
            for declared in self.reporter.catalog.artifacts[job.artifact.id].rows
            if declared.method and declared.method.under(self.choices.reading) == row.method
            if declared.trained_on == whole_dataset(row.trained_on)
            and declared.changes == row.changes[: len(declared.changes)]
        ]
        return max(alike, key=lambda declared: (declared.label == row.label, len(declared.changes)))
