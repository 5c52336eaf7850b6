"""Cells, claims and exports."""

import csv
import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.filled import AWKWARD, cells_of, filled, matching, results_of, spoil, with_awkward_names, with_troubles


def cell(workspace, artifact, row, metric="rank1", **more):
    return cells_of(workspace, artifact=artifact, row=row, metric=metric, **more)[0]


def claims(workspace):
    return {claim["claim"]: claim for claim in results_of(workspace)["claims"]}


def test_seeds_show_as_mean_standard_deviation_and_count_with_a_verdict(workspace):
    filled(workspace, "ssrl/table3")
    base = cell(workspace, "ssrl/table3", "Base")
    assert base["published"] == pytest.approx(58.69)
    assert base["reproduced"] == pytest.approx(58.7)
    assert base["seed_deviation"] == pytest.approx(0.2)
    assert base["trial_deviation"] is None
    assert base["seeds"] == 3
    assert len(base["runs"]) == 3
    assert base["verdict"] == "reproduced"
    assert cell(workspace, "ssrl/table3", "Base+DB+IAL")["verdict"] == "lower"
    assert cell(workspace, "ssrl/table3", "Base+DB+IAL+ISL")["verdict"] == "higher"


def test_claims_hold_are_contradicted_or_are_not_reproduced(workspace):
    filled(workspace, "ssrl/table3")
    judged = claims(workspace)
    dual = judged["The dual branch helps"]
    assert dual["verdict"] == "holds"
    assert dual["published_effect"] == pytest.approx(10.12)
    assert dual["effect"] == pytest.approx(10.1)
    assert judged["IAL helps"]["verdict"] == "contradicted"
    assert judged["ISL helps"]["verdict"] == "not reproduced"  # 0.1 here, and 0.79 in print
    assert judged["TPFI helps"]["verdict"] == "not run"


def test_one_seed_is_labelled_and_earns_nothing(workspace):
    filled(workspace, "ssrl/table3", seeds=1)
    base = cell(workspace, "ssrl/table3", "Base")
    assert base["evidence"] == "one seed"
    assert base["verdict"] == "inconclusive"
    assert claims(workspace)["The dual branch helps"]["verdict"] == "inconclusive"


def test_a_lost_seed_withholds_the_verdict(workspace):
    (job,) = filled(workspace, "ssrl/table3", seeds=4)
    spoil(workspace, replace(job.first_specs()["Base"], seed=3), "collapsed")
    assert cell(workspace, "ssrl/table3", "Base")["verdict"] == "inconclusive"
    assert claims(workspace)["The dual branch helps"]["verdict"] == "inconclusive"


def test_a_claim_does_not_hold_while_a_rival_is_missing(workspace):
    (job,) = filled(workspace, "ssrl/table3")
    for seed in range(3):
        spoil(workspace, replace(job.first_specs()["Base+DB+ISL"], seed=seed))
    judged = claims(workspace)["IAL and ISL together beat either alone"]
    assert judged["verdict"] == "inconclusive"
    assert judged["caveats"][0] == "no number for Base+DB+ISL"


def test_trials_and_seeds_are_kept_apart_and_a_partial_seed_does_not_count(workspace):
    (job,) = filled(workspace, "hiw/table1")
    spoil(workspace, replace(job.specs["regdb"]["HIW-Net"][9], seed=2))
    hiw = cell(workspace, "hiw/table1", "HIW-Net")
    assert hiw["values"] == pytest.approx([78.5, 78.7])
    assert hiw["trial_deviation"] == pytest.approx(3.02765 / 3)
    assert len(hiw["runs"]) == 20


def test_what_is_missing_is_named_and_never_a_zero_or_a_pass(workspace, cli):
    with_troubles(workspace)
    partial = cell(workspace, "hiw/table1", "HIW-Net")
    assert "3 of 10 trials" in partial["evidence"]
    assert partial["verdict"] == "inconclusive"
    failed = cell(workspace, "ssrl/table3", "Base+DB")
    assert failed["state"] == "failed"
    assert failed["reproduced"] is None
    assert failed["verdict"] is None
    assert cell(workspace, "hiw/table1", "RCC")["published"] is None
    assert cli("report").code == 0
    pages = {file.name.split("-", 2)[2]: file.read_text() for file in workspace.reports.glob("paper-*.html")}
    for text in ("3 of 10", "not available", "not run", "No number is known", "doi.org"):
        assert text in pages["hiw-table1.html"]
    for text in (">failed<", ">collapsed<", "<dd>+0.01</dd>"):
        assert text in pages["ssrl-table3.html"]
    assert "not published" in pages["ssrl-table1.html"]


def test_a_guess_and_a_derived_number_are_said_in_the_verdict(workspace):
    filled(workspace, "hiw/table3")
    caveats = cell(workspace, "hiw/table3", "Base")["caveats"]
    assert "our guess" in caveats[0]
    assert "the published number is derived" in caveats


def test_only_hiw_nets_own_number_is_set_against_the_full_gallery(workspace):
    assert cell(workspace, "hiw/table2", "HIW-Net", protocol="all-full")["published"] == 85.05
    assert cell(workspace, "hiw/table2", "DEEN", protocol="all-full")["published"] is None
    assert cell(workspace, "hiw/table2", "DEEN", protocol="all")["provenance"] == "own-paper"


