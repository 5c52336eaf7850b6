"""The tuned step: compiled, captured as a CUDA graph, and checked. Where that fails, it falls back a rung."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor

from harness.methods.network import Compiler, as_written
from harness.spec.run import RunSpec
from harness.training.feed import Feed
from harness.training.self_check import Advance, SelfCheck, without_dropout
from harness.training.step import Step

WARMUP_STEPS = 3
COMPILED, CAPTURED, EAGER = "compiled and captured", "captured", "eager"
Capture = Callable[[Step], Advance]


class CaptureBroke(Exception):
    """A capture failed half-way. CUDA's state is then unreliable, so the run must go on in a new process."""

    rung = ""


@dataclass(frozen=True)
class Tuned:
    advance: Advance
    rung: str = EAGER
    fallback: str = ""  # why each higher rung was not reached


def inductor(function: Callable[..., Any], options: Mapping[str, bool] | None = None) -> Callable[..., Any]:
    # One worker trains many variants. Past these limits the rest would silently run uncompiled.
    torch._dynamo.config.recompile_limit = 256
    torch._dynamo.config.accumulated_recompile_limit = 4096
    # Backward runs outside autocast. By default it would be compiled as if inside, and lose the losses' fp32.
    torch._functorch.config.backward_pass_autocast = "off"
    return torch.compile(function, dynamic=False, options=dict(options or {}))


def capture_graph(step: Step) -> Advance:
    stream = _capture_stream(step.device)
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.empty_cache()  # blocks that the eager steps left belong to another stream, and cannot be reused
    try:
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_STEPS - 1):
                step()
            with _waiting_is_an_error():  # finds most uncapturable code while failing is still harmless
                step()
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    step.optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            losses = step()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise CaptureBroke(_brief(error)) from error

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay


def step_for(
    spec: RunSpec,
    feed: Feed,
    step: Step,
    *,
    compiler: Compiler | None = inductor,
    known_faults: Mapping[str, str] | None = None,
) -> Tuned:
    """Tuned on a GPU, unless the spec asks for plain fp32. Call it before a checkpoint is restored."""
    if step.device.type != "cuda" or spec.precision == "fp32":
        return Tuned(step)
    step.set_epoch(0)
    next(feed.epoch(spec.seed, 0))
    return tune(step, compiler, capture_graph, known_faults or {})


def tune(step: Step, compiler: Compiler | None, capture: Capture, known_faults: Mapping[str, str]) -> Tuned:
    """Needs a batch in place. Weights, statistics and momentum are left as they were found.

    With no `compiler`, it starts on the second rung. `known_faults` says, by rung, why not to try it.
    """
    start = step.snapshot()
    check, faults, tuned = SelfCheck(step), [], None
    for rung, its_compiler in {COMPILED: compiler, CAPTURED: as_written}.items():
        if its_compiler is None:
            continue
        if rung in known_faults:
            faults.append(f"{rung}: {known_faults[rung]}")
            continue
        try:
            step.compile_with(its_compiler)
            tuned = Tuned(_checked_capture(check, capture), rung, "; ".join(faults))
            break
        except CaptureBroke as error:
            error.rung = rung
            raise
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            faults.append(f"{rung}: {_brief(error)}")
    if tuned is None:
        step.compile_with(None)
    step.restore(start)
    return tuned or Tuned(step, EAGER, "; ".join(faults))


def _checked_capture(check: SelfCheck, capture: Capture) -> Advance:
    with without_dropout(check.step.network):
        check.verify(check.step, check.eager)
    uncaptured = check.effect_of(check.step)  # a graph draws the same dropout as the code that it was captured from
    replay = capture(check.step)
    check.verify(replay, uncaptured)
    return replay


@contextmanager
def _waiting_is_an_error() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise RuntimeError(
            "the step waits for the GPU, as .item(), unique, boolean indexing and tensors made from lists do"
        ) from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _brief(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
