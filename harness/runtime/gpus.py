"""Which GPUs this torch can train on, and why not the others."""

from harness.base.errors import InputError
from harness.runtime.devices import gpu_indices


def usable_devices(option: str) -> list[str]:
    import torch

    wanted = gpu_indices(option)
    count = torch.cuda.device_count() if wanted != [] and torch.cuda.is_available() else 0
    if (wanted and max(wanted) >= count) or (option.lower() == "cuda" and not count):
        raise InputError(f"--device {option} is not here: torch sees {count} GPUs. Leave it out, or use --device cpu.")
    return [f"cuda:{index}" for index in (range(count) if wanted is None else wanted)] or ["cpu"]
