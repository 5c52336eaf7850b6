"""Which devices share the work. Planning must not import torch, so it asks nvidia-smi instead."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence

from harness.base.errors import InputError
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec

MOST_CPU_WORKERS = 8


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    return f"{platform.machine()} CPU, {cpu_count()} cores"


def cpu_threads(recipe: Recipe) -> int:
    """A small model gains nothing from a second thread, so several such runs go side by side instead."""
    return 1 if recipe.backbone_width <= 16 else cpu_count()


def cpu_lanes(specs: Sequence[RunSpec]) -> int:
    small = all(cpu_threads(spec.recipe) == 1 for spec in specs)
    return min(cpu_count(), MOST_CPU_WORKERS) if small else 1


def gpu_indices(option: str) -> list[int] | None:
    """From --device: none for the CPU, and None for every GPU there is."""
    option = option.lower().replace(" ", "")
    if option in ("auto", "cuda"):
        return None
    if option == "cpu":
        return []
    if not re.fullmatch(r"(cuda:)?\d+(,(cuda:)?\d+)*", option):
        raise InputError(f"--device takes auto, cpu, cuda, or GPUs such as cuda:0,cuda:2, not {option!r}.")
    return list(dict.fromkeys(map(int, re.findall(r"\d+", option))))


def local_device_names(option: str, specs: Sequence[RunSpec]) -> list[str]:
    """One name for each worker that `run` would start."""
    wanted = gpu_indices(option)
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        names = []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        listed = list(filter(None, visible.split(",")))
        by_index = [names[int(index)] for index in listed if index.isdecimal() and int(index) < len(names)]
        names = by_index or (names[: len(listed)] if visible.startswith(("GPU-", "MIG-")) else [])
    if wanted is not None:
        names = [names[index] for index in wanted if index < len(names)]
    return names or [cpu_name()] * cpu_lanes(specs)
