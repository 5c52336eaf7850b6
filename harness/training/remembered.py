"""What a workspace remembers of a card for a run: which rungs crashed, how fast they were, and their switches."""

import time

from msgspec.structs import replace

from harness.runtime.environment import machine_name
from harness.spec.run import RunSpec
from harness.training.fallback import ChosenRung, choose_on_first_batch
from harness.training.feed import Feed
from harness.training.ladder import inductor, ladder
from harness.training.rungs import timing_name
from harness.training.step import Step
from harness.workspace.records import RungTimes
from harness.workspace.run import Run
from harness.workspace.store import Workspace

FAULTS_LAST = 12 * 3600  # seconds; by the next night, what broke a rung may have been mended


def choose_rung_for_run(
    workspace: Workspace, run: Run, spec: RunSpec, feed: Feed, step: Step, *, compiles: bool
) -> ChosenRung:
    machine = machine_name(step.device)
    name = timing_name(machine, spec)
    known = workspace.rung_times(name) or RungTimes(machine=machine, seconds={})
    chosen = choose_on_first_batch(
        feed,
        step,
        spec.seed,
        ladder(step, inductor if compiles else None, known.switches),
        faults=_recent_faults(run, machine),
        seconds=known.seconds,
        announce=lambda rung: run.note(rung=rung, machine=machine),
    )
    if chosen.seconds:
        workspace.save_rung_times(name, replace(known, seconds=dict(chosen.seconds)))
    return chosen


def _recent_faults(run: Run, machine: str) -> dict[str, str]:
    return {
        fault.rung: fault.reason
        for fault in run.noted().capture_faults
        if fault.machine == machine and time.time() - fault.when < FAULTS_LAST
    }
