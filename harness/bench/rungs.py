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
        """Highest first, without a rung that can take nothing of this model."""
        timed = [self._time(rung) for rung in (RUNGS if self.device != "cpu" else [EAGER])]
        return [own for own in timed if own.times or own.fault]

    def time_switches(self, start: Timed) -> tuple[Timed, list[Timed]]:
        """The best, and all that were tried. Each switch joins those that have gained so far."""
        best, tried = start, []
        if start.rung in (FOLDED, COMPILED):
            for switch in SWITCHES:
                tried.append(self._time(start.rung, (*best.switches, switch)))
                if self._gains(tried[-1].times, best.times):
                    best = tried[-1]
        return best, tried

    def _gains(self, new: Times | None, old: Times | None) -> bool:
        """A run has to save more in its steps than it loses in compiling them."""
        if new is None or old is None:
            return False
        spec, saved = spec_of(self.part, self.profile), old.step - new.step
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
    return {own.rung: own.times.step for own in timed if own.times}


def chosen(timed: list[Timed]) -> Timed:
    """The rung that a run would take: the last, with its fault, if none works."""
    working = [own for own in timed if own.times]
    if lost_timing(seconds_by_rung(timed)):
        return working[1]
    return working[0] if working else timed[-1]
