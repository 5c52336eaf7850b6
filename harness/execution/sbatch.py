"""What a Slurm job asks for. The user's options beat the environment's SBATCH_ variables, which beat our defaults."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.base.errors import InputError, require

type SbatchOptions = dict[str, str | bool]  # True is a flag, and "" removes the option

DEFAULTS: SbatchOptions = {
    "time": "240",
    "nodes": "1",
    "cpus-per-task": "4",
    "mem": "32G",
    "gres": "gpu:1",
    "requeue": True,
}
LEAST_MINUTES = 2  # the warning before the limit can come a minute and a half early
MOST_DAYS = 10_000  # Slurm counts the seconds in 32 bits
# Each pattern's options ask for one thing in different ways, and Slurm would refuse or obey several of them at once.
ALTERNATIVES = (r"mem(-per-\w+)?", r"gres|gpus(-per-\w+)?|tres-per-task", r"cpus-per-\w+", r"(no-)?requeue")
# With any of these, sbatch would not make one job of our script and answer with its id.
UNUSABLE = {"array", "parsable", "quiet", "wait", "wrap"}
# The environment never sets these: they find a job and its log, warn it of its limit, or are passed on as options.
RESERVED = {*UNUSABLE, "clusters", "error", "job-name", "open-mode", "output", "signal"}
# Every other variable is named as its option is.
OPTION_BY_VARIABLE = {"SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time"}


class Submission(NamedTuple):
    options: SbatchOptions
    overruled: list[str]  # variables that sbatch must not see


def submission(named: SbatchOptions, typed: Sequence[str], environment: Mapping[str, str]) -> Submission:
    """`named` has what our own options say, and `typed` has each --sbatch."""
    chosen = _over(named, dict(map(_sbatch_option, typed)))
    decided = {_subject(option) for option in (*chosen, *RESERVED)}
    inherited = {variable: _subject_of_variable(variable) for variable in environment if variable.startswith("SBATCH_")}
    left_to_slurm = {subject for variable, subject in inherited.items() if environment[variable]}
    defaults = {option: value for option, value in DEFAULTS.items() if _subject(option) not in left_to_slurm}
    # squeue and scancel must go where sbatch goes, and they do not read its variable.
    defaults["clusters"] = environment.get("SLURM_CLUSTERS") or environment.get("SBATCH_CLUSTERS", "")
    asked = _over(defaults, chosen)
    options = {option: asked[option] for option in asked if asked[option] and option != "job-name"}
    overruled = [variable for variable, subject in inherited.items() if subject in decided or not environment[variable]]
    return Submission(options, overruled)


def named_options(*, partition: str, time_limit: str, cpus: int | None, memory: str, on_gpu: bool) -> SbatchOptions:
    options: SbatchOptions = {}
    if partition:
        options["partition"] = partition
    if time_limit:
        options["time"] = _minutes(time_limit.strip())
    if cpus:
        options["cpus-per-task"] = str(cpus)
    if memory:
        options["mem"] = _size(memory.strip())
    if not on_gpu:
        options["gres"] = ""
    return options


def _minutes(text: str) -> str:
    if text.lower() in ("unlimited", "infinite", "-1"):
        return "UNLIMITED"
    if not re.fullmatch(r"([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}", text):
        raise InputError(
            "--time-limit takes minutes, or one of Slurm's forms: MM:SS, HH:MM:SS, D-HH, D-HH:MM, D-HH:MM:SS or "
            f"unlimited. {text!r} is none of those."
        )
    if "-" in text:
        units = [86_400, 3600, 60, 1]
    elif text.count(":") == 2:
        units = [3600, 60, 1]
    else:
        units = [60, 1]
    seconds = sum(int(number) * unit for number, unit in zip(re.split("[-:]", text), units, strict=False))
    minutes = math.ceil(seconds / 60)
    require(
        LEAST_MINUTES <= minutes <= MOST_DAYS * 24 * 60,
        f"--time-limit {text} is {minutes:,} min. Give from {LEAST_MINUTES} minutes to {MOST_DAYS:,} days, as in 90 or "
        "01:30:00, or give unlimited.",
    )
    return str(minutes)


def _size(text: str) -> str:
    """A plain number is GB, although Slurm would take it for MB."""
    match = re.fullmatch(r"0*([1-9][0-9]{0,11})(?:([KMGT])B?)?", text.upper())
    if not match:
        raise InputError(
            f"--memory takes a whole number of GB above 0, or one with a unit, as in 32G or 1500M, not {text!r}."
        )
    return match[1] + (match[2] or "G")


def _sbatch_option(text: str) -> tuple[str, str | bool]:
    """`NAME=VALUE` sets an option, `NAME` alone is a flag, and `NAME=` removes one."""
    name, equals, value = text.strip().lstrip("-").partition("=")
    is_long = re.fullmatch(r"[a-z][a-z_-]+", name) is not None and value.isprintable()
    require(is_long, f"--sbatch takes a long option as NAME=VALUE, such as account=vision, not {text!r}.")
    option = "clusters" if name == "cluster" else name.replace("_", "-")
    require(option not in UNUSABLE, f"--sbatch {option} would keep this command from watching its jobs. Leave it out.")
    return option, value if equals else True


def _over(weaker: SbatchOptions, stronger: SbatchOptions) -> SbatchOptions:
    decided = set(map(_subject, stronger))
    return {option: value for option, value in weaker.items() if _subject(option) not in decided} | stronger


def _subject(option: str) -> str:
    """Options that are alternatives have the same subject."""
    return next((pattern for pattern in ALTERNATIVES if re.fullmatch(pattern, option)), option)


def _subject_of_variable(variable: str) -> str:
    usual = variable.removeprefix("SBATCH_").lower().replace("_", "-")
    return _subject(OPTION_BY_VARIABLE.get(variable, usual))
