"""How long each thing that Slurm says is worth waiting for. The codes are those of its page of job reasons."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.execution.cluster import NO_ANSWER, ListedJob

MOMENT = 15  # seconds, for what will not pass by itself
WHILE = 10 * 60  # for a fault
NIGHT = 12 * 3600  # for what depends on other people

IN_LINE = r"Priority|Resources|BeginTime|Dependency|Reservation|Licenses"
HELD = r"(?i)held|JobHold"
# The job asks for what it can never have, so only other options help.
IMPOSSIBLE = (
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|MaxMemPerLimit|Max\w+Per(Job|Node)|QOSMin"
    r"|NotAllowed|NeverSatisfied|Reservation(Deleted|Invalid)"
)
BARRED_ACCOUNT = r"Invalid(Account|QOS)|Grp\w*(?<!Run)Minutes|GrpWall|UsageThreshold"
USERS_LIMIT = r"PerUser|AssocMax(Jobs|SubmitJob)"
SUBMIT_LIMIT = r"(Max|Grp)Submit"
PASSING_FAULT = (
    r"(?i)timed out|unable to (contact|connect)|connection|zero bytes|temporarily|try again|standby|queue full"
    rf"|nodes are busy|protocol authentication|unexpected message|{NO_ANSWER}"
)


class Wait(NamedTuple):
    seconds: float  # after which the command stops, if nothing else is worth a longer wait
    words: str = ""
    remedy: str = ""
    is_hopeless: bool = False  # so the job is cancelled, or the next command would only watch it again


MOVING = Wait(math.inf)
UNEXPLAINED = Wait(NIGHT)


def for_job(job: ListedJob, users_jobs: Sequence[ListedJob]) -> Wait:
    if job.state == "RUNNING":
        return MOVING
    if job.state in ("SUSPENDED", "STOPPED"):
        return Wait(NIGHT, f"Slurm has paused a job: {job.state}.")
    if job.reason == "None" or job.state in ("CONFIGURING", "COMPLETING"):
        return UNEXPLAINED
    words = f"Slurm keeps a job waiting in the partition {job.partition}: {job.reason}."
    if re.fullmatch(IN_LINE, job.reason):
        return Wait(math.inf, words)
    if re.search(HELD, job.reason):
        return Wait(MOMENT, words, "A held job starts only after `scontrol release`.")
    if "," in job.partition:  # the reason may be true of only one of them
        return Wait(NIGHT, words)
    if re.search(IMPOSSIBLE, job.reason):
        return Wait(MOMENT, words, _remedy(job.reason), is_hopeless=True)
    if re.search(BARRED_ACCOUNT, job.reason):
        return Wait(WHILE, words, "Its account or QOS is invalid, or has spent its budget. Give another with --sbatch.")
    if re.search(USERS_LIMIT, job.reason) and not any(other.state == "RUNNING" for other in users_jobs):
        return Wait(WHILE, words, "No job of yours is running, so this one alone is over the limit.")
    return Wait(NIGHT, words)


def _remedy(reason: str) -> str:
    if re.search("Time|Wall|Minutes", reason):
        return "Give a shorter --time-limit, since runs resume after it, or another --partition."
    return "Change --partition, --cpus, --memory or --sbatch."


def for_refusal(words: str, *, has_other_jobs: bool) -> Wait | None:
    """Returns None if sbatch would only say the same again."""
    if re.search(SUBMIT_LIMIT, words):
        at_the_limit = f"Slurm takes no more jobs for now: {words}."
        if has_other_jobs:
            return Wait(NIGHT, at_the_limit)
        seconds = MOMENT if re.search(USERS_LIMIT, words) else WHILE
        return Wait(seconds, at_the_limit, "No job of yours will make room. Give another account or qos with --sbatch.")
    return for_fault("sbatch", words) if is_passing(words) else None


def for_fault(command: str, words: str) -> Wait:
    return Wait(WHILE, f"{command} failed: {words}.")


def is_passing(words: str) -> bool:
    return re.search(PASSING_FAULT, words) is not None
