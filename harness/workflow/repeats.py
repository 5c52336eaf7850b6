"""Lets the results so far decide which repeats are trained."""

from collections.abc import Sequence
from dataclasses import replace

from harness.planning.jobs import Job
from harness.planning.plan import Plan
from harness.verdicts.judging import Verdicts, judge
from harness.workflow.command import Command


def first_round(command: Command, jobs: Sequence[Job]) -> list[Job]:
    """Gives the controls, and one repeat of each headline, if any headline's first run could save its others."""
    headlines = [job for job in jobs if _may_stop_early(command, job)]
    if not headlines:
        return []
    controls = [job for job in jobs if job.artifact.kind == "control"]
    return [*controls, *(replace(job, repeats=dict.fromkeys(job.repeats, 1)) for job in headlines)]


def without_needless_repeats(command: Command, jobs: Sequence[Job]) -> list[Job]:
    """A headline's row stops at the runs that it has, once those have decided its numbers."""
    if not any(_may_stop_early(command, job) for job in jobs):
        return list(jobs)
    shortened = []
    for job, verdicts in zip(jobs, _verdicts_on(command, jobs), strict=True):
        repeats = dict(job.repeats)
        if _may_stop_early(command, job):
            for row, count in {**judged.decided_rows for judged in verdicts}.items():
                if row in repeats:
                    repeats[row] = min(repeats[row], count)
        shortened.append(replace(job, repeats=repeats))
    return shortened


def plan_spare_time(command: Command, jobs: Sequence[Job]) -> Plan | None:
    """Plans one more repeat of each row in which it could decide something. Gives None if there is no such row."""
    longer = []
    for job, verdicts in zip(jobs, _verdicts_on(command, jobs), strict=True):
        repeats = dict(job.repeats)
        for judged in verdicts:
            for row in repeats.keys() & judged.next_repeats.keys():
                repeats[row] = max(repeats[row], judged.next_repeats[row])
        longer.append(replace(job, repeats=repeats))
    if longer == list(jobs):
        return None
    plan = command.plan(longer, is_spare=True)
    return replace(plan, runs=[planned for planned in plan.runs if planned.state != "failed"], to_draw=[])


def _may_stop_early(command: Command, job: Job) -> bool:
    headlines = {table.id for paper in command.reporter.catalog.papers.values() for table in paper.headline}
    is_by_default = command.choices.seeds is None and job.setting.is_reproduction
    return is_by_default and job.artifact.id in headlines and not job.artifact.claims


def _verdicts_on(command: Command, jobs: Sequence[Job]) -> list[list[Verdicts]]:
    """Gives, for each job, the verdicts on the versions that show its runs."""
    versions = command.reporter.scores().versions()
    verdicts = judge([version.measured for version in versions], command.reporter.tolerance)
    by_job = []
    for job in jobs:
        groups = job.request().own_groups()
        by_job.append(
            [
                judged
                for version, judged in zip(versions, verdicts, strict=True)
                if (version.request.setting, version.request.artifact.id) == (job.setting, job.artifact.id)
                if groups <= version.request.all_groups()
            ]
        )
    return by_job
