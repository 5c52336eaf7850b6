"""Finds the highest rung that passes the self-check on this card and, if it is the folded one, the timing too."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from harness.base.errors import first_line
from harness.evaluation.embedding import Embed
from harness.methods.network import as_written
from harness.runtime.timing import seconds_per_call, synchronize
from harness.spec.run import RunSpec
from harness.training.capture import Capture, CaptureBroke, capture_graph
from harness.training.captured_embedding import CapturedEmbedding
from harness.training.feed import Feed
from harness.training.ladder import Rung
from harness.training.rungs import EAGER, FOLDED, lost_timing
from harness.training.self_check import Advance, SelfCheck, without_dropout
from harness.training.step import Step

TIMING_SECONDS = 2.0  # for each rung
EMBEDDING = "captured embedding"  # tried and lost like a rung, but apart from them


@dataclass(frozen=True)
class ChosenRung:
    advance: Advance
    rung: str = EAGER
    switches: tuple[str, ...] = ()
    embed: Embed | None = None
    fallback: str = ""  # why each higher rung is not used
    seconds: Mapping[str, float] = field(default_factory=dict)  # of a step by rung, if they were timed just now


def may_compile(spec: RunSpec, device: torch.device) -> bool:
    return device.type == "cuda" and spec.precision != "fp32"


def choose_on_first_batch(feed: Feed, step: Step, seed: int, rungs: Sequence[Rung], **options: Any) -> ChosenRung:
    """Puts the seed's first batch in place for `choose_rung`. With no rung to try, the step stays eager."""
    if not rungs:
        return ChosenRung(step)
    next(feed.epoch(seed, 0))
    return choose_rung(step, rungs, **options)


def choose_rung(
    step: Step,
    rungs: Sequence[Rung],
    *,
    capture: Capture = capture_graph,
    faults: Mapping[str, str] | None = None,
    seconds: Mapping[str, float] | None = None,
    announce: Callable[[str], None] = lambda rung: None,
) -> ChosenRung:
    """Needs a batch in place, and a step that has not trained yet. It leaves that as it found it.

    `faults` says, by rung, why not to try it, and `seconds` are those of an earlier timing. `announce` gets each rung
    before it runs, so that a crash of the whole process can be put down to it.
    """
    start = step.snapshot()
    trial = Trial(step, capture, dict(faults or {}), announce)
    rung, advance = trial.highest(rungs, seconds or {})
    step.restore(start)
    embed = None
    if rung.name != EAGER:
        embed = trial.attempt(EMBEDDING, partial(CapturedEmbedding, step, rung, capture, advance))
    announce(rung.name)
    fallback = "; ".join(f"{name}: {fault}" for name, fault in trial.faults.items())
    return ChosenRung(advance, rung.name, rung.switches, embed, fallback, trial.seconds)


@dataclass
class Trial:
    """Tries rungs on one step. Only one of their graphs exists at a time, since two may not fit the card."""

    step: Step
    capture: Capture
    faults: dict[str, str]
    announce: Callable[[str], None]
    seconds: dict[str, float] = field(default_factory=dict)

    @cached_property
    def check(self) -> SelfCheck:
        return SelfCheck(self.step)

    def highest(self, rungs: Sequence[Rung], known_seconds: Mapping[str, float]) -> tuple[Rung, Advance]:
        if len(rungs) > 1 and rungs[0].name == FOLDED:
            if FOLDED not in known_seconds:
                self._time(rungs)
            if reason := lost_timing(self.seconds or known_seconds):
                self.faults[FOLDED] = reason
        for rung in rungs:
            if advance := self.attempt(rung.name, partial(self._checked_capture, rung)):
                return rung, advance
        self.announce(EAGER)
        self.step.compile_with(None)
        return Rung(EAGER), self.step

    def attempt[T](self, name: str, build: Callable[[], T]) -> T | None:
        """Returns None if it fails, now or before. An error that this process cannot go on after is raised."""
        if name in self.faults:
            return None
        self.announce(name)
        gc.collect()  # what an earlier attempt left may hold the card's memory
        try:
            return build()
        except CaptureBroke:
            raise
        except Exception as error:
            synchronize(self.step.device)  # raises again if CUDA is left unusable
            self.faults[name] = first_line(error)
            return None

    def _time(self, rungs: Sequence[Rung]) -> None:
        """Times the first rung and, if it works, the next one that does."""
        first, *below = rungs
        first_seconds = self._seconds_on(first)
        if first_seconds is None:
            return
        for rung in below:
            seconds = self._seconds_on(rung)
            if seconds is not None:
                self.seconds = {first.name: first_seconds, rung.name: seconds}
                return

    def _seconds_on(self, rung: Rung) -> float | None:
        def timed() -> float:
            return seconds_per_call(self._checked_capture(rung), self.step.device, at_least=TIMING_SECONDS)

        return self.attempt(rung.name, timed)

    def _checked_capture(self, rung: Rung) -> Advance:
        step = self.step
        check = self.check  # made on first use, which must come before the step is compiled
        if rung.compiler is not as_written:
            check.require_tight_bounds()
        step.compile_with(rung.compiler, rung.swaps)
        with without_dropout(step.network), rung.checking_kernels(step.dtype):
            check.verify(step, check.eager)
        uncaptured = check.effect_of(step)  # a graph draws the same dropout as the code that it was captured from
        replay = self.capture(step, None)
        check.verify(replay, uncaptured)
        return replay
