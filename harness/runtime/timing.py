"""Timing work on a device that runs ahead of the host."""

import time
from collections.abc import Callable

import torch


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_per_call(call: Callable[[], object], device: torch.device, *, at_least: float = 1.0) -> float:
    """After one call to warm up."""
    call()
    synchronize(device)
    started, calls, burst = time.perf_counter(), 0, 1
    while (elapsed := time.perf_counter() - started) < at_least or not calls:
        for _ in range(burst):
            call()
        synchronize(device)
        calls, burst = calls + burst, min(2 * burst, 32) if device.type == "cuda" else 1
    return elapsed / calls
