"""Records a function's work as a CUDA graph, which one launch then repeats."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from harness.base.errors import first_line

Work = Callable[[], Tensor]  # on inputs that are in place
Capture = Callable[[Work, Work | None], Work]
WARMUP_CALLS = 3


class CaptureBroke(Exception):
    """A capture failed half-way. CUDA's state is then unreliable, so the run must go on in a new process."""


@dataclass(frozen=True)
class Replay:
    graph: torch.cuda.CUDAGraph
    output: Tensor  # the same tensor every time

    def __call__(self) -> Tensor:
        self.graph.replay()
        return self.output


def capture_graph(work: Work, beside: Work | None = None) -> Replay:
    """It shares its memory with the graph `beside` it, so copy either's output before the other is replayed."""
    stream = _capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.empty_cache()  # blocks that the eager steps left belong to another stream, and cannot be reused
    try:
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALLS - 1):
                work()
            with _waiting_is_an_error():  # finds most uncapturable code while failing is still harmless
                work()
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    pool = beside.graph.pool() if isinstance(beside, Replay) else None
    try:
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            output = work()
    except Exception as error:
        raise CaptureBroke(first_line(error)) from error
    return Replay(graph, output)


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
            "it waits for the GPU, as .item(), unique, boolean indexing and tensors made from lists do"
        ) from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
