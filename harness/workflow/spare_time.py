"""Where the rest of a night goes: to the repeats that can still decide a number or a claim."""

from collections.abc import Sequence
from dataclasses import replace

from harness.planning.jobs import Job
from harness.planning.plan import Plan
from harness.verdicts.judging import judge
from harness.workflow.command import Command


def plan_more(command: Command, jobs: Sequence[Job]) -> Plan | None:
    """Plans one more repeat of each row that is worth it. Gives None if there is no such row."""
    versions = command.reporter.scores().versions()
    verdicts = judge([version.measured for version in versions], command.reporter.tolerance)
    longer = []
    for job in jobs:
        repeats, groups = dict(job.repeats), job.request().own_groups()
        for version, judged in zip(versions, verdicts, strict=True):
            request = version.request
            if (request.setting, request.artifact.id) == (
                job.setting,
                job.artifact.id,
            ) and groups <= request.all_groups():
                for row in repeats.keys() & judged.next_repeats.keys():
                    repeats[row] = max(repeats[row], judged.next_repeats[row])
        longer.append(replace(job, repeats=repeats))
    if longer == list(jobs):
        return None
    plan = command.plan(longer, is_spare=True)
    return replace(plan, runs=[planned for planned in plan.runs if planned.state != "failed"], to_draw=[])
