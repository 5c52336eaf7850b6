"""`list`, `plan` and `status`: quick answers that train nothing."""

import time
from collections import Counter

from harness.base.console import duration, plural
from harness.base.serialisation import encode
from harness.cli.options import PLANNING, AsJson, Options, Targets, Until, command
from harness.cli.output import print_json, print_table, warn_of_problems
from harness.planning.catalog import GATHERING_TARGETS
from harness.workspace.requests import all_requests, requests_by_group
lazy from harness.execution.progress import describe_progress, share_done
lazy from harness.planning.plan import Plan, PlannedRun
lazy from harness.workflow import forecast
lazy from harness.workflow.run import plan_of
lazy from harness.workspace.shown import note_what_tables_omit


@command("workspace plugin", "list")
def list_artifacts(options: Options, as_json: AsJson = False) -> None:
    """List every table and figure."""
    listed = options.catalog.listed
    if as_json:
        print_json([{"id": a.id, "title": a.title, "kind": a.noun, "datasets": a.datasets} for a in listed])
        return
    print_table(["Id", "Title", "Datasets"], [[a.id, a.title, " ".join(a.datasets)] for a in listed])
    print()
    papers = {artifact.paper: "its tables and figures" for artifact in listed}
    print_table(["Target", "Runs"], (papers | dict(GATHERING_TARGETS)).items())
    print()
    methods = sorted({type(method) for method in options.catalog.methods()}, key=lambda kind: kind.name)
    readings = [*sorted([reading.name, kind.name, reading.text] for reading in kind.readings) for kind in methods]
    print_table(["--reading", "Method", "Means"], readings)


@command(PLANNING)
def plan(options: Options, targets: Targets, until: Until = "", as_json: AsJson = False) -> None:
    """Show what `run` would do, what that can decide, what is done already, and what would block it."""
    asked = options.command(targets, until)
    work = plan_of(asked)
    decidable = forecast.decidable(asked, work)
    blockers = forecast.all_blockers(asked, work)
    in_time = work.within(asked.deadline - time.time()) if until and work.seconds is not None else None
    if as_json:
        print_json(
            {
                "profile": asked.choices.profile,
                "runs": [_as_json(planned) for planned in work.runs],
                "blocked": [{"artifacts": artifacts, "reason": reason} for reason, artifacts in blockers.items()],
                "seconds": work.seconds,
                "disk_bytes": round(work.disk_bytes),
                "outlook": decidable,
                "in_time": None if in_time is None else [planned.spec.id for planned in in_time],
            }
        )
        return

    if work.runs:
        print_table(["Id", "Run", "State", "Time", "Note"], map(_as_line, work.runs))
    print(f"\nProfile {asked.choices.profile}. {work.summary()}.")
    if work.to_train:
        print(forecast.describe_needs(work))
    for line in (*forecast.describe_decidable(decidable), *forecast.describe_edits(asked, work)):
        print(line)
    if in_time is not None:
        has_verdicts = any(job.setting.is_reproduction for job in work.jobs)
        print(_describe_reach(work, in_time, until, uses_spare_time=asked.uses_spare_time and has_verdicts))
    for reason, artifacts in blockers.items():
        print(f"Blocked: {', '.join(artifacts)}. {reason}")


def _as_json(planned: PlannedRun) -> dict[str, object]:
    return {
        "id": planned.spec.id,
        "state": planned.state,
        "artifacts": planned.artifacts,
        "label": planned.label,
        "seconds": planned.seconds,
        "why": planned.why or None,
        **encode(planned.spec.stored()),
    }


def _as_line(planned: PlannedRun) -> list[str]:
    seconds = duration(planned.seconds) if planned.seconds else ""
    return [planned.spec.id, planned.label, planned.state, seconds, planned.why]


def _describe_reach(work: Plan, in_time: list[PlannedRun], until: str, *, uses_spare_time: bool) -> str:
    ended = {planned.spec.id for planned in in_time}
    late = dict.fromkeys([*planned.artifacts for planned in work.to_train if planned.spec.id not in ended])
    if not late and uses_spare_time:
        return f"All of them end by {until}. Spare time goes to repeats that can still decide something."
    if not late:
        return f"All of them end by {until}."
    whole = [job.artifact.id for job in work.jobs if job.repeats and job.artifact.id not in late]
    return (
        f"By {until}, {len(ended)} of {plural(len(work.to_train), 'run')} end. "
        f"Complete: {', '.join(whole) or 'nothing'}. Left for later: {', '.join(late)}."
    )


@command("workspace")
def status(options: Options, as_json: AsJson = False) -> None:
    """Show every run's state, progress and time left."""
    stored = all_requests(options.opened_workspace)
    requests = requests_by_group(stored)
    statuses = [(run, run.status()) for run in options.opened_workspace.runs()]
    note_what_tables_omit(options.opened_workspace, [run for run, _ in statuses], stored)
    warn_of_problems(options.opened_workspace)
    if as_json:
        runs = [
            {
                "id": run.id,
                "state": noted.state,
                "artifacts": list(dict.fromkeys(request.artifact.id for request in requests[run.record.group])),
                "label": run.label,
                "profile": run.record.spec.profile,
                "progress": share_done(noted),
                "epoch": noted.epoch,
                "epochs": run.record.spec.recipe.epochs,
                "seconds_left": noted.seconds_left,
                "reason": noted.reason or None,
            }
            for run, noted in statuses
        ]
        print_json({"runs": runs})
    elif not statuses:
        print(f"{options.opened_workspace.root} holds no runs.")
    else:
        lines = [
            [run.id, run.label, run.record.spec.profile, noted.state, noted.reason or describe_progress(noted)]
            for run, noted in statuses
        ]
        print_table(["Id", "Run", "Profile", "State", "Progress"], lines)
        counts = Counter(noted.state for _, noted in statuses)
        print("\n" + ", ".join(f"{count} {state}" for state, count in counts.items()))
