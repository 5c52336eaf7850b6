"""Timing work on a device that runs ahead of the host."""

import time
from collections.abc import Callable

import torch


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_per_call(call: Callable[[], object], device: torch.device, *, at_least: float = 1.0) -> float:
    """The timing starts after one call to warm up."""
    call()
    synchronize(device)
    started = time.perf_counter()
    calls = 0
    burst = 1
    while (elapsed := time.perf_counter() - started) < at_least or not calls:
        for _ in range(burst):
            call()
        synchronize(device)
        calls += burst
        if device.type == "cuda":
            burst = min(2 * burst, 32)
    return elapsed / calls
