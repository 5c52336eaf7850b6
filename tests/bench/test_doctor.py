import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness import HIW
from harness.base.errors import WorkerDied
from harness.bench import Times, doctor, measures, rungs, steps
from harness.bench.models import spec_of
from harness.data.sources import Sources
from harness.execution.tasks import WorkerContext
from harness.runtime.devices import Card
from harness.runtime.environment import machine_name
from harness.runtime.gpus import Gpu
from harness.training.rungs import CAPTURED, COMPILED, EAGER, FOLDED, lost_timing, timing_name


class Here:
    """A worker in this process."""

    def __init__(self, context):
        self.call = lambda task, *arguments: task(context, *arguments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.fixture(autouse=True)
def workers_in_this_process(monkeypatch):
    for module in (doctor, rungs):
        monkeypatch.setattr(module, "Worker", Here)


@pytest.mark.slow
def test_on_a_cpu_it_times_the_demo_and_names_no_path(cli, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "SECONDS", 0.1)
    monkeypatch.setattr("harness.data.masks.sam.load_sam", lambda device: None)
    (tmp_path / "resnet.pth").write_text("a web page")
    assert json.loads(cli("plan", "table3", "--device", "cpu", "--json").out)["seconds"] is None
    done = cli("doctor", "--device", "cpu", "--weights", "resnet.pth", "--json")
    checks = {check["check"]: check["status"] for check in json.loads(done.out)["checks"]}
    assert done.code == 1
    assert checks["GPU"] == "warning"
    assert checks["ResNet-50"] == "failed"
    assert checks["hiw-sysu on cpu"] == "ok"
    assert str(tmp_path) not in done.out
    assert json.loads(cli("plan", "table3", "--device", "cpu", "--json").out)["seconds"] > 0


def fake_gpu(monkeypatch, time_rung):
    card = Card("H100", "GPU-0", "580.1", 79.0)
    gpus = [Gpu("cuda:0", "H100", card, ""), Gpu("cuda:1", "V100", None, "old")]
    monkeypatch.setattr(doctor, "survey", lambda _: gpus)
    monkeypatch.setattr(doctor, "_downloads", lambda context: [])
    monkeypatch.setattr(rungs, "take_device", lambda *_: torch.device("cpu"))
    monkeypatch.setattr(rungs, "device_name", lambda device: "H100")
    monkeypatch.setattr(steps, "time_rung", time_rung)
    return card


def time_rung(spec, device, rung, switches=()):
    """SSRL gains from folding. HIW-Net's folded rung is slower on RegDB, and crashes on SYSU-MM01."""
    assert spec.recipe.backbone_width == 64
    if (spec.method.name, spec.dataset, rung) == ("hiw", "sysu", FOLDED):
        raise WorkerDied("The worker process was killed by SIGSEGV.", is_a_crash=True)
    step = {FOLDED: 0.011 if spec.method.name == "ssrl" else 0.015, COMPILED: 0.014, CAPTURED: 0.02, EAGER: 0.05}[rung]
    # The first is worth taking, the second is within noise, and the third is not worth its 400 s of compiling.
    gains = {"stem_on_cells": 0.001, "combo_kernels": 0.0001, "coordinate_descent_tuning": 0.001}
    if "conv_1x1_as_mm" in switches:
        raise RuntimeError("no luck")
    start_up = 500 if "coordinate_descent_tuning" in switches else 100
    return Times(step - sum(map(gains.get, switches)), 0.001, 3.0, 0.004, start_up, 5, 0.5)


def test_on_a_gpu_it_times_each_rung_and_switch_and_runs_and_plan_use_that(cli, workspace, monkeypatch):
    card = fake_gpu(monkeypatch, time_rung)
    workspace.create()
    _, listed = doctor.examine(WorkerContext(workspace, Sources(Path())), None)
    findings = {check: (status, detail) for check, status, detail in listed}
    assert [findings[name][0] for name in ("cuda:0", "cuda:1")] == ["ok", "failed"]
    passed = "in 3.0 GiB, {}, and passed the self-check."
    assert findings["ssrl on cuda:0"] == ("ok", f"10.0 ms a step, {passed.format('folded + stem_on_cells')}")
    assert findings["ssrl on cuda:0, eager"] == ("ok", "50.0 ms a step, after 100 s to start.")
    assert findings["ssrl on cuda:0, folded + stem_on_cells + conv_1x1_as_mm"] == ("warning", "RuntimeError: no luck")
    assert findings["hiw-regdb on cuda:0"][1].startswith("13.0 ms a step, in 3.0 GiB, compiled and captured + stem")
    assert findings["hiw-sysu on cuda:0"] == ("warning", f"14.0 ms a step, {passed.format(COMPILED)}")
    assert findings["hiw-sysu on cuda:0, folded"] == ("warning", "The worker process was killed by SIGSEGV.")

    another_row = replace(spec_of("hiw-regdb", "paper"), method=HIW(shape=False), seed=1, trial=2)
    known = workspace.rung_times(timing_name(machine_name(torch.device("cpu")), another_row))
    assert known.switches == {COMPILED: ("stem_on_cells",)}
    assert lost_timing(known.seconds) == "a step took 15.0 ms, against 14.0 ms when compiled and captured"

    monkeypatch.setattr("harness.runtime.devices.visible_cards", lambda: [card])
    monkeypatch.setattr(Sources, "fingerprint", lambda *_: "data")
    planned = json.loads(cli("plan", "ssrl/table4", "--profile", "paper", "--json").out)
    each = 83_520 * 0.01 + 100 + (6_775 + 3_803) * (19 * 0.001 + 0.004) + 60 * 0.5
    assert round(planned["seconds"]) == round(3 * 2 * each)
    assert "leaves out 6 runs" in cli("plan", "ssrl/table2", "--profile", "paper").out


def test_bench_prints_each_rung_and_switch(workspace, monkeypatch):
    fake_gpu(monkeypatch, time_rung)
    monkeypatch.setattr(measures, "time_plain", lambda *_: Times(0.06, 0.002, 9.0))
    context = WorkerContext(workspace, Sources(Path()))
    gpu = torch.device("cuda", 0)
    measured = {measure.what: measure for measure in measures.measure_model(context, "hiw-regdb", "paper", gpu)}
    assert measured["step"].ours == 14
    assert measured["step"].note == COMPILED
    assert [measured[f"step, {rung}"].ours for rung in (FOLDED, COMPILED, CAPTURED, EAGER)] == [15, 14, 20, 50]
    default, stem, *_ = measures.measure_candidates(context, "paper", gpu)
    assert default.note.startswith("best: folded + stem_on_cells. What failed: ")
    assert stem.what == "ssrl, folded + stem_on_cells"
    assert stem.speed_up == pytest.approx(1.1)
