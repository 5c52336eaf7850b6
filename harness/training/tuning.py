"""The tuned step: compiled, captured as a CUDA graph, and checked against an uncaptured one before it is trusted."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor

from harness.methods.network import Compiler
from harness.spec.run import RunSpec
from harness.training.feed import Feed
from harness.training.step import Step

WARMUP_STEPS = 3
LOSS_TOLERANCE = 0.1  # fused kernels round bf16 differently
UPDATE_TOLERANCE = 0.05  # the same kernels, but some sum in no fixed order
Advance = Callable[[], Tensor]


class CaptureBroke(Exception):
    """A capture failed half-way. CUDA's state is then unreliable, so the run must go on in a new process."""


@dataclass(frozen=True)
class Tuned:
    advance: Advance  # takes one step on the batch that is in place, and returns its losses
    compiled: bool = False
    captured: bool = False
    fallback: str = ""  # why it is not both


def inductor(function: Callable[..., Any]) -> Callable[..., Any]:
    # One worker trains many variants. Past these limits the rest would silently run uncompiled.
    torch._dynamo.config.recompile_limit = 256
    torch._dynamo.config.accumulated_recompile_limit = 4096
    # Backward runs outside autocast. By default it would be compiled as if inside, and lose the losses' fp32.
    torch._functorch.config.backward_pass_autocast = "off"
    return torch.compile(function, dynamic=False)


def capture_graph(step: Step) -> Advance:
    stream = _capture_stream(step.device)
    stream.wait_stream(torch.cuda.current_stream())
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
    except Exception as error:
        raise CaptureBroke(f"capturing failed: {_brief(error)}") from error

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay


def step_for(spec: RunSpec, feed: Feed, step: Step, known_fault: str = "") -> Tuned:
    """Tuned on a GPU, unless the spec asks for plain fp32."""
    if step.device.type != "cuda" or spec.precision == "fp32":
        return Tuned(step)
    step.set_epoch(0)
    next(feed.epoch(spec.seed, 0))
    return tune(step, known_fault=known_fault)


def tune(
    step: Step,
    *,
    compiler: Compiler = inductor,
    capture: Callable[[Step], Advance] = capture_graph,
    known_fault: str = "",
) -> Tuned:
    """Needs a batch in place. Weights, statistics and momentum are left as they were found."""
    start = step.snapshot()
    tuned = _tune_from(start, step, compiler, capture, known_fault)
    step.restore(start)
    return tuned


def _tune_from(
    start: dict[str, Any], step: Step, compiler: Compiler, capture: Callable[[Step], Advance], known_fault: str
) -> Tuned:
    def from_start(advance: Advance) -> Tensor:
        step.restore(start)
        torch.manual_seed(0)
        return advance().to("cpu", copy=True)

    with torch.no_grad():
        eager_losses = from_start(step.losses)
    try:
        step.passes = step.network.passes(compiler)
        losses = from_start(step)
        _check_losses(losses, eager_losses)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        step.passes = step.network.passes()
        return Tuned(step, fallback=f"compiling failed: {_brief(error)}")
    if known_fault:
        return Tuned(step, compiled=True, fallback=known_fault)

    uncaptured = step.snapshot()
    try:
        replay = capture(step)
        _check_losses(from_start(replay), losses)
        _check_update(start, step.snapshot(), uncaptured, [name for name, _ in step.network.named_parameters()])
    except (CaptureBroke, torch.OutOfMemoryError):
        raise
    except Exception as error:
        return Tuned(step, compiled=True, fallback=f"capturing failed: {_brief(error)}")
    return Tuned(replay, compiled=True, captured=True)


def _check_losses(found: Tensor, expected: Tensor) -> None:
    if not torch.allclose(found, expected, rtol=LOSS_TOLERANCE, atol=LOSS_TOLERANCE * abs(expected[0].item()) / 10):
        raise ArithmeticError(f"its losses were {found.tolist()}, not {expected.tolist()}")


def _check_update(start: dict[str, Any], found: dict[str, Any], expected: dict[str, Any], names: list[str]) -> None:
    def apart(a: dict[str, Any], b: dict[str, Any]) -> float:
        return float(torch.stack([(a["tensors"][name] - b["tensors"][name]).norm() for name in names]).norm())

    error, update = apart(found, expected), apart(expected, start)
    if not error <= UPDATE_TOLERANCE * update:
        raise ArithmeticError(f"its update of size {update:.3g} was off by {error:.3g}")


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
