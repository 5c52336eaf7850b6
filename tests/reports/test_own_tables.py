"""A user's rows among ours, and tables in the form that a paper prints."""

from dataclasses import replace

import pytest

from harness import DEEN, Imported, InputError, Picture, Row, Table, columns
from harness.bench.stand_ins import fill
from harness.data.sources import Sources
from harness.planning.catalog import Catalog
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from reports.render.latex import for_a_paper
from tests.filled import filled, report_of, spoil, with_seeds
from tests.helpers import jobs_for


def page_of(workspace, artifact):
    return next(page for page in report_of(workspace).pages if page.artifact.id == artifact and page.runs)


def plugin_jobs(tmp_path, text, target, **options):
    (tmp_path / "plugin.py").write_text(f"from harness import *\n{text}")
    targets = Catalog([tmp_path / "plugin.py"]).select([target])
    return Resolver(Choices(**options), Sources(tmp_path, generated=True)).jobs(targets)


def test_an_added_row_is_trained_in_our_table_and_changes_none_of_its_verdicts(workspace, tmp_path):
    def score(job, label, spec):
        return {"Mine": 99, "SSRL": 94}.get(label, 80) + spec.trial / 100

    plugin = "A = AddedRow('ssrl/table1', Row('Mine', SSRL(stripes=4)))"
    jobs = plugin_jobs(tmp_path, plugin, "ssrl/table1", dataset="regdb")
    fill(workspace, with_seeds(jobs, 1), score)
    page = page_of(workspace, "ssrl/table1")
    assert page.lines[-1].row.label == "Mine"
    assert page.lines[-1].cells[6].ours.mean == pytest.approx(99.055)
    on_regdb = next(claim for claim in page.claims if claim.effect)
    assert on_regdb.verdict == "holds"
    assert on_regdb.judged.against == "CIFT†"
    assert [line.row.label for line in page.rerun_lines if line.row.role == "control"] == ["AGW", "DEEN"]
    assert r"{Mine} & {--} & {ours} & -- & -- & -- & -- & -- & -- & \textbf{99.0" in for_a_paper(page)


def test_published_numbers_follow_a_method_under_any_label_but_not_to_another_setting(workspace, tmp_path):
    rows = "Row('A', DEEN()), Row('B', SSRL(isl=False)), Row('C', DEEN(cpm_weight=0)), "
    rows += "Row('D', DEEN(), trained_on='regdb'), Row('dns')"
    plugin = f"T = Table(id='mine/table1', title='', columns=columns('sysu', 'all', 'rank1'), rows=({rows}))"
    fill(workspace, with_seeds(plugin_jobs(tmp_path, plugin, "mine"), 1), lambda *_: 70)
    cells = page_of(workspace, "mine/table1").cells
    assert [cell.published.value if cell.published else None for cell in cells] == [74.7, 71.42, None, None, 77.27]


def test_one_model_tested_on_ten_trials_is_one_training(workspace, tmp_path):
    text = "T = Table(id='mine/table1', title='', columns=columns('regdb', 'i2v'), "
    text += "rows=(Row('A', AGW(), trained_on='sysu'),))"
    (job,) = plugin_jobs(tmp_path, text, "mine")
    assert len({spec.id for _, _, spec in job.runs() if spec.trains}) == 3
    fill(workspace, with_seeds([job], 1), lambda job, label, spec: 10 + spec.trial / 100)
    assert page_of(workspace, "mine/table1").cells[0].judged.last.low is None


@pytest.mark.parametrize(
    ("options", "claims"),
    [
        ({"overrides": ["epochs=5"]}, 7),
        ({"overrides": ["epochs=5"], "row": "SSRL"}, 7),
        ({"overrides": ["epochs=5,6"]}, 14),
    ],
)
def test_set_keeps_a_tables_claims_and_quoted_rows(options, claims):
    (job,) = jobs_for("ssrl/table1", **options)
    assert len(job.artifact.claims) == claims
    assert Row("DART") in job.artifact.rows
    assert {spec.recipe.epochs for _, _, spec in job.runs()} <= {5, 6}


def test_declarations_that_could_give_a_wrong_number_or_leak_are_refused_or_guarded(tmp_path):
    def table(*files):
        rows = (Row("Old", Imported("regdb", tuple(tmp_path / name for name in files))),)
        declared = Table(id="mine/table1", title="", columns=columns("regdb", "i2v"), rows=rows)
        return Resolver(Choices(), Sources(tmp_path, generated=True)).jobs([Target.of(declared)])[0]

    with pytest.raises(InputError, match=r"Put \{trial\} in"):
        table("a.npz")
    for name in ("a1.npz", "b1.npz"):
        (tmp_path / name).write_text("the same")
    assert "Each must be a seed of its own" in str(table("a{trial}.npz", "b{trial}.npz").blocked["regdb"])
    retrieval = Picture(id="mine/fig1", title="", draw="examples.retrieval", dataset="sysu", rows=(Row("A", DEEN()),))
    assert retrieval.shows_people
    with pytest.raises(InputError, match="needs rows"):
        Picture(id="mine/fig1", title="", draw="distributions.tsne", dataset="sysu")


def test_a_papers_table_has_ticks_standard_deviations_the_best_two_and_a_mark_on_what_is_short(workspace):
    (job,) = filled(workspace, "ssrl/table3")
    spoil(workspace, replace(job.first_specs()["Base"], seed=2), "collapsed")
    text = for_a_paper(page_of(workspace, "ssrl/table3"))
    base, _, _, second, best = (line.split(" & ") for line in text.splitlines() if "checkmark" in line)
    assert base[:5] == [r"$\checkmark$", "", "", "", r"58.80{\scriptsize$\,\pm$0.14}$^*$"]
    assert best[4] == r"\textbf{80.00}{\scriptsize$\,\pm$0.20}"
    assert second[4] == r"\underline{68.90}{\scriptsize$\,\pm$0.20}"
    assert "over 3 seeds (2 for Base)" in text
