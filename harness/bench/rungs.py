"""Times a method on each rung of a GPU, and with each switch. Each has a process of its own, which a crash ends."""

from typing import NamedTuple

from harness.base.console import say
from harness.base.errors import RunFailed
from harness.bench import Times
from harness.bench.models import spec_of
from harness.bench.projection import RELEASED
from harness.execution.tasks import WorkerContext, explain, take_device
from harness.execution.worker import Worker
from harness.planning.estimates import steps_per_epoch
from harness.runtime.devices import cpu_threads
from harness.training.rungs import COMPILED, EAGER, FOLDED, RUNGS, SWITCHES, lost_timing
lazy from harness.bench import steps  # these two import torch, which only the worker needs
lazy from harness.runtime.environment import device_name, machine_name

LEAST_GAIN = 0.02  # of a step's time; less may be noise


class Timed(NamedTuple):
    rung: str
    switches: tuple[str, ...] = ()
    times: Times | None = None
    fault: str = ""  # why it has no times
    device: str = ""  # its name
    machine: str = ""  # that, and the version of torch

    @property
    def title(self) -> str:
        return " + ".join([self.rung, *self.switches])


class Subject(NamedTuple):
    """A model on a device."""

    context: WorkerContext
    device: str
    part: str
    profile: str

    def time_rungs(self) -> list[Timed]:
        """The highest comes first. A rung that can take nothing of this model is left out."""
        rungs = (EAGER,) if self.device == "cpu" else RUNGS
        timed = [self._time(rung) for rung in rungs]
        return [way for way in timed if way.times or way.fault]

    def time_switches(self, start: Timed) -> tuple[Timed, list[Timed]]:
        """Returns the best, and all that were tried. Each switch joins those that have gained so far."""
        best = start
        tried = []
        if start.rung in (FOLDED, COMPILED):
            for switch in SWITCHES:
                candidate = self._time(start.rung, (*best.switches, switch))
                tried.append(candidate)
                if self._gains(candidate.times, best.times):
                    best = candidate
        return best, tried

    def _gains(self, new: Times | None, old: Times | None) -> bool:
        """A run has to save more in its steps than it loses in compiling them."""
        if new is None or old is None:
            return False
        spec = spec_of(self.part, self.profile)
        saved = old.step - new.step
        count = spec.recipe.epochs * steps_per_epoch(spec, RELEASED)
        return saved > LEAST_GAIN * old.step and count * saved > new.start_up - old.start_up

    def _time(self, rung: str, switches: tuple[str, ...] = ()) -> Timed:
        asked = Timed(rung, switches)
        say(f"Timing {self.part} on {self.device}: {asked.title}.")
        with Worker(self.context) as worker:
            try:
                return worker.call(_time_here, self.device, self.part, self.profile, asked)
            except RunFailed as error:
                return asked._replace(fault=str(error))


def _time_here(_: WorkerContext, device: str, part: str, profile: str, asked: Timed) -> Timed:
    spec = spec_of(part, profile)
    try:
        taken = take_device(device, cpu_threads(spec.recipe))
        times = steps.time_rung(spec, taken, asked.rung, asked.switches)
    except Exception as error:
        return asked._replace(fault=explain(error))
    return asked._replace(times=times, device=device_name(taken), machine=machine_name(taken))


def seconds_by_rung(timed: list[Timed]) -> dict[str, float]:
    return {way.rung: way.times.step for way in timed if way.times}


def chosen(timed: list[Timed]) -> Timed:
    """Picks the rung that a run would take. If none works, that is the last, with its fault."""
    working = [way for way in timed if way.times]
    if lost_timing(seconds_by_rung(timed)):
        return working[1]
    return working[0] if working else timed[-1]
