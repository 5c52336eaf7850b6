"""The benchmark runs, and its arithmetic is right. Nothing here asserts a speed."""

import json
from functools import partial

import pytest
import torch

from harness.base.errors import RunFailed
from harness.bench import Measure, steps
from harness.bench.models import spec_of
from harness.bench.projection import project
from harness.training import fallback
from harness.training.rungs import CAPTURED, COMPILED, FOLDED
from tests.helpers import as_captured


def test_bench_times_our_step_beside_the_baseline(cli, monkeypatch):
    monkeypatch.setattr("harness.bench.steps.SECONDS", 0.1)
    step = json.loads(cli("bench", "ssrl", "--device", "cpu", "--json").out)["measures"][0]
    assert step["what"] == "step"
    assert step["speed_up"] == step["baseline"] / step["ours"]

    measures = []
    for part in ("ssrl", "hiw-regdb"):
        measures.append(Measure(part, "step", "ms", 10))
        for what in ("embedding", "last embedding", "checkpoint", "start-up", "start-up, again"):
            measures.append(Measure(part, what, "ms", 0))
    hours = next(project(measures))
    assert hours.ours == pytest.approx((30 * 83_520 + 41 * 12_900) * 0.01 / 3600)


@pytest.mark.slow
def test_a_rung_is_timed_alone_and_one_that_fails_or_folds_nothing_has_no_time(monkeypatch):
    monkeypatch.setattr(steps, "SECONDS", 0.1)
    monkeypatch.setattr(fallback, "choose_rung", partial(fallback.choose_rung, capture=as_captured))
    monkeypatch.setattr(steps, "inductor", lambda function: 1 / 0)
    spec = spec_of("pmt", "demo")
    cpu = torch.device("cpu")
    assert steps.time_rung(spec, cpu, FOLDED) is None
    assert steps.time_rung(spec, cpu, CAPTURED).fallback == ""
    with pytest.raises(RunFailed, match=r"^division by zero$"):
        steps.time_rung(spec, cpu, COMPILED)