@pytest.mark.parametrize("choices", [{"profile": "quick"}, {"overrides": ["epochs=5"]}])
def test_other_settings_are_shown_apart_with_no_verdict(workspace, choices):
    filled(workspace, "ssrl/table3", seeds=2)
    filled(workspace, "ssrl/table3", **choices)
    cells = results_of(workspace)["cells"]
    as_published, other = matching(cells, artifact="ssrl/table3", row="Base", metric="rank1")
    assert as_published["seeds"] == 2
    assert as_published["verdict"] is not None
    assert other["seeds"] == 3
    assert other["verdict"] is None
    assert len(matching(cells, published=58.69)) == 4  # Tables 3, 4 and 5, and again beside the other setting


def test_check_fails_on_a_number_or_claim_that_does(workspace, cli):
    assert cli("report", "--check").code == 2
    filled(workspace, "ssrl/table3", profile="demo")
    assert cli("report", "--check").code == 1  # since it judged nothing
    filled(workspace, "ssrl/table3")
    done = cli("report", "--check")
    assert done.code == 1
    assert "contradicted: IAL helps" in done.out
    assert "Rank-1 is lower (-6.42)" in done.out
    assert "is lower" not in cli("report", "--check", "--tolerance", 50).out


def test_a_users_numbers_fill_cells_add_rows_and_stay(workspace, cli, tmp_path):
    lines = [
        "artifact,row,dataset,protocol,metric,value",
        "table1,RCC,regdb,v2i,rank1,90.5",
        "table1,New,regdb,v2i,map,80",
    ]
    (tmp_path / "hiw.csv").write_text("\n".join(lines))
    assert cli("report", "--published", "hiw.csv").code == 0
    (tmp_path / "hiw.csv").unlink()
    assert cell(workspace, "hiw/table1", "RCC")["published"] == 90.5
    assert cell(workspace, "hiw/table1", "New", "map")["source"] == "hiw.csv"


def test_a_moved_workspace_rebuilds_with_the_same_numbers(workspace, cli, tmp_path):
    filled(workspace, "table3")
    cli("report")
    before = (workspace.reports / "results.json").read_text()
    moved = workspace.root.rename(tmp_path / "moved")
    shutil.rmtree(moved / "reports")
    assert cli("report", "--workspace", moved).code == 0
    assert (moved / "reports/results.json").read_text() == before


@pytest.fixture
def exported(workspace, cli, tmp_path):
    with_awkward_names(workspace)
    with_troubles(workspace)
    assert cli("report", "--export", "out").code == 0
    return tmp_path / "out"


def test_users_text_stays_text_and_local_paths_stay_home(exported, workspace):
    for file in (*exported.glob("*.html"), *exported.glob("*.md"), *workspace.reports.rglob("*.*")):
        if file.suffix == ".svg":
            for line in file.read_text().splitlines():
                assert "<script>" not in line or "<!--" in line, file
        elif file.suffix != ".json":
            assert "<script>" not in file.read_text(), file
    with (exported / "results.csv").open(encoding="utf-8") as table:
        assert {row["row"] for row in csv.DictReader(table)} >= {AWKWARD[0], "'=1+1", AWKWARD[2]}
    results = json.loads((exported / "results.json").read_text())
    assert {entry["row"] for entry in results["cells"]} >= set(AWKWARD)
    assert r"| a\_b\&c% |" in (exported / "tables.md").read_text()
    for file in exported.iterdir():
        assert workspace.root.parent.name.encode() not in file.read_bytes(), file
    assert "my data" not in (exported / "report.html").read_text()
    assert all(file.read_bytes().startswith(b"%PDF") for file in exported.glob("*.pdf"))


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_exported_latex_compiles(exported):
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"], cwd=exported, check=True)
    text = subprocess.run(["pdftotext", "tables.pdf", "-"], cwd=exported, capture_output=True, text=True).stdout
    for shown in ("<script>alert(1)</script>", "=1+1", "b&c%", "58.69"):
        assert shown in text


def test_an_export_is_never_replaced_by_an_empty_one(exported, cli):
    before = {file: file.read_bytes() for file in exported.iterdir()}
    assert cli("report", "--workspace", "typo", "--export", "out").code == 2
    assert cli("report", "--workspace", "empty").code == 0
    assert cli("report", "--workspace", "empty", "--export", "out").code == 2
    assert {file: file.read_bytes() for file in exported.iterdir()} == before


@pytest.mark.parametrize("listing", [{"files": ["thesis.tex"]}, {"format": 1, "files": ["thesis.tex"]}])
def test_somebody_elses_export_json_deletes_nothing(workspace, cli, tmp_path, listing):
    filled(workspace, "ssrl/table4", seeds=1)
    out = tmp_path / "out"
    out.mkdir()
    (out / "thesis.tex").write_text("mine")
    (out / "export.json").write_text(json.dumps(listing))
    assert cli("report", "--export", out).code == 2
    assert (out / "thesis.tex").read_text() == "mine"


def test_an_export_never_overwrites_other_files(workspace, cli, tmp_path):
    filled(workspace, "ssrl/table4", seeds=1)
    (tmp_path / "results.csv").write_text("mine")
    assert cli("report", "--export", ".").code == 2
    assert (tmp_path / "results.csv").read_text() == "mine"
