"""What an export gives a paper: figures, names, citations, maths and costs."""

import re
import shutil
from dataclasses import replace

import pytest
import torch

from harness import AGW, DEEN, InputError, Picture, Row, Table, columns, costs
from harness.bench.stand_ins import fill
from harness.data.sources import Sources
from harness.execution.drawing import draw_job
from harness.planning.catalog import Catalog
from harness.planning.resolve import Choices, Resolver
from harness.spec.maths import FONTS, SYMBOLS, check_maths
from harness.spec.published import LITERATURE
from reports.render.bibliography import citation_of
from reports.render.exports import export
from reports.render.latex import for_a_paper, latex_text
from tests.article import compiled_text, output_of
from tests.filled import cells_of, made_up, report_of, trained_by_magic, with_seeds
from tests.helpers import jobs_of
from tests.plugin_files import plugin, restarting

PAPER = r"""
from matplotlib.figure import Figure
from harness import *

def bars(scene):
    figure = Figure(layout="constrained")
    figure.subplots().bar([row.label for row in scene.picture.rows], [1, 2])
    return Drawing(figure, r"Bars of \(\alpha\).")

ROWS = Row("DEEN", DEEN()), Row(r"$5 & \(\mathcal{L}_{id}, \lambda^2=0.5\)", AGW(pooling_power=2))
TABLE = Table(
    id="mine/table1",
    title="A comparison",
    kind="comparison",
    columns=columns("sysu", "all", "rank1") + costs("params_m gmacs"),
    rows=(Row("DDAG"), *ROWS, Row("Theirs", AGW(), cite="theirs25", venue="CVPR 2025")),
)
FIGURE = Picture(id="mine/fig1", title="Bars", rows=ROWS, draw=bars)
"""


@pytest.mark.skipif(not all(map(shutil.which, ("pdflatex", "bibtex", "pdffonts"))), reason="needs LaTeX and poppler")
def test_an_export_compiles_in_two_columns_with_citations_and_no_type_3_font(workspace, tmp_path):
    (tmp_path / "paper.py").write_text(PAPER)
    sources = Sources(tmp_path, generated=True)
    jobs = with_seeds(Resolver(Choices(), sources).jobs(Catalog([tmp_path / "paper.py"]).select(["mine"])), 2)
    fill(workspace, jobs, lambda job, label, spec: 70 + len(label) / 9 + spec.seed / 4)
    for job in jobs:
        draw_job(job, workspace, sources, torch.device("cpu"), 0)
    out = export(report_of(workspace), tmp_path / "out", with_people=False).parent

    pdfs = sorted(out.glob("*.pdf"))
    text = compiled_text(out, latex_text(" ".join(rf"\({name} X\)" for name in (*SYMBOLS, *FONTS))))
    for shown in ("Dynamic Dual-Attentive", "A. Rival", "ECCV 2020", "CVPR 2025", "54.75", "Parameters, M"):
        assert shown in text
    assert len(pdfs) == 5
    for pdf in pdfs:
        assert "Page size:       234 x" in output_of(out, "pdfinfo", pdf.name)
        assert not re.search(r"SYSU|Drawn from|\\", output_of(out, "pdftotext", pdf.name, "-"))
    assert "<sub><i>i</i><i>d</i></sub>" in (out / "report.html").read_text()
    assert cells_of(workspace, artifact="mine/table1", row="DEEN", metric="params_m")[0]["reproduced"] > 30


@pytest.mark.parametrize(
    ("label", "float_name"), [("Base + adapter", "{table}"), ("Adapter+" + "long " * 9, "{table*}")]
)
def test_a_table_spans_both_columns_if_it_is_too_wide_for_one(workspace, label, float_name):
    rows = (Row("Base", AGW()), Row(label, DEEN()))
    table = Table(id="mine/table1", title="T", columns=columns("sysu", "all"), ticks=("Base", "Adapter"), rows=rows)
    fill(workspace, with_seeds(jobs_of(table), 2), lambda job, label, spec: 70 + spec.seed)
    (page,) = [page for page in report_of(workspace).pages if page.runs]
    assert rf"\begin{float_name}" in for_a_paper(page)
    assert table.ticks_of(rows[1])[1]


def test_maths_in_a_string_that_is_not_raw_is_refused():
    with pytest.raises(InputError, match="Write r before its quotes"):
        check_maths("\\(\tau\\)")


