"""What the manual tells a user to do."""

import json
import shlex

import pytest

from harness.base.errors import InputError
from harness.methods.ssrl import SSRL
from harness.planning.catalog import Catalog
from harness.workspace.clean import superseded_runs
from harness.workspace.store import Workspace
from tests.filled import filled, report_of
from tests.helpers import PROJECT, SHORT, states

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
    repeated = shlex.split(run.record["command"])[4:]
    assert [(r["id"], r["state"]) for r in json.loads(cli("plan", *repeated, "--json").out)["runs"]] == [
        (run.id, "finished")
    ]

    assert cli("export-weights", run.id[:-3], "mine.safetensors").code == 0
    assert cli("export-weights", run.id, "mine.safetensors").code == 2
    for name, images in {"listed.npz": ["--dataset", manifest], "found.npz": ["--folder", manifest.parent]}.items():
        assert cli("embed", "mine.safetensors", name, "--plugin", EXAMPLE, *images).code == 0
        scored = json.loads(cli("score", name, "--dataset", manifest, "--protocol", "i2v", "--json").out)
        assert scored["map"] == pytest.approx(run.read("result")["scores"]["i2v"]["map"], abs=0.5)


def plugin_method(tmp_path, name, text):
    (file := tmp_path / f"{name}.py").write_text(text.replace("centre-pull", name))
    return Catalog([file]).artifacts["mine/table1"].rows[0].method


def test_editing_a_methods_code_gives_new_runs_but_editing_its_table_does_not(tmp_path, monkeypatch):
    def revision(number, text):
        monkeypatch.setattr("harness.spec.method.Method.known", {})
        (tmp_path / str(number)).mkdir()
        return plugin_method(tmp_path / str(number), "edited", text).revision

    text = EXAMPLE.read_text()
    original = revision(0, text)
    assert revision(1, text.replace("The pull helps", "It helps") + "# a comment\n") == original
    assert revision(2, text.replace(".square().mean()", ".abs().mean()")) != original


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('    name = "centre-pull"\n', "", "needs @dataclass"),
        ("centre-pull", "ssrl", "'ssrl' is taken"),
        ('"all indoor"', '"all indor"', r"line \d+: InputError: .* Did you mean 'indoor'"),
    ],
)
def test_a_faulty_plugin_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plugin_method(tmp_path, f"faulty{len(old)}", EXAMPLE.read_text().replace(old, new))


def test_a_plugin_can_come_from_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "installed_method.py").write_text(EXAMPLE.read_text().replace("centre-pull", "installed"))
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness.plugins]\nmine = installed_method\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [artifact.id for artifact in Catalog().select(["mine"])] == ["mine/table1"]


def test_workspaces_from_two_machines_merge(cli, workspace, tmp_path):
    other, both = Workspace(tmp_path / "other"), Workspace(tmp_path / "both")
    for filling, target, seeds in ((workspace, "ssrl/table3", 1), (other, "ssrl/table3", 2), (other, "hiw/table4", 1)):
        for place in (filling, both):
            filled(place, target, seeds=seeds)
    assert "8 copied, 5 already here" in cli("merge", other.root).out
    assert states(workspace) == ["finished"] * 13
    assert report_of(workspace).to_json() == report_of(both).to_json()


def test_clean_spares_an_outdated_run_until_its_replacement_has_finished(workspace, monkeypatch):
    filled(workspace, "ssrl/table4", seeds=2)
    monkeypatch.setattr(SSRL, "revision", 2)
    filled(workspace, "ssrl/table4", seeds=0)
    assert superseded_runs(workspace) == []
    filled(workspace, "ssrl/table4", seeds=1)
    old = [run.record["spec"] for run in superseded_runs(workspace)]
    assert [(spec["method"]["revision"], spec["seed"]) for spec in old] == [(1, 0)] * 3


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
