"""The index's answer, and the commands that pages print."""

import html
import json
import re
import shlex
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from harness.verdicts.statistics import Effect
from reports.render.layout import Forest
from tests.filled import filled, report_of, text_of, trained_by_magic, with_troubles
from tests.helpers import CATALOG, finish, start, states
from tests.verdicts.test_papers import off_by, trained


def commands_on(file):
    """Gives each command on a page as its words after `run`."""
    commands = re.findall(r'<code class="command">(.*?)</code>', file.read_text())
    return [shlex.split(html.unescape(command))[4:] for command in commands]


def planned(cli, words):
    done = cli("plan", *words, "--json")
    assert done.code == 0, (words, done.err)
    return json.loads(done.out)


def left(plan):
    return {run["id"] for run in plan["runs"] if run["state"] not in ("finished", "collapsed")}


def unfinished(page):
    return {run.id for run in page.runs if run.state != "finished"}


def artifacts_in(plan):
    return {name for run in plan["runs"] for name in run["artifacts"]}


def methods_that_train(artifact):
    """A rival trains only when it is asked for, and a table of costs trains nothing."""
    if not (artifact.datasets and artifact.rows):
        return set()
    return {row.method.name for row in CATALOG.artifacts[artifact.id].rows if row.method and row.role != "rival"}


@pytest.mark.slow
def test_a_real_night_that_is_stopped_shows_its_true_state_and_the_command_that_goes_on(workspace, manifest, cli):
    words = ("ssrl/table4", "--dataset", manifest, "--profile", "demo", "--device", "cpu", "--set", "epochs=9000")
    soon = f"{datetime.now() + timedelta(seconds=25):%H:%M:%S}"
    finish(start(workspace, "run", *words, "--set", "steps_per_epoch=1", "--seeds", 3, "--until", soon))
    interrupted = states(workspace).count("interrupted")
    assert interrupted > 0
    index = text_of(workspace.reports / "index.html")
    assert "9 runs to train" in index
    assert "complete" not in index
    assert f"0 of 9 runs finished, {interrupted} interrupted" in index
    goes_on = commands_on(workspace.reports / "index.html")[0]
    assert left(planned(cli, goes_on)) == {run.id for run in workspace.runs()}


def test_every_printed_command_plans_the_runs_that_its_page_promised(workspace, cli, monkeypatch, tmp_path):
    data = tmp_path / "my data"
    data.mkdir()
    trained_by_magic(monkeypatch, lambda spec: 50 + spec.seed / 10, most=12)
    assert cli("run", "table3", "--data-root", "my data", "--seeds", 3).code == 0
    trained_by_magic(monkeypatch, most=1)
    cli("run", "ssrl/table1", "--data-root", data, "--row", "SSRL", "--dataset", "sysu", "--profile", "quick")
    cli("run", "ssrl/table4", "--data-root", data, "--row", "Dual-Branch", "--set", "stripes=2,3")
    monkeypatch.chdir(data)
    report = report_of(workspace)

    index = text_of(workspace.reports / "index.html")
    assert re.findall(r"(\d+) runs? to train , for", index) == ["27", "1"]
    assert [len(left(planned(cli, words))) for words in commands_on(workspace.reports / "index.html")] == [27, 1]
    assert "for one worker (a GPU)" in index

    seen = set()
    for page in report.pages:
        file = workspace.reports / f"{page.name}.html"
        promised = re.search(r"(\d+) runs? to train", text_of(file))
        for number, words in enumerate(commands_on(file)):
            plan = planned(cli, words)
            assert plan["profile"] == page.request.setting.profile, words
            assert plan["blocked"] == [], words
            if "--reading" in words:
                seen.add("reading")
                assert artifacts_in(plan) == {page.artifact.id}
                assert left(plan).isdisjoint(run.id for run in page.runs)
            elif words[0] == "assumptions":
                seen.add("assumptions")
            elif number == 0 and promised:
                seen.add("goes on")
                assert left(plan) == unfinished(page)
                assert len(left(plan)) == int(promised[1])
            else:
                seen.add("whole")
                datasets = set(page.artifact.datasets) if page.artifact.rows else set()
                assert artifacts_in(plan) <= {page.artifact.id}
                assert {run["dataset"] for run in plan["runs"]} == datasets
                assert {run["method"]["name"] for run in plan["runs"]} == methods_that_train(page.artifact)
    assert seen == {"reading", "assumptions", "goes on", "whole"}

    for run in workspace.runs()[::7]:
        (words,) = commands_on(workspace.reports / f"run-{run.id}.html")
        runs = planned(cli, words)["runs"]
        assert len({json.dumps(entry["method"]) for entry in runs}) == 1
        assert runs[-1]["id"] == run.id


