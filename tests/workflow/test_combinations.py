"""Declarations and options in combination, each with the result that it must give. The scores are made up."""

import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import harness
from harness import AGW, PMT, SSRL, Claim, Column, Imported, InputError, Picture, Recipe, Row, Table
from harness.bench.stand_ins import fill
from harness.cli.options import Options
from harness.data.sources import Sources
from harness.planning.catalog import GATHERING_TARGETS
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from harness.workflow.run import run
from reports.render.latex import for_a_paper
from tests.filled import filled, report_of, results_of, trained_by_magic
from tests.helpers import PROJECT, jobs_for, jobs_of

RANK_1 = Column("sysu", "all", "rank1")
MINE = SSRL(stripes=4)


@dataclass(frozen=True)
class Averaged(harness.Method):
    name = "averaged"
    momentum: float = 0.99
    backbone_file: str = ""

    def recipe(self, dataset):
        return Recipe(backbone=self.backbone_file, optimizer="adamw")


def table(*rows, **more):
    return Table(id="mine/table1", title="Mine", columns=(RANK_1,), rows=rows, **more)


@pytest.fixture
def ran(workspace, tmp_path, monkeypatch):
    """Runs a plugin's table `mine/table1` under the paper profile, and gives its page."""

    def run_it(fields, score, until=None):
        trained_by_magic(monkeypatch, lambda spec: score(spec) + spec.seed / 10)
        header = "from harness import *\nRANK_1 = Column('sysu', 'all', 'rank1')\n"
        (tmp_path / "p.py").write_text(f"{header}T = Table(id='mine/table1', title='', columns=(RANK_1,), {fields})")
        options = Options(workspace=workspace.root, data_root=tmp_path, plugin=[tmp_path / "p.py"], device="cpu")
        command = options.command(["mine"], until="")
        _, _, report, _ = run(replace(command, deadline=until) if until else command, {})
        return next(page for page in report.pages if page.artifact.id == "mine/table1")

    return run_it


def imported(folder, seeds):
    for seed in range(seeds):
        (folder / f"{seed}.npz").write_text(str(seed))
    return [str(folder / f"{seed}.npz") for seed in range(seeds)]


def test_a_claims_rivals_are_those_that_it_names(ran):
    rows = "Row('Mine', SSRL(stripes=4)), Row('AGW', AGW()), Row('DNS'), Row('Old', Imported('sysu', ()))"
    claim = "Claim('Mine beats AGW', 'Mine', ('AGW',), RANK_1)"
    page = ran(
        f"compares_methods=True, rows=({rows}), claims=({claim},)", lambda s: {"agw": 47.5}.get(s.method.name, 70)
    )
    assert page.lines[2].cells[0].published.value > 70
    assert (page.claims[0].verdict, page.claims[0].judged.against) == ("holds", "AGW")

    sources = re.findall(r"^\{(Mine|AGW)\}.* & \{(ours|quoted|rerun)\}", for_a_paper(page), re.M)
    assert sources == [("Mine", "ours"), ("AGW", "quoted"), ("AGW", "rerun")]


def test_the_shipped_examples_winner_holds(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch, lambda spec: (90 if spec.method.name == "mean-teacher" else 75) + spec.seed / 10)
    done = cli("run", "teacher/table1", "--plugin", PROJECT / "examples/mean_teacher.py", "--data-root", ".")
    assert "It beats its rivals: holds (+15.00" in done.out


@pytest.mark.parametrize(("score", "verdict"), [(85, "holds"), (70, "contradicted")])
def test_in_any_table_a_quoted_rival_stands_on_its_number(ran, score, verdict):
    rows = "Row('Mine', SSRL(stripes=4)), Row('DNS')"
    (claim,) = ran(f"rows=({rows}), claims=(Claim('It wins', 'Mine', ('DNS',), RANK_1),)", lambda spec: score).claims
    assert claim.verdict == verdict
    assert claim.effect.mean == pytest.approx(score + 0.1 - 77.27)


def test_spare_time_adds_no_run_to_an_imported_row(ran, tmp_path):
    rows = f"Row('Mine', SSRL(stripes=4)), Row('Old', Imported('sysu', {imported(tmp_path, 2)}))"
    fields = f"rows=({rows}), claims=(Claim('It wins', 'Mine', ('Old',), RANK_1),)"
    page = ran(fields, lambda spec: 70 + 3 * (spec.seed % 2), until=time.time() + 600)
    assert [len(cell.ours.seeds) for cell in page.cells] == [10, 2]


