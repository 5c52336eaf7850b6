"""What the manual tells a user to do."""

import json
import shlex

import pytest

from tests.helpers import PROJECT, SHORT

EXAMPLE = PROJECT / "examples/centre_loss.py"


def assert_learns(workspace, rows):
    cells = json.loads((workspace.reports / "results.json").read_text())["cells"]
    trained = [cell for cell in cells if cell["metric"] == "map" and cell["reproduced"] is not None]
    assert len(trained) == rows
    for cell in trained:
        assert cell["reproduced"] >= max(25, 3 * cell["chance"], cell["untrained"]), cell["row"]
        assert (cell["profile"], cell["verdict"]) == ("demo", None)


def test_the_demo_learns_says_what_it_is_and_trains_nothing_twice(cli, workspace):
    first = cli("run", "table3", "--row", "base", "--device", "cpu")
    assert (first.code, "Not a reproduction" in first.out, "58.69" in first.out) == (0, True, True)
    assert_learns(workspace, rows=2)
    logs = [run.log_file.read_text() for run in workspace.runs()]
    assert cli("run", "table3", "--row", "Base").out == first.out
    assert [run.log_file.read_text() for run in workspace.runs()] == logs


@pytest.mark.slow
def test_every_row_of_the_demos_table_3_learns(cli, workspace):
    assert cli("run", "table3").code == 0
    assert_learns(workspace, rows=13)


def test_an_own_method_is_trained_reported_exported_and_scored(cli, workspace, manifest):
    own = ("--plugin", EXAMPLE, "--dataset", manifest)
    assert len(EXAMPLE.read_text().splitlines()) < 60
    assert cli("run", "mine/table1", *own, *SHORT).code == 0
    assert cli("report").code == 0  # without the plugin
    assert "With the pull" in (workspace.reports / "results.json").read_text()

    run = workspace.runs()[1]
    repeated = shlex.split(run.record.command)[4:]
    assert [(r["id"], r["state"]) for r in json.loads(cli("plan", *repeated, "--json").out)["runs"]] == [
        (run.id, "finished")
    ]

    assert cli("export-weights", run.id[:-3], "mine.safetensors").code == 0
    assert cli("export-weights", run.id, "mine.safetensors").code == 2
    for name, images in {"listed.npz": ["--dataset", manifest], "found.npz": ["--folder", manifest.parent]}.items():
        assert cli("embed", "mine.safetensors", name, "--plugin", EXAMPLE, *images).code == 0
        scored = json.loads(cli("score", name, "--dataset", manifest, "--protocol", "i2v", "--json").out)
        assert scored["map"] == pytest.approx(run.result().scores["i2v"].map, abs=0.5)


def test_the_shell_completes_targets(cli, monkeypatch):
    for name, value in {
        "_HARNESS_COMPLETE": "complete_bash",
        "COMP_WORDS": "harness run hiw/tab",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert cli().out.split() == [f"hiw/table{n}" for n in range(1, 6)]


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
    assert hours.ours == pytest.approx((19 * 83_520 + 15 * 12_900) * 0.01 / 3600)
