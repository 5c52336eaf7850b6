"""What a run was trained with, for its record."""

import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from harness.runtime.devices import cpu_name
from harness.workspace.records import Environment


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def machine_name(device: torch.device) -> str:
    """A step's speed and faults are remembered under this name."""
    return f"{device_name(device)}, torch {torch.__version__}"


def describe_environment(device: torch.device, dtype: torch.dtype) -> Environment:
    return Environment(
        device=device_name(device),
        precision=str(dtype).removeprefix("torch."),
        threads=torch.get_num_threads(),
        system=platform.platform(terse=True),
        python=platform.python_version(),
        harness=_version("vireid-harness"),
        torch=_version("torch"),
        torchvision=_version("torchvision"),
        numpy=_version("numpy"),
        pillow=_version("pillow"),
        commit=_commit(),
    )


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    except OSError, subprocess.SubprocessError:
        return None