def test_a_table_of_imported_rows_says_so_and_names_no_epoch(ran, tmp_path):
    latex = for_a_paper(ran(f"rows=(Row('Old', Imported('sysu', {imported(tmp_path, 2)})),)", lambda spec: 70))
    assert "{Old} & {trained elsewhere}" in latex
    assert "epoch" not in latex


def latex_of(workspace, jobs):
    fill(workspace, jobs, lambda *_: 70)
    return for_a_paper(next(page for page in report_of(workspace).pages if page.runs))


def test_an_ablation_has_no_column_of_sources(workspace):
    assert "{Source}" not in latex_of(workspace, jobs_for("hiw/table3", seeds=1))


def test_a_label_is_kept_if_the_ticks_do_not_say_all_of_it(workspace):
    ticked = table(Row("Base", SSRL(ial=False)), Row("Base+IAL+Mine", MINE), ticks=("Base", "IAL"))
    assert "{Base+IAL+Mine}" in latex_of(workspace, jobs_of(ticked, seeds=1))


@pytest.mark.parametrize(("name", "momenta"), [("method.momentum", (0.5, 0.9)), ("recipe.momentum", (0.99, 0.5))])
def test_a_prefix_says_whose_field_is_set(name, momenta):
    (job,) = jobs_of(table(Row("Mine", Averaged()), Row("AGW", AGW())), overrides=[f"{name}=0.5"])
    mine, agw = job.first_specs().values()
    assert (mine.method.momentum, mine.recipe.momentum) == momenta
    assert agw.recipe.momentum == mine.recipe.momentum
    assert job.setting.changes == (f"{name}=0.5",)


@pytest.mark.parametrize(
    ("override", "message"),
    [("momentum=0.5", "Write recipe.momentum or method.momentum"), ("method.epochs=5", "no field of these runs")],
)
def test_a_name_that_is_ambiguous_or_under_the_wrong_prefix_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        jobs_of(table(Row("Mine", Averaged())), overrides=[override])