def test_the_index_answers_for_each_paper_and_counts_as_check_does(workspace, cli, monkeypatch):
    monkeypatch.setattr("reports.render.plots.save_all", lambda charts: None)
    trained(workspace, "ssrl/table3", off_by({"Base+DB+IAL": -5}), seeds=3)
    trained(workspace, "ssrl/table4", seeds=3)
    checked = cli("report", "--check").out
    index = text_of(workspace.reports / "index.html")
    assert "Its headline, 72.68 Rank-1 on SYSU-MM01, all search, is reproduced (ours is 72.68" in index
    assert "Contradicted: “IAL helps”." in index
    # Two rows are in both tables.
    assert "Of its 65 numbers, 15 are reproduced, 3 are lower and 47 are not run." in index
    assert "18 numbers and 6 claims judged: 4 failures." in checked


@pytest.mark.parametrize("choices", [{"precision": "fp32"}, {"reading": "ial-summed"}])
def test_another_precision_or_reading_gives_one_answer(workspace, cli, choices):
    filled(workspace, "ssrl/table3", "ssrl/table6", **choices)
    (section,) = report_of(workspace).sections
    assert section.was_requested
    assert len(section.pages) == 32


def test_a_score_on_generated_data_has_no_gap_anywhere(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch)
    done = cli("run", "ssrl/table3")
    (page,) = workspace.reports.glob("demo-*-table3.html")
    assert "70.00" in done.out
    assert "gap" not in done.out
    assert "gap" not in text_of(page).lower()
    assert {cell["gap"] for cell in json.loads((workspace.reports / "results.json").read_text())["cells"]} == {None}
    assert "the first has 20 epochs" in text_of(page)


def test_a_table_is_complete_only_when_all_of_it_is(workspace, cli, monkeypatch):
    def progress():
        return next(page.progress for page in report_of(workspace).pages if page.artifact.id == "ssrl/table1")

    trained_by_magic(monkeypatch)
    cli("run", "ssrl/table1", "--data-root", ".", "--seeds", 1, "--dataset", "sysu", "--row", "SSRL")
    assert progress() == "2 rows not run, RegDB not run"
    cli("run", "ssrl/table1", "--data-root", ".", "--seeds", 1)
    assert progress() == "complete"


def test_one_wide_interval_does_not_flatten_the_forest_plot():
    request = SimpleNamespace(setting=SimpleNamespace(is_on_published_data=True))
    judged = SimpleNamespace(published_effect=1)
    effects = [Effect(2, -900, 904), Effect(-4, -5, -3)]
    claims = [SimpleNamespace(metric="map", effect=effect, judged=judged, request=request) for effect in effects]
    forest = Forest(claims)
    assert forest.ticks == [-5, 0, 5]
    assert forest.x(-900) == "0.00%"
    assert forest.x(904) == "100.00%"


def test_rivals_are_not_called_controls_and_a_cost_is_not_called_a_figure(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch)
    cli("run", "rivals/table1", "--data-root", ".", "--seeds", 1)
    index = text_of(workspace.reports / "index.html")
    assert re.search("Rivals Of 29 numbers of [^.]* SSRL, [^.]* rerun", index)
    assert "the cost in 1 table to count" in index
    assert "to draw" not in index


def test_a_table_that_shows_unfinished_rivals_prints_the_command_that_trains_them(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch)
    cli("run", "ssrl/table2", "--data-root", ".")
    trained_by_magic(monkeypatch, most=0)
    cli("run", "rivals", "--data-root", ".")
    (page,) = (page for page in report_of(workspace).pages if page.artifact.id == "ssrl/table2")
    (words,) = (words for words in commands_on(workspace.reports / f"{page.name}.html") if "rivals" in words[0])
    assert unfinished(page)
    assert left(planned(cli, words)) == unfinished(page)


def test_the_index_says_that_runs_failed(workspace, cli, monkeypatch):
    monkeypatch.setattr("reports.render.plots.save_all", lambda charts: None)
    with_troubles(workspace)
    cli("report")
    index = text_of(workspace.reports / "index.html")
    assert "16 of 35 runs finished, 1 failed, 1 collapsed, 17 not started . A row" in index
