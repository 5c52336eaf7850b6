import json
from pathlib import Path

import torch

from harness.bench import doctor, steps
from harness.data.sources import Sources
from harness.execution.tasks import WorkerContext
from harness.runtime.devices import Card
from harness.runtime.gpus import Gpu
from harness.training.tuning import CAPTURED, COMPILED, CaptureBroke


class Here:
    """A worker in this process."""

    def __init__(self, context):
        self.call = lambda task, *arguments: task(context, *arguments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def test_on_a_cpu_it_times_the_demo_and_names_no_path(cli, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "Worker", Here)
    monkeypatch.setattr(steps, "SECONDS", 0.1)
    monkeypatch.setattr("harness.data.masks.sam.load_sam", lambda device: None)
    (tmp_path / "resnet.pth").write_text("a web page")
    assert json.loads(cli("plan", "table3", "--device", "cpu", "--json").out)["seconds"] is None
    done = cli("doctor", "--device", "cpu", "--weights", "resnet.pth", "--json")
    checks = {check["check"]: check["status"] for check in json.loads(done.out)["checks"]}
    assert (done.code, checks["GPU"], checks["ResNet-50"], checks["hiw-sysu on cpu"]) == (1, "warning", "failed", "ok")
    assert str(tmp_path) not in done.out
    assert json.loads(cli("plan", "table3", "--device", "cpu", "--json").out)["seconds"] > 0


def test_on_a_gpu_it_steps_down_a_broken_rung_and_plan_gives_hours(cli, workspace, monkeypatch):
    card, tried = Card("H100", "GPU-0", "580.1", 79.0), []

    def time_tuned(spec, device, known_faults):
        tried.append((spec.method.name, spec.recipe.backbone_width))
        if spec.method.name == "hiw" and not known_faults:
            broke = CaptureBroke("half-way")
            broke.rung = COMPILED
            raise broke
        rung = CAPTURED if known_faults else COMPILED
        return steps.Times(0.01, 0.001, 3.0, 100, 0.5, rung, "; ".join(known_faults.values()))

    monkeypatch.setattr(doctor, "Worker", Here)
    monkeypatch.setattr(
        doctor, "survey", lambda _: [Gpu("cuda:0", "H100", card, ""), Gpu("cuda:1", "V100", None, "old")]
    )
    monkeypatch.setattr(doctor, "take_device", lambda *_: torch.device("cpu"))
    monkeypatch.setattr(doctor, "_downloads", lambda context: [])
    monkeypatch.setattr(steps, "time_tuned", time_tuned)
    monkeypatch.setattr("harness.runtime.environment.device_name", lambda device: "H100")
    workspace.create()
    findings = {f.check: f for f in doctor.examine(WorkerContext(workspace, Sources(Path())), None)[1]}
    assert [findings[name].status for name in ("cuda:0", "cuda:1", "ssrl on cuda:0")] == ["ok", "failed", "ok"]
    assert findings["hiw-regdb on cuda:0"][1:] == (
        "warning",
        "10.0 ms a step, in 3.0 GiB, captured, and passed the self-check. What failed: half-way",
    )
    assert tried == [("ssrl", 64)] + [("hiw", 64)] * 4

    monkeypatch.setattr("harness.runtime.devices.visible_cards", lambda: [card])
    monkeypatch.setattr(Sources, "fingerprint", lambda *_: "data")
    planned = json.loads(cli("plan", "ssrl/table4", "--profile", "paper", "--json").out)
    each = 83_520 * 0.01 + 100 + 12 * (6_775 + 3_803) * 0.001 + 60 * 0.5
    assert round(planned["seconds"]) == round(3 * 2 * each)
    assert "leaves out 6 runs" in cli("plan", "ssrl/table2", "--profile", "paper").out