def test_a_sweeps_costs_follow_its_values(workspace, tmp_path):
    table = Table(id="mine/table1", title="T", columns=columns("sysu", "all") + costs("gmacs"), rows=(Row("A", AGW()),))
    (job,) = jobs_of(table, overrides=["image_height=144,288"])
    draw_job(job, workspace, Sources(tmp_path, generated=True), torch.device("cpu"), 0)
    half, whole = (numbers["gmacs"] for numbers in workspace.drawing(job.drawing, has_image=False).numbers.values())
    assert whole == pytest.approx(2 * half, rel=0.02)


def test_names_and_labels_are_unique_and_outlast_new_runs_and_tables(workspace, tmp_path, monkeypatch):
    def exported():
        out = export(report_of(workspace), tmp_path / "out", with_people=False).parent
        return {file.name: re.findall(r"\\label\{(.*?)\}", file.read_text()) for file in out.glob("*.tex")}

    trained_by_magic(monkeypatch)
    table = Table(id="mine/table1", title="", columns=columns("sysu", "all"), rows=(Row("A", AGW()),))
    fill(workspace, jobs_of(table, seeds=1), made_up)
    before = exported()
    fill(workspace, jobs_of(table, replace(table, id="mine/table2"), seeds=2), made_up)
    fill(workspace, jobs_of(table, overrides=["epochs=5"], seeds=1), made_up)
    fill(workspace, jobs_of(replace(table, rows=(Row("A", DEEN()),)), seeds=1), made_up)
    after = exported()
    labels = [*labels for labels in after.values()]
    assert before.items() <= after.items()
    assert len(set(labels)) == len(labels) == 4 * sum(map(len, before.values()))
    assert "tab:mine-table1" in labels
    captions = [file.read_text() for file in tmp_path.glob("out/*rank1.tex")]
    assert sum("Not a reproduction: changed: epochs=5." in caption for caption in captions) == 1
    assert sum("Not the latest results" in caption for caption in captions) == 1

    fill(workspace, jobs_of(replace(table, id="mine/table1-paper"), seeds=1), made_up)
    with pytest.raises(InputError, match="Two tables or figures"):
        exported()


@pytest.mark.parametrize("source", [r"\input{x}", "^^5cinput", "x}", "{x", "x_1_2", "$", "%", "", r"\mathcal{a}"])
def test_what_is_no_formula_is_refused_and_in_a_stored_label_stays_text(source):
    with pytest.raises(InputError, match="The maths in"):
        check_maths(rf"\({source}\)")
    assert latex_text(rf"\({source}\)").startswith(r"\textbackslash{}(")


def test_only_what_is_marked_is_maths():
    assert latex_text(r"a_b \(\lambda_2\)") == r"a\_b $\lambda _{2}$"


def test_a_row_is_cited_by_its_own_key_then_its_method_then_its_label():
    assert citation_of(Row("DNS", cite="mine")) == ("mine", "", "")
    assert citation_of(Row("DNS", AGW(), role="control", printed_in=((LITERATURE, "AGW"),))).key == "vireid:agw"
    assert citation_of(Row("DDAG*")).venue == "ECCV 2020"
    assert not citation_of(Row("DNS", AGW())).key
    with pytest.raises(InputError, match="BibTeX key"):
        Row("A", cite=r"a}\input{b")


def test_editing_a_drawing_function_draws_again_and_trains_nothing(tmp_path):
    def job(caption):
        drawer = f"from harness import Drawing, Picture\ndef art(scene): return Drawing(None, {caption!r})\n"
        picture = "FIG = Picture(id='mine/fig1', title='', dataset='sysu', rows=(Row('A', Mine()),), draw=art)"
        (tmp_path / "plugin.py").write_text(plugin() + drawer + picture)
        with restarting() as restart:
            restart()
            targets = Catalog([tmp_path / "plugin.py"]).select(["mine/fig1"])
            (job,) = Resolver(Choices(), Sources(tmp_path, generated=True)).jobs(targets)
            return job.drawing, job.first_specs()["A"].id

    first, edited = job("one"), job("another")
    assert job("one") == first
    assert first[0] != edited[0]
    assert first[1] == edited[1]
    with pytest.raises(InputError, match="defined with def"):
        Picture(id="mine/fig1", title="", draw=lambda scene: None)


def test_costs_follow_a_rows_switches_and_a_caption_says_what_they_count(workspace, generated):
    def job(row):
        return jobs_of(Table(id="mine/table1", title="", columns=costs("params_m gmacs"), rows=(row,)))[0]

    assert job(Row("A", AGW())).drawing != job(Row("A", AGW(pooling_power=2))).drawing
    counted = job(Row("A", AGW()))
    fill(workspace, [counted], made_up)
    draw_job(counted, workspace, generated, torch.device("cpu"), 0)
    (page,) = report_of(workspace).pages
    assert "one visible and one infrared image together" in for_a_paper(page)
