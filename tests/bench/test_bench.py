"""The benchmark runs, and its arithmetic is right. Nothing here asserts a speed."""

import json

import pytest


def test_bench_times_our_step_beside_the_baseline(cli, monkeypatch):
    from harness.bench import Measure
    from harness.bench.projection import project

    monkeypatch.setattr("harness.bench.steps.SECONDS", 0.1)
    step = json.loads(cli("bench", "ssrl", "--device", "cpu", "--json").out)["measures"][0]
    assert (step["what"], step["speed_up"]) == ("step", step["baseline"] / step["ours"])

    steps_only = {"step": 10, "embedding": 0, "checkpoint": 0, "start-up": 0}
    hours = next(
        project([Measure(p, what, "ms", ms) for p in ("ssrl", "hiw-regdb") for what, ms in steps_only.items()])
    )
    assert hours.ours == pytest.approx((38 * 83_520 + 32 * 12_900) * 0.01 / 3600)
