"""What each rung does to a step."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch._functorch.config

from harness.kernels import Swap
from harness.methods.network import Compiler, as_written
from harness.training.rungs import CAPTURED, COMPILED, FOLDED, STEM_ON_CELLS
from harness.training.step import Step
lazy from harness.kernels import swap  # these two need Triton, which not every build of torch has
lazy from harness.kernels.check import checking_kernels


class Rung(NamedTuple):
    name: str
    compiler: Compiler | None = None
    swaps: Sequence[Swap] = ()
    switches: tuple[str, ...] = ()

    def checking_kernels(self, dtype: torch.dtype) -> AbstractContextManager[object]:
        return checking_kernels(dtype) if self.name == FOLDED else nullcontext()


def inductor(function: Callable[..., Any], options: Sequence[str] = ()) -> Callable[..., Any]:
    # One worker trains many variants. Past these limits the rest would silently run uncompiled.
    torch._dynamo.config.recompile_limit = 256
    torch._dynamo.config.accumulated_recompile_limit = 4096
    # Backward runs outside autocast. By default it would be compiled as if inside, and lose the losses' fp32.
    torch._functorch.config.backward_pass_autocast = "off"
    return torch.compile(function, dynamic=False, options=dict.fromkeys(options, True))


def ladder(step: Step, compiler: Callable[..., Any] | None, switches: Mapping[str, tuple[str, ...]]) -> list[Rung]:
    """Lists the rungs above the eager one, highest first. With no `compiler` there is one. `switches` are by rung."""
    captured = Rung(CAPTURED, as_written)
    if compiler is None:
        return [captured]
    if not find_spec("triton"):
        return [Rung(COMPILED, compiler), captured]  # which fails, and says why

    def compiled(name: str, swaps: list[Swap]) -> Rung:
        chosen = switches.get(name, ())
        swaps = swaps + swap.summed_wavelets(step.network)
        if STEM_ON_CELLS in chosen:
            swaps += swap.stems_on_cells(step.network)
        options = [switch for switch in chosen if switch != STEM_ON_CELLS]
        return Rung(name, partial(compiler, options=options) if options else compiler, swaps, chosen)

    rungs = [compiled(COMPILED, []), captured]
    if folds := swap.folded(step.network, step.dtype):
        rungs.insert(0, compiled(FOLDED, folds))
    return rungs
