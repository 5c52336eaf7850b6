"""What `plan` and `run` say before any work: what a plan needs, what it can decide, and what blocks it."""

from collections import Counter, defaultdict
from importlib.util import find_spec

from harness.base.console import disk_size, duration, plural, say
from harness.base.errors import some
from harness.data.masks.sources import NEEDS_SAM, is_from_sam, lacks_masks
from harness.planning.outdated import outdated_runs
from harness.planning.plan import Plan, PlannedRun
from harness.planning.replaced import replaced_values
from harness.planning.revisions import REVISED
from harness.spec.dataset import dataset_title
from harness.spec.published import by_key
from harness.verdicts.outlook import Planned, outlook
from harness.workflow.command import Command
from harness.workspace.published import supplied_published
from harness.workspace.requests import run_command

DECIDABLE = "decidable"
OBSTACLES = frozendict(
    {
        "none": DECIDABLE,
        "too few runs": "too few runs (leave out --seeds, or raise it)",
        "missing trials": "not every trial is run (--until or --seeds adds them)",
        "small effect": "a published effect under a point (further runs under --until may end it)",
        "unknown rivals": "rivals with no known number (--published adds them)",
    }
)
Decidable = dict[str, Counter[str]]  # the numbers and the claims, each counted by what stands in their way


def announce(command: Command, plan: Plan) -> None:
    say(f"Profile {command.choices.profile}. {plan.summary()}.")
    for notice in dict.fromkeys(job.setting.notice for job in plan.jobs if job.setting.notice and job.specs):
        say(notice)
    for sentence in dict.fromkeys([*replaced_values(job.specs) for job in plan.jobs]):
        say(sentence)
    if plan.timed:
        say(describe_needs(plan))
    for line in describe_decidable(decidable(command, plan)):
        say(line)
    explain_reruns(command, plan)
    if command.sources.masks:
        for name in {planned.spec.dataset for planned in plan.to_train if is_from_sam(planned.spec.masks)}:
            say(f"--masks holds none for {dataset_title(name)}, so SAM makes those.")
    for reason, artifacts in plan.blockers.items():
        say(f"Blocked: {some(artifacts, 6)}. {reason}")


def explain_reruns(command: Command, plan: Plan) -> None:
    for planned in plan.runs:
        if planned.why:
            say(f"{planned.label} runs again: {planned.why}.")
    for line in describe_edits(command, plan):
        say(line)


def describe_edits(command: Command, plan: Plan) -> list[str]:
    by_method = defaultdict(list)
    for outdated in outdated_runs(plan, command.workspace):
        by_method[type(outdated.spec.method)].append(outdated)
    lines = []
    for method, rows in by_method.items():
        files = some(sorted({*outdated.changed for outdated in rows}), 6)
        runs = plural(sum(len(outdated.finished) for outdated in rows), "finished run")
        effect = f"That outdates {runs}."
        if REVISED[method].is_pinned:
            effect = f"Its revision is fixed, so the report keeps {runs} of earlier code, and says so."
        lines.append(f"The code of {method.name!r} changed in {files}. {effect}")
    if not lines:
        return []
    carry = run_command(command.targets, command.arguments | {"workspace": (str(command.workspace.root),)}, "carry")
    return [*lines, "If the edit changes no result, this checks that and keeps the runs:", f"  {carry}"]


def lacking_masks(command: Command, plan: Plan) -> list[PlannedRun]:
    """Lists the runs to train whose masks SAM has still to make."""
    sources = command.sources
    with_sam = [planned for planned in plan.to_train if is_from_sam(planned.spec.masks)]
    datasets = {planned.spec.dataset for planned in with_sam}
    lacking = {name for name in datasets if lacks_masks(sources, sources.dataset(name))}
    return [planned for planned in with_sam if planned.spec.dataset in lacking]


def describe_needs(plan: Plan) -> str:
    hours = f"About {duration(plan.timed_seconds)} on {plural(plan.lanes, 'worker')}."
    if not plan.timed:
        hours = "The time is unknown until `doctor`, or a run of each method at this size, has timed this device."
    elif untimed := len(plan.to_train) - len(plan.timed):
        hours += f" That leaves out {plural(untimed, 'run')} of methods that have not been timed here."
    return f"Up to {disk_size(plan.disk_bytes)} of disk. {hours}"


def decidable(command: Command, plan: Plan) -> Decidable:
    catalog = command.reporter.catalog
    jobs = [job for job in plan.jobs if job.setting.is_reproduction]
    numbers = by_key([*catalog.published(), *supplied_published(command.workspace)]) if jobs else {}
    in_full = {paper.id for paper in catalog.papers.values() if paper.published_in_full}
    counts = outlook(
        Planned(job.artifact, job.groups(), job.seeds(), numbers, job.artifact.paper in in_full) for job in jobs
    )
    return {
        noun: Counter({OBSTACLES[obstacle]: count for obstacle, count in by_obstacle.items()})
        for noun, by_obstacle in counts._asdict().items()
    }


def describe_decidable(counts: Decidable) -> list[str]:
    can, cannot = [], []
    for nouns, by_obstacle in counts.items():
        noun = nouns.removesuffix("s")
        if by_obstacle:
            can.append(f"{by_obstacle[DECIDABLE]} of {plural(by_obstacle.total(), noun)}")
        cannot += [f"  {plural(count, noun)}: {why}." for why, count in by_obstacle.items() if why != DECIDABLE]
    if not can:
        return []
    sentence = f"These runs can decide {' and '.join(can)}."
    return [f"{sentence} Not the others:", *cannot] if cannot else [sentence]


def all_blockers(command: Command, plan: Plan) -> dict[str, list[str]]:
    """Adds to the plan's blockers what else `run` would refuse, as far as can be told without loading anything."""
    blockers = dict(plan.blockers)
    if shortage := plan.disk_shortage(command.workspace):
        blockers[shortage] = [job.artifact.id for job in plan.jobs]
    if not find_spec("transformers"):
        for planned in lacking_masks(command, plan):
            blockers[NEEDS_SAM] = sorted({*blockers.get(NEEDS_SAM, []), *planned.artifacts})
    return blockers
