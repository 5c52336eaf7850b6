"""Which devices share the work. Planning must not import torch, so it asks nvidia-smi instead."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from harness.base.errors import InputError
from harness.base.processes import cpu_count
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec

MOST_CPU_WORKERS = 8
LONG_RUN_STEPS = 5_000


class Card(NamedTuple):
    name: str
    uuid: str
    driver: str
    free_gib: float | None  # unknown where memory is partitioned, or shared with the CPU
    why_closed: str = ""  # to this process, by its compute mode


def is_long(steps: int) -> bool:
    """Says whether a run repays compiling and cuDNN's search, which take a minute or two."""
    return steps >= LONG_RUN_STEPS


def is_small(recipe: Recipe) -> bool:
    return recipe.backbone_width <= 16


def least_gpu_gib(recipe: Recipe) -> float:
    """Below this no built-in method can take a step. Some need more."""
    return 1 if is_small(recipe) else 4


def cpu_name() -> str:
    return f"{platform.machine()} CPU, {cpu_count()} cores"


def cpu_threads(recipe: Recipe) -> int:
    """A small model gains nothing from a second thread, so several such runs go side by side instead."""
    return 1 if is_small(recipe) else cpu_count()


def cpu_lanes(specs: Sequence[RunSpec]) -> int:
    small = all(is_small(spec.recipe) for spec in specs if spec.trains)
    return min(cpu_count(), MOST_CPU_WORKERS) if small else 1


def gpu_indices(option: str) -> list[int] | None:
    """Parses --device. The list is empty for the CPU, and None stands for every GPU there is."""
    option = option.lower().replace(" ", "")
    if option in ("auto", "cuda"):
        return None
    if option == "cpu":
        return []
    if not re.fullmatch(r"(cuda:)?\d+(,(cuda:)?\d+)*", option):
        raise InputError(f"--device takes auto, cpu, cuda, or GPUs such as cuda:0,cuda:2, not {option!r}.")
    return list(dict.fromkeys(map(int, re.findall(r"\d+", option))))


def visible_cards(*, all_of_them: bool = False) -> list[Card]:
    cards = []
    for uuid, driver, free_mib, mode, name in _query("gpu", "uuid,driver_version,memory.free,compute_mode,name"):
        free_gib = int(free_mib) / 1024 if free_mib.isdecimal() else None
        cards.append(Card(name, uuid, driver, free_gib, _why_closed(uuid, mode)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if all_of_them or visible is None:
        return cards
    listed = [entry for entry in visible.split(",") if entry]
    by_index = [cards[int(index)] for index in listed if index.isdecimal() and int(index) < len(cards)]
    if by_index:
        return by_index
    if visible.startswith(("GPU-", "MIG-")):
        return cards[: len(listed)]
    return []


def _why_closed(uuid: str, mode: str) -> str:
    if mode == "Prohibited":
        return "its compute mode is Prohibited. Ask the machine's administrator."
    if mode == "Exclusive_Process":
        for card, pid, program in _query("compute-apps", "gpu_uuid,pid,process_name"):
            # NVIDIA's MPS server holds a card in order to share it.
            if card == uuid and pid != str(os.getpid()) and not program.endswith("nvidia-cuda-mps-server"):
                return f"it is in exclusive-process mode, and process {pid} has it. Wait for that to end."
    return ""


def _query(subject: str, fields: str) -> list[list[str]]:
    """Asks nvidia-smi, if there is one. Only the last field may hold a comma."""
    command = ["nvidia-smi", f"--query-{subject}={fields}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
    except OSError, subprocess.SubprocessError:
        return []
    commas = fields.count(",")
    return [line.split(", ", commas) for line in lines if line.count(", ") >= commas]


def local_device_names(option: str, specs: Sequence[RunSpec]) -> list[str]:
    """Returns a name for each worker that `run` would start."""
    wanted = gpu_indices(option)
    cards = []
    if wanted != []:
        cards = visible_cards()
    if wanted:
        cards = [cards[index] for index in wanted if index < len(cards)]
    return [card.name for card in cards if not card.why_closed] or [cpu_name()] * cpu_lanes(specs)
