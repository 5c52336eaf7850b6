"""What the manual tells a user to do."""

import json
import shlex

import pytest

from tests.filled import results_of
from tests.helpers import PROJECT, SHORT, finish, start, states

EXAMPLE = PROJECT / "examples/centre_loss.py"


def assert_learns(workspace, rows):
    cells = json.loads((workspace.reports / "results.json").read_text())["cells"]
    trained = [cell for cell in cells if cell["metric"] == "map" and cell["reproduced"] is not None]
    assert len(trained) == rows
    for cell in trained:
        assert cell["reproduced"] >= max(25, 3 * cell["chance"], cell["untrained"]), cell["row"]
        assert cell["profile"] == "demo"
        assert cell["verdict"] is None


def test_the_demo_learns_says_what_it_is_and_trains_nothing_twice(cli, workspace):
    first = cli("run", "ssrl/table3", "--row", "base", "--device", "cpu")
    assert first.code == 0
    assert "Not a reproduction" in first.out
    assert "58.69" in first.out
    assert_learns(workspace, rows=1)
    logs = [run.log_file.read_text() for run in workspace.runs()]
    assert cli("run", "ssrl/table3", "--row", "Base").out == first.out
    assert [run.log_file.read_text() for run in workspace.runs()] == logs


@pytest.mark.slow
def test_every_row_of_the_demos_table_3_learns(cli, workspace):
    assert cli("run", "table3").code == 0
    assert_learns(workspace, rows=13)


def test_an_own_method_is_trained_reported_exported_and_scored(cli, workspace, manifest):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    assert cli("run", "mine/table1", "--plugin", EXAMPLE, "--dataset", manifest, *SHORT).code == 0
    assert cli("report").code == 0  # without the plugin
    assert "With the pull" in (workspace.reports / "results.json").read_text()

    run = workspace.runs()[1]
    repeated = shlex.split(run.record.command)[4:]
    (planned,) = json.loads(cli("plan", *repeated, "--json").out)["runs"]
    assert planned["id"] == run.id
    assert planned["state"] == "finished"

    assert cli("export-weights", run.id[:-3], "mine.safetensors").code == 0
    assert cli("export-weights", run.id, "mine.safetensors").code == 2
    for name, images in {"listed.npz": ["--dataset", manifest], "found.npz": ["--folder", manifest.parent]}.items():
        assert cli("embed", "mine.safetensors", name, "--plugin", EXAMPLE, *images).code == 0
        scored = json.loads(cli("score", name, "--dataset", manifest, "--protocol", "i2v", "--json").out)
        assert scored["map"] == pytest.approx(run.result().scores["i2v"].map, abs=0.5)


@pytest.mark.slow
def test_table_6_is_counted_and_judged_with_no_data(cli, workspace):
    assert cli("run", "ssrl/table6", "--profile", "paper", "--device", "cpu").code == 0
    cells = {(c["row"], c["metric"]): c for c in results_of(workspace)["cells"] if c["artifact"] == "ssrl/table6"}
    assert cells["Base", "params_m"]["reproduced"] == pytest.approx(54.527104)
    assert cells["Ours", "gmacs"]["verdict"] == "reproduced"
    assert cells["Ours", "params_m"]["verdict"] == "higher"
    assert cells["Ours", "params_one_classifier_m"]["verdict"] == "reproduced"
    assert cells["Base", "params_m"]["qualifier"] == "fitted"
    assert cells["AGW", "images_per_second"]["reproduced"] > 0
    assert cli("report", "--check").code == 0  # one of the two readings of 84.33M holds


@pytest.mark.slow
def test_the_assumptions_are_trained_and_set_against_our_reading(cli, workspace, manifest):
    assert cli("run", "assumptions", "--dataset", manifest, *SHORT[:4], "--set", "epochs=1", *SHORT[6:]).code == 0
    assert states(workspace) == ["finished"] * 12
    outcomes = {(*run.history()[-1].losses.values(), run.features_file.read_bytes()) for run in workspace.runs()}
    assert len(outcomes) == 12
    shares = {run.label: run.history()[-1].active for run in workspace.runs()}
    assert shares["ssrl/assumptions Our reading"]["identity"] == 1
    assert shares["ssrl/assumptions Our reading"]["isl"] < 1
    (page,) = workspace.reports.glob("demo-*-ssrl-assumptions.html")
    assert "ISL with margin 0" in page.read_text()


def test_a_users_own_reports_or_ablations_file_hides_nothing_of_ours(workspace, tmp_path):
    for name in ("reports", "ablations", "paper_tables"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('mine')")
    assert "Report: " in finish(start(workspace, "report", cwd=tmp_path))


def test_the_shell_completes_targets(cli, monkeypatch):
    monkeypatch.setattr("__main__.__package__", None)  # or under `python -m pytest` the program is named after that
    monkeypatch.setenv("_HARNESS_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "harness run hiw/tab")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert cli().out.split() == [f"hiw/table{n}" for n in range(1, 6)]
