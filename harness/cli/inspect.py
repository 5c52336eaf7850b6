"""`list`, `plan` and `status`: quick answers that train nothing."""

import time
from collections import Counter
from datetime import datetime
from importlib.util import find_spec

from msgspec.structs import asdict

from harness.base.console import disk_size, duration, plural
from harness.base.serialisation import encode
from harness.cli.night import Until, outlook_of, parse_deadline
from harness.cli.options import PLANNING, AsJson, Options, Targets, command
from harness.cli.output import print_json, print_table, warn_of_problems
from harness.data.masks.sources import NEEDS_SAM, SAM, lacks_masks
from harness.execution.progress import describe_progress, share_done
from harness.planning.plan import Plan, PlannedRun, make_plan
from harness.planning.resolve import Resolver
from harness.workspace.requests import all_requests, requests_by_group


@command("workspace plugin", "list")
def list_artifacts(options: Options, as_json: AsJson = False) -> None:
    """List every table and figure."""
    listed = options.catalog.listed
    if as_json:
        print_json([{"id": a.id, "title": a.title, "kind": a.kind, "datasets": a.datasets} for a in listed])
        return
    print_table(["Id", "Title", "Datasets"], [[a.id, a.title, " ".join(a.datasets)] for a in listed])
    papers = ", ".join(dict.fromkeys(artifact.paper for artifact in listed))
    print(f"\nGroups: {papers}, ablations, all; and assumptions, which trains the papers' other readings.")
    print("`headline` is each paper's main number, with a control.\n")
    methods = {type(row.method) for artifact in listed for row in artifact.rows if row.method}
    readings = sorted([reading.name, kind.name, reading.text] for kind in methods for reading in kind.readings)
    print_table(["--reading", "Method", "Means"], sorted(readings, key=lambda line: line[1]))


def plan_for(options: Options, targets: list[str]) -> Plan:
    artifacts = options.catalog.select(targets)
    jobs = Resolver(options.of_runs, options.sources, options.store).jobs(artifacts)
    return make_plan(jobs, options.store, options.sources, options.device, by_repeat=bool(options.seeds))


def describe_needs(plan: Plan) -> str:
    hours = f"About {duration(plan.timed_seconds)} on {plural(plan.lanes, 'worker')}."
    if not plan.timed:
        hours = "The time is unknown until `doctor`, or a run of each method at this size, has timed this device."
    elif untimed := len(plan.to_train) - len(plan.timed):
        hours += f" That leaves out {plural(untimed, 'run')} of methods that have not been timed here."
    return f"Up to {disk_size(plan.disk_bytes)} of disk. {hours}"


def _describe_reach(plan: Plan, in_time: list[PlannedRun], until: str, *, fills: bool) -> str:
    ended = {entry.spec.id for entry in in_time}
    if not (late := dict.fromkeys(name for e in plan.to_train if e.spec.id not in ended for name in e.artifacts)):
        return f"All of them end by {until}." + " Spare time goes to repeats that can still decide something." * fills
    whole = [job.artifact.id for job in plan.jobs if job.repeats and job.artifact.id not in late]
    return (
        f"By {until}, {len(ended)} of {plural(len(plan.to_train), 'run')} end. "
        f"Complete: {', '.join(whole) or 'nothing'}. Left for later: {', '.join(late)}."
    )


def _lacking(plan: Plan, options: Options) -> dict[str, list[str]]:
    """What else `run` would refuse, as far as can be told without loading anything."""
    found = {}
    if shortage := plan.disk_shortage(options.store):
        found[shortage] = [job.artifact.id for job in plan.jobs]
    for entry in plan.to_train if not find_spec("transformers") else []:
        if entry.spec.masks == SAM and lacks_masks(options.sources, options.sources.dataset(entry.spec.dataset)):
            found[NEEDS_SAM] = sorted({*found.get(NEEDS_SAM, []), *entry.artifacts})
    return found


@command(PLANNING)
def plan(options: Options, targets: Targets, until: Until = "", as_json: AsJson = False) -> None:
    """Show what `run` would do, what that can decide, what is done already, and what would block it."""
    seconds, planned = parse_deadline(until, datetime.now()) - time.time(), plan_for(options, targets)
    outlook = outlook_of(planned, options)
    in_time = planned.within(seconds) if until and planned.seconds is not None else None
    blockers = planned.blockers | _lacking(planned, options)
    if as_json:
        runs = [
            {
                "id": entry.spec.id,
                "state": entry.state,
                "artifacts": entry.artifacts,
                "label": entry.label,
                "seconds": entry.seconds,
                "why": entry.why or None,
                **encode(entry.spec.stored()),
            }
            for entry in planned.runs
        ]
        blocked = [{"artifacts": artifacts, "reason": reason} for reason, artifacts in blockers.items()]
        needs = {"seconds": planned.seconds, "disk_bytes": round(planned.disk_bytes)}
        decides = {
            kind: {why or "decidable": n for why, n in counts.items()} for kind, counts in asdict(outlook).items()
        }
        ahead = {"outlook": decides, "in_time": None if in_time is None else [e.spec.id for e in in_time]}
        print_json({"profile": options.chosen_profile, "runs": runs, "blocked": blocked, **needs, **ahead})
        return
    if planned.runs:
        lines = [[e.spec.id, e.label, e.state, duration(e.seconds) if e.seconds else "", e.why] for e in planned.runs]
        print_table(["Id", "Run", "State", "Time", "Note"], lines)
    print(f"\nProfile {options.chosen_profile}. {planned.summary()}.")
    if planned.to_train:
        print(describe_needs(planned))
    for line in outlook.describe():
        print(line)
    if in_time is not None:
        print(
            _describe_reach(planned, in_time, until, fills=options.seeds is None and options.chosen_profile == "paper")
        )
    for reason, artifacts in blockers.items():
        print(f"Blocked: {', '.join(artifacts)}. {reason}")


@command("workspace")
def status(options: Options, as_json: AsJson = False) -> None:
    """Show every run's state, progress and time left."""
    requests = requests_by_group(all_requests(options.store))
    found = [(run, run.status()) for run in options.store.runs()]
    warn_of_problems(options.store)
    if as_json:
        runs = [
            {
                "id": run.id,
                "state": said.state,
                "artifacts": list(dict.fromkeys(request.artifact.id for request in requests[run.record.group])),
                "label": run.label,
                "profile": run.record.spec.profile,
                "progress": share_done(said),
                "epoch": said.epoch,
                "epochs": run.record.spec.recipe.epochs,
                "seconds_left": said.seconds_left,
                "reason": said.reason or None,
            }
            for run, said in found
        ]
        print_json({"runs": runs})
    elif not found:
        print(f"{options.store.root} holds no runs.")
    else:
        lines = [
            [
                run.id,
                run.label,
                run.record.spec.profile,
                said.state,
                said.reason or describe_progress(said),
            ]
            for run, said in found
        ]
        print_table(["Id", "Run", "Profile", "State", "Progress"], lines)
        print("\n" + ", ".join(f"{count} {state}" for state, count in Counter(said.state for _, said in found).items()))
