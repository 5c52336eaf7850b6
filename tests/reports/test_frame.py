"""The tidy frame, and what tables and charts make of it."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from msgspec.structs import replace as changed

import harness
from harness.scores.runs import Group, seeds_that_count
from reports.render import explain, plots
from reports.render.layout import Layout
from tests.filled import filled, report_of, results_of, spoil, text_of
from tests.helpers import finish, start


def page_of(workspace, artifact):
    return next(page for page in report_of(workspace).pages if page.artifact.id == artifact)


def test_the_frame_has_each_runs_scores_under_each_of_its_rows_and_gives_the_tables_numbers(workspace):
    regdb, *_ = filled(workspace, "hiw/table1", "ssrl/table3", "ssrl/table4", seeds=2)
    spoil(workspace, replace(regdb.specs["regdb"]["DEEN"][4], seed=1))
    frame = harness.results(str(workspace.root))
    assert list(frame)[:11] == [
        "paper",
        "artifact",
        "row",
        "dataset",
        "protocol",
        "metric",
        "setting",
        "run",
        "seed",
        "trial",
        "value",
    ]
    base = frame.query("row in ('Base', 'Specific Branch') and protocol == 'all' and metric == 'rank1'")
    assert len(base) == 4
    assert base.run.nunique() == 2
    assert sorted(base.query("artifact == 'ssrl/table3'").value) == pytest.approx([58.7, 58.9])
    assert set(frame.query("not counted")[["row", "seed"]].itertuples(index=False)) == {("DEEN", 1)}
    means = frame.query("counted").groupby(["artifact", "row", "dataset", "protocol", "metric"]).value.mean()
    cells = [cell for cell in results_of(workspace)["cells"] if cell["reproduced"]]
    assert len(cells) == 24 + 15 + 9
    for cell in cells:
        place = tuple(cell[key] for key in means.index.names)
        assert means[place] == pytest.approx(cell["reproduced"]), place


def test_a_folder_that_is_no_workspace_has_no_results(tmp_path):
    with pytest.raises(harness.InputError, match="not a workspace"):
        harness.results(tmp_path)


@given(st.sets(st.tuples(st.integers(0, 3), st.integers(1, 3)), min_size=1))
def test_seeds_count_if_they_have_every_trial_and_else_the_furthest_does(finished):
    runs = [SimpleNamespace(seed=seed, trial=trial, scores={"i2v": None}) for seed, trial in finished]
    groups = [Group("", {0, 1, 2, 3}, tuple(run for run in runs if run.trial == trial)) for trial in (1, 2, 3)]
    trials_done = [sum(run.seed == seed for run in runs) for seed in range(4)]
    whole = {seed for seed in range(4) if trials_done[seed] == 3}
    furthest = trials_done.index(max(trials_done))
    expected = whole or {furthest}
    assert {trials[0].seed for trials in seeds_that_count(groups, "i2v", repeats_are_trials=False)} == expected
    assert sum(map(len, seeds_that_count(groups, "i2v", repeats_are_trials=True))) == len(runs)


def test_a_sweeps_line_has_a_gap_at_a_collapsed_row_and_each_row_keeps_its_colour(workspace):
    (job,) = filled(workspace, "ssrl/fig10", seeds=2)
    for seed in range(2):
        spec = replace(job.first_specs()["p=3"], seed=seed)
        spoil(workspace, spec, "collapsed")
        (workspace.run(spec.id).folder / "history.json").unlink()
    page = page_of(workspace, "ssrl/fig10")
    axes = Figure().subplots()
    plots._draw_rows(axes, plots.comparisons(page)[0])
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [73.1, np.nan, 73.1, 73.1])
    assert axes.get_xticklabels()[1].get_text() == "p=3\n(collapsed)"
    assert [chart.title for chart in plots.curves(page)] == ["Test mAP during training", "Loss term: identity", "CMC"]
    for chart in plots.curves(page):
        axes = Figure().subplots()
        plots._draw_curves(axes, chart)
        colours = {line.get_gid(): line.get_color() for line in axes.lines}
        assert colours == {"p=2": plots.COLOURS[0], "p=6": plots.COLOURS[2], "p=9": plots.COLOURS[3]}


def test_a_row_is_flagged_if_it_was_still_rising_or_a_term_was_idle(workspace):
    (job,) = filled(workspace, "ssrl/table4", seeds=1)
    run = workspace.run(job.first_specs()["Dual-Branch"].id)
    settled = run.history()[29].scores
    history = [changed(epoch, losses=epoch.losses | {"isl": 0.1}, active={"isl": 0.04}) for epoch in run.history()]
    run.write("history", [changed(epoch, scores=settled) if epoch.scores else epoch for epoch in history])
    flags = [list(explain.flags(line)) for line in page_of(workspace, "ssrl/table4").lines]
    assert flags == [["still rising"], ["still rising"], ["isl idle"]]


def test_what_nothing_is_known_of_folds_into_a_line_and_no_known_number_does(workspace):
    page = page_of(workspace, "hiw/table2")
    layout = Layout(page)
    shown = []
    for block in layout.blocks:
        shown += [line.cells[position] for line in block.lines for position in block.positions]
    assert sum(bool(cell.published) for cell in shown) == sum(bool(cell.published) for cell in page.cells)
    assert "AGMNet, LCNL" in layout.left_out[0]
    assert layout.left_out[1] == "mAP on SYSU-MM01, all search, full gallery"


def test_pages_show_the_evidence_the_arithmetic_and_every_name_of_a_run(workspace, cli):
    _, ablation, regdb = filled(workspace, "ssrl/fig10", "ssrl/table3", "hiw/table3", seeds=2)
    assert cli("sync").code == 0
    assert cli("report").code == 0
    pages = {file.stem.split("-", 2)[2]: file for file in workspace.reports.glob("paper-*.html")}
    text = text_of(pages["ssrl-table3"])
    assert "Last epoch 58.80 ± 0.14 (2 seeds), interval 58.60 to 59.00" in text  # t = 1.96 with 8 rows
    assert "Best epoch 59.39, interval 59.19 to 59.59 Published 58.69" in text
    assert "Tolerance ± 1.5, so 57.19 to 60.19" in text
    assert "Base Rank-1: full model 94.32 - stated gain 6.85" in text_of(pages["hiw-table3"])
    for spec in regdb.specs["regdb"]["Base"][:2]:
        assert f"run-{spec.id}.html" in pages["hiw-table3"].read_text()
    sweep = pages["ssrl-fig10"].read_text()
    assert sweep.index("<img") < sweep.index("<table")
    shared = text_of(workspace.reports / f"run-{ablation.first_specs()['Base+DB+IAL+ISL'].id}.html")
    assert "as Base+DB+IAL+ISL" in shared
    assert "as p=6" in shared
    assert "MLflow" not in shared
    assert "Base+DB+IAL+ISL seed 0 seed 1" in text_of(workspace.reports / "runs.html")


def test_a_second_report_rewrites_only_what_changed(workspace):
    def report(hash_seed):
        finish(start(workspace, "report", environment={"PYTHONHASHSEED": hash_seed}))
        return {file.name: file.stat().st_ino for file in workspace.reports.rglob("*.*")}

    regdb, *_ = filled(workspace, "hiw/table1", seeds=1)
    first = report("1")
    stored = (workspace.reports / "results.json").read_bytes()
    run = workspace.run(regdb.specs["regdb"]["AGW"][3].id)
    run.log("A later line.")
    rewritten = {name for name, inode in report("2").items() if inode != first.get(name)}
    assert rewritten == {f"run-{run.id}.html", "results.json"}
    assert "A later line." in text_of(workspace.reports / f"run-{run.id}.html")
    assert (workspace.reports / "results.json").read_bytes() == stored


@pytest.mark.slow
def test_charts_drawn_by_several_processes_are_those_that_one_draws(workspace, tmp_path, monkeypatch):
    filled(workspace, "ssrl/table3")
    charts = plots.comparisons(page_of(workspace, "ssrl/table3"))[:2]

    def drawn(name):
        files = {tmp_path / f"{name}-{number}.svg": chart for number, chart in enumerate(charts)}
        plots.save_all(files)
        return [re.sub("<dc:date>.*", "", file.read_text()) for file in files]

    alone = drawn("alone")
    monkeypatch.setattr(plots, "CHARTS_WORTH_A_PROCESS", 1)
    shared = drawn("shared")
    assert alone == shared
    assert len(set(shared)) == 2