def test_a_backbone_of_the_same_file_name_is_another_run(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(name)
    target = Target.of(table(Row("Mine", Averaged(backbone_file=f"{tmp_path}/a/model.safetensors"))))

    def spec(*overrides):
        (job,) = Resolver(Choices(overrides=overrides), Sources(tmp_path, generated=True)).jobs([target])
        return job.first_specs()["Mine"]

    other = spec(f"backbone={tmp_path}/b/model.safetensors")
    assert other.recipe.backbone == f"{tmp_path}/b/model.safetensors"
    assert other.id != spec().id


def test_an_option_that_no_run_would_use_is_refused(cli, monkeypatch):
    trained_by_magic(monkeypatch)
    Path("vit.pth").write_text("a transformer")
    assert "takes --set stripes=3" in cli("plan", "ssrl/table6", "--set", "stripes=3").err
    assert cli("plan", "ssrl/table6", "ssrl/table4", "--set", "stripes=3").code == 0
    with_weights = ("plan", "rivals/table1", "--data-root", ".", "--weights", "vit.pth")
    assert "--set backbone=FILE" in cli(*with_weights, "--row", "PMT").err
    assert cli(*with_weights, "--row", "AGW").code == 0


def test_a_table_that_does_not_use_the_other_weights_keeps_its_verdicts(tmp_path):
    (tmp_path / "other.pth").write_text("another ResNet")
    targets = [Target.of(table(Row("PMT", PMT()))), Target.of(replace(table(Row("Mine", MINE)), id="mine/table2"))]
    jobs = Resolver(Choices(), Sources(tmp_path, weights=tmp_path / "other.pth", generated=True)).jobs(targets)
    assert [job.setting.is_reproduction for job in jobs] == [True, False]


def test_each_recorded_command_plans_its_run_though_the_options_were_for_other_rows(workspace, cli, monkeypatch):
    trained_by_magic(monkeypatch)
    Path("other.pth").write_text("another ResNet")
    cli("run", "rivals/table1", "--data-root", ".", "--weights", "other.pth", "--set", "stripes=3", "--seeds", 1)
    assert len(workspace.runs()) == 8
    for stored in workspace.runs():
        planned = cli("plan", *shlex.split(stored.record.command)[4:], "--workspace", "fresh", "--json")
        assert [entry["id"] for entry in json.loads(planned.out)["runs"]] == [stored.id]


def test_where_repeats_are_trials_every_run_counts(workspace):
    fill(workspace, jobs_for("hiw/table3", row="Base", seeds=15), lambda job, label, spec: 60 + 3 * spec.seed)
    cell = next(cell for cell in results_of(workspace)["cells"] if cell["runs"])
    assert len(cell["runs"]) == 15
    assert cell["reproduced"] == pytest.approx((5 * 61.5 + 5 * 60) / 10)  # each trial weighs the same
    assert cell["evidence"] == "2 seeds, 15 runs on 10 trials, adjusted to all of them"
    assert harness.results(workspace.root).counted.all()


@pytest.mark.parametrize(
    ("draw", "more", "shows_people"),
    [
        ("harness.figures.examples.retrieval", {}, True),
        ("examples.retrieval", {"shows_people": False}, True),
        ("my_figures.heat_map", {}, True),
        ("my_figures.curve", {"shows_people": False}, False),
        ("distributions.tsne", {}, False),
    ],
)
def test_a_picture_of_a_dataset_shows_people_unless_it_or_its_drawer_says_otherwise(draw, more, shows_people):
    picture = Picture(id="mine/fig1", title="", draw=draw, dataset="sysu", rows=(Row("Mine", MINE),), **more)
    assert picture.shows_people is shows_people


def test_no_grouping_of_the_frame_averages_different_inputs(workspace, monkeypatch):
    for revision, score in ((1, 70), (2, 90)):
        monkeypatch.setattr(SSRL, "revision", revision)
        fill(workspace, jobs_of(table(Row("Mine", MINE)), seeds=1), lambda *_, score=score: score)
    scores = harness.results(workspace.root).query("counted and protocol == 'all' and metric == 'rank1'")
    assert scores.groupby("row").value.mean().to_dict() == {"Mine": 90, "Mine (earlier: code ssrl 1)": 70}


def test_every_command_writes_the_report_under_the_settings_files_tolerance(workspace, cli, monkeypatch, tmp_path):
    trained_by_magic(monkeypatch)
    filled(other := replace(workspace, root=tmp_path / "other"), "ssrl/table4", seeds=1)
    Path("harness.toml").write_text("tolerance = 5")
    assert cli("merge", other.root, "--trust").code == 0
    assert json.loads((workspace.reports / "results.json").read_text())["tolerance"] == 5
    assert "--tolerance" in cli("import-checkpoint", "--help").out


def test_the_frame_is_read_beside_a_users_modules_of_our_packages_names(workspace, tmp_path):
    filled(workspace, "ssrl/table4", seeds=1)
    for name in ("reports", "ablations", "paper_tables"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    program = f"import sys; sys.path.append({str(PROJECT)!r}); import harness; print(harness.results().run.nunique())"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr


def test_a_pages_assumptions_follow_from_its_recipes():
    def on_optimizers(*rows):
        (job,) = jobs_of(table(*rows))
        return [sentence for sentence in job.request().assumptions if "weight decay" in sentence]

    assert on_optimizers(Row("Mine", Averaged())) == ["AdamW uses weight decay 0.0005."]
    assert on_optimizers(Row("PMT", PMT()), Row("AGW", AGW())) == [
        "PMT: AdamW uses weight decay 0.0001.",
        "AGW: SGD uses Nesterov momentum and weight decay 0.0005.",
    ]


@pytest.mark.parametrize("words", [["list"], ["run", "--help"]])
def test_the_help_names_every_target(cli, words):
    printed = cli(*words).out
    for name in GATHERING_TARGETS:
        assert name in printed
        assert cli("plan", name).code == 0


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Row("Quoted", trained_on="sysu"), "is quoted, so it is not trained here"),
        (lambda: Row("Old", Imported("sysu", ()), trained_on="sysu"), "is imported, so it is not trained here"),
        (lambda: Row("Quoted", role="control"), "needs a method"),
        (lambda: Row("Mine", MINE, role="ours"), "role takes"),
        (lambda: table(Row("Mine", MINE), compares_methods=True, is_sweep=True), "as comparison and as sweep"),
        (lambda: table(Row("Mine", MINE), kind="cost"), "is no cost table"),
        (lambda: Claim("Smaller", "A", ("B",), Column("", "", "params_m")), "is about a cost"),
    ],
)
def test_a_combination_that_means_nothing_cannot_be_declared(declare, message):
    with pytest.raises(InputError, match=message):
        declare()


def test_the_flags_of_a_table_are_its_kinds():
    assert table(Row("Mine", MINE), compares_methods=True) == table(Row("Mine", MINE), kind="comparison")
    assert table(Row("Mine", MINE), is_sweep=True).kind == "sweep"
    assert replace(table(Row("Mine", MINE)), columns=(Column("", "", "gmacs"),)).kind == "cost"
