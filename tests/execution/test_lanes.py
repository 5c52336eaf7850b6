"""The queue's choices when devices fail, with workers that only pretend."""

import multiprocessing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.execution import queue
from harness.execution.queue import Lane, Queue
from harness.execution.tasks import Outcome
from harness.planning.plan import PlannedRun


def work(devices, count, outcome_of):
    """Returns each attempt as its device and run, and how each run ended."""
    attempts = []
    ended = {}

    class Pretender:
        process = SimpleNamespace(is_alive=lambda: True)

        def __init__(self, context):
            self.connection, self.workers_end = multiprocessing.Pipe()

        def start(self, task, device, run):
            attempts.append((device, run))
            self.workers_end.send(outcome_of(device, run))

        def result(self):
            return self.connection.recv()

        def stop(self):
            pass

    free = SimpleNamespace(is_locked=lambda: False)
    runs = [PlannedRun(SimpleNamespace(id=n, needed_run=""), free, None, "") for n in range(count)]
    progress = SimpleNamespace(show=list, ended=lambda task, outcome: ended.update({task.spec.id: outcome.state}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "Worker", Pretender)
        Queue(None, [Lane(device) for device in devices], progress, lambda: None).work(runs, [], float("inf"))
    return attempts, [ended[n] for n in range(count)]


def failing_if(condition):
    def outcome_of(device, run):
        if condition(device, run):
            return Outcome("failed", "Out of memory.", may_be_the_device=True)
        return Outcome("finished")

    return outcome_of


@given(st.sets(st.sampled_from("abcd"), max_size=3))
def test_full_gpus_are_dropped_and_their_runs_go_to_the_others(full):
    attempts, states = work("abcd", 34, failing_if(lambda device, run: device in full))
    assert states == ["finished"] * 34
    tried = [device for device, _ in attempts]
    for device in full:
        assert tried.count(device) == 2


@given(st.sets(st.integers(0, 11)), st.sampled_from(["a", "ab", "abc"]))
def test_runs_that_fail_everywhere_cost_no_device_and_no_other_run(faulty, devices):
    attempts, states = work(devices, 30, failing_if(lambda device, run: run in faulty))
    assert states == ["failed" if run in faulty else "finished" for run in range(30)]
    assert {device for device, run in attempts if run > 20} == set(devices)


def test_a_diverged_run_and_a_cpus_runs_are_not_tried_twice():
    assert len(work("ab", 4, lambda *_: Outcome("failed", "It diverged."))[0]) == 4
    assert len(work(["cpu", "cpu"], 4, failing_if(lambda *_: True))[0]) == 4
