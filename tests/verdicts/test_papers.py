"""Whole papers with made-up scores, through the real planner and report."""

import shlex

import numpy as np
import pytest
from msgspec.structs import replace as changed

from harness.bench.stand_ins import finish_with
from harness.spec.artifacts import METRIC_TITLES, Table
from harness.spec.published import by_key, published_for
from harness.workspace.problems import write_record
from harness.workspace.records import BestEpoch, DrawingRecord, IdentityScores
from harness.workspace.requests import save_request
from tests.filled import cells_of, matching, report_of, results_of
from tests.helpers import CATALOG, jobs_for

NUMBERS = by_key(CATALOG.published())
# Last-epoch Rank-1 on RegDB's ten trials, from the logs released with DNS (Jiang et al., ECCV 2024;
# github.com/Joey623/DNS, MIT licence). Its paper reports recipe B, as 93.49.
RECIPE_A = [89.32, 91.94, 90.24, 91.84, 92.23, 90.92, 90.1, 89.61, 92.28, 90.68]
RECIPE_B = [91.84, 94.56, 92.18, 93.93, 92.33, 92.67, 91.21, 92.57, 94.08, 93.4]
NOISE = (0.1, -0.1, 0)


def printed_for(table, label, dataset):
    if not isinstance(table, Table):
        return
    in_full = CATALOG.papers[table.paper].published_in_full
    for column in table.columns:
        printed = published_for(table, table.row(label), column, NUMBERS, published_in_full=in_full)
        if printed and column.dataset == dataset:
            yield column, printed


def trained(workspace, target, off=lambda label, spec: 0, best=0.0, **options):
    """Finishes the planned runs. Each scores what the paper prints, plus a little noise and `off`.

    At its best epoch, a run scores `best` more.
    """
    workspace.create()
    jobs = jobs_for(target, **options)
    for job in jobs:
        save_request(workspace, job.request())
        for repeat, label, spec in job.runs():
            run = workspace.run(spec.id)
            if run.found_record:
                continue
            run.create(spec, label, "")
            shift = off(label, spec) + NOISE[(repeat + spec.trial) % 3]
            finish_with(run, spec, 50 + shift, epochs=2)
            scores = run.result().scores
            for column, printed in printed_for(job.artifact, label, spec.dataset):
                value = min(100, printed.value + shift)
                scores[column.protocol] = changed(scores[column.protocol], **{column.metric: value})
            at_best = {protocol: better_by(best, last) for protocol, last in scores.items()}
            run.write("result", changed(run.result(), scores=scores, best_on_test=at_best))
    return jobs


def better_by(gain, scores):
    return BestEpoch(epoch=1, **{metric: min(100, scores[metric] + gain) for metric in METRIC_TITLES})


def off_by(shifts):
    """Makes an `off` for `trained`, which moves the rows with these labels."""
    return lambda label, spec: shifts.get(label, 0)


def claim(workspace, start):
    claims = results_of(workspace)["claims"]
    return next(judged for judged in claims if judged["claim"].startswith(start) and judged["effect"] is not None)


def number(workspace, artifact, row, **more):
    cells = cells_of(workspace, artifact=artifact, row=row, metric="rank1", **more)
    return next(cell for cell in cells if cell["reproduced"] is not None)


@pytest.mark.parametrize("paper", ["ssrl", "hiw"])
def test_an_exact_reproduction_passes_check_and_the_default_plan_gives_verdicts(workspace, cli, paper):
    for table in ("table1", "table2", "table3"):
        trained(workspace, f"{paper}/{table}")
    assert cli("report", "--check").code == 0
    judged = [cell for cell in cells_of(workspace) if cell["verdict"] and cell["published"] < 99]  # else NOISE is large
    assert {cell["verdict"] for cell in judged} == {"reproduced"}
    assert claim(workspace, {"ssrl": "The dual branch helps", "hiw": "TPFI raises mAP"}[paper])["verdict"] == "holds"


@pytest.mark.parametrize(("trials", "verdict"), [(RECIPE_B, "reproduced"), (RECIPE_A, "inconclusive")])
def test_ten_real_trials_are_ten_trainings(workspace, trials, verdict):
    def real(label, spec):  # HIW-Net's 94.32 stands in for DNS's 93.49
        return trials[spec.trial - 1] - 93.49 - NOISE[spec.trial % 3]

    trained(workspace, "hiw/table1", real, best=0.4, row="HIW-Net")
    cell = number(workspace, "hiw/table1", "HIW-Net", protocol="i2v")
    assert cell["gap"] == pytest.approx(np.mean(trials) - 93.49)
    assert cell["verdict"] == verdict


def test_ten_trials_of_two_rows_place_the_others_from_two_each(workspace):
    difficulty = (-9, 3, 2, 1, 0, 0, 1, 1, 1, 0)
    (job,) = trained(workspace, "hiw/table3", lambda label, spec: difficulty[spec.trial - 1])
    assert sorted(job.repeats.values()) == [2] * 6 + [10] * 2
    assert {spec.seed for _, _, spec in job.runs()} == {0}
    judged = claim(workspace, "Shapes help")
    assert judged["verdict"] == "holds"
    assert judged["high"] - judged["low"] < 1
    assert "it uses supplied masks in place of the paper's" in judged["caveats"]
    placed = number(workspace, "hiw/table3", "Base+TPFI")
    assert placed["values"] == pytest.approx([90.8 - 3], abs=0.1)
    assert placed["gap"] == pytest.approx(0, abs=0.1)
    assert placed["verdict"] == "reproduced"


def test_two_trials_of_every_row_decide_no_number(workspace):
    trained(workspace, "hiw/table3", seeds=2)
    assert number(workspace, "hiw/table3", "Base")["verdict"] == "inconclusive"
    assert claim(workspace, "Shapes help")["verdict"] == "holds"


def test_the_primitive_feature_is_judged_from_figure_6s_runs_and_the_figure_from_its_numbers(workspace):
    def off(label, spec):
        return spec.seed + (2 if spec.method.interaction == "tpfi" else 0)

    (job,) = trained(workspace, "hiw/fig6", off)
    for name in ("picture.png", "picture.pdf"):
        write_record(workspace.drawing_folder(job.drawing) / name, "")
    numbers = {
        "Share of activation inside the person's mask, %, over 32 images": {"TPFI": 40, "Second-order interaction": 45}
    }
    write_record(workspace.drawing_folder(job.drawing) / "record.json", DrawingRecord(caption="", numbers=numbers))
    assert claim(workspace, "The primitive feature helps")["verdict"] == "holds"
    judged = claim(workspace, "TPFI keeps more")
    assert judged["verdict"] == "inconclusive"
    assert judged["qualifier"] == "the figure disagrees"
    assert judged["effect"] == -5


def test_a_number_that_two_tables_print_has_one_interval_and_verdict(workspace):
    def off(label, spec):
        if label in ("SSRL", "Base+DB+IAL+ISL"):
            return (-1.5, -1.3, -0.7)[spec.seed]
        return 0

    trained(workspace, "ssrl/table3", off)
    assert number(workspace, "ssrl/table3", "Base+DB+IAL+ISL")["verdict"] == "inconclusive"
    trained(workspace, "ssrl/table1", off, dataset="sysu")
    ablation = number(workspace, "ssrl/table3", "Base+DB+IAL+ISL", protocol="all")
    comparison = number(workspace, "ssrl/table1", "SSRL", protocol="all")
    for key in ("seeds", "low", "high", "verdict"):
        assert ablation[key] == comparison[key], key
    assert ablation["seeds"] == 3


def test_a_sweep_that_our_reading_does_not_test_gets_no_verdict_and_no_repeats(workspace):
    (job,) = trained(workspace, "ssrl/fig8", off_by({"lambda2=1.5": 9, "lambda2=3.0": -20}))
    assert set(job.repeats.values()) == {1}
    judged = claim(workspace, "λ2")
    assert judged["qualifier"] == "not tested"
    assert "--reading ial-summed" in judged["caveats"][0]
    assert {cell["qualifier"] for cell in cells_of(workspace, artifact="ssrl/fig8")} == {"not tested"}
    assert not any(page.is_open for page in report_of(workspace).pages)

    trained(workspace, "ssrl/fig8", off_by({"lambda2=1.5": 9}), reading="ial-summed", seeds=2)
    assert "contradicted" in {judged["verdict"] for judged in results_of(workspace)["claims"]}


def test_a_control_that_falls_short_does_not_lift_the_paper(workspace):
    trained(workspace, "hiw/table2", off_by({"DEEN": -30, "HIW-Net": -12}))
    judged = claim(workspace, "HIW-Net beats its rivals on SYSU-MM01, all")
    assert judged["verdict"] == "contradicted"
    assert judged["effect"] == pytest.approx(73.05 - 76.82)


@pytest.mark.parametrize(
    ("has_one_run", "verdict", "against"), [(True, "holds", "CIFT†"), (False, "contradicted", "DEEN")]
)
def test_a_rival_stands_on_its_better_number_but_not_on_one_run(workspace, has_one_run, verdict, against):
    (job,) = trained(workspace, "ssrl/table1", off_by({"DEEN": 6}), dataset="regdb")
    if has_one_run:
        for spec in job.specs["regdb"]["DEEN"][1:]:
            (workspace.run(spec.id).folder / "result.json").unlink()
            workspace.run(spec.id).note(state="pending")
    judged = claim(workspace, "SSRL leads in Rank-1 on RegDB, visible")
    assert judged["verdict"] == verdict
    assert judged["against"] == against


def test_unknown_rivals_keep_a_lead_from_holding_and_a_supplied_one_counts(workspace, cli, tmp_path):
    trained(workspace, "hiw/table1")
    judged = claim(workspace, "HIW-Net beats its rivals on RegDB, visible")
    assert judged["verdict"] == "inconclusive"
    assert judged["qualifier"] == "ahead of the known rivals"
    (tmp_path / "hiw.csv").write_text("table,row,dataset,protocol,metric,value\ntable1,Newer,regdb,v2i,rank1,97")
    cli("report", "--published", "hiw.csv")
    judged = claim(workspace, "HIW-Net beats its rivals on RegDB, visible")
    assert judged["verdict"] == "contradicted"
    assert judged["against"] == "Newer"


@pytest.mark.parametrize(
    ("last", "best", "of_number", "of_claim"),
    [
        (-3, -2.2, "lower", "contradicted"),
        (-3, 0, "reproduced", "holds"),
        (0, 3, "reproduced", "holds"),
        (2.2, 3, "higher", "holds"),
    ],
)
def test_a_published_number_may_be_of_any_epoch_from_our_last_to_our_best(workspace, last, best, of_number, of_claim):
    trained(workspace, "ssrl/table1", lambda label, spec: last, best=best - last, dataset="regdb", row="SSRL")
    cell = number(workspace, "ssrl/table1", "SSRL", protocol="v2i")
    assert cell["verdict"] == of_number
    assert cell["gap"] == pytest.approx(last, abs=0.05)
    assert cell["best_low"] < cell["published"] + best < cell["best_high"]
    assert claim(workspace, "SSRL leads in Rank-1 on RegDB, visible")["verdict"] == of_claim


def test_near_100_the_tolerance_narrows_so_that_deens_scores_do_not_reproduce_hiw_nets(workspace):
    trained(workspace, "hiw/table2", lambda label, spec: -0.4 - NOISE[(spec.seed + 1) % 3], row="HIW-Net")
    verdicts = {cell["published"]: cell["verdict"] for cell in cells_of(workspace, row="HIW-Net", dataset="sysu")}
    assert (verdicts[85.05], verdicts[99.32], verdicts[99.67]) == ("reproduced", "lower", "lower")


def test_hiw_nets_lead_is_the_one_that_its_prose_states(workspace):
    (judged,) = matching(results_of(workspace)["claims"], claim="HIW-Net leads in Rank-10 on SYSU-MM01, all search")
    assert judged["published_effect"] == pytest.approx(0.07)
    assert not any("AGW" in declared.over for declared in CATALOG.artifacts["hiw/table1"].claims)


def test_one_rival_far_ahead_contradicts_a_claim_at_the_second_run(workspace):
    trained(workspace, "hiw/table2", lambda label, spec: -25, row="HIW-Net", seeds=2)
    assert claim(workspace, "HIW-Net beats its rivals on SYSU-MM01, all")["verdict"] == "contradicted"


@pytest.mark.parametrize(("off", "verdict"), [(1.5, "holds"), (-3, "contradicted")])
def test_second_best_on_most_measures(workspace, off, verdict):
    trained(workspace, "ssrl/table1", off_by({"SSRL": off}), dataset="sysu")
    judged = claim(workspace, "SSRL is second best on most")
    assert judged["verdict"] == verdict
    assert judged["published_effect"] == pytest.approx(96.42 - 96.39)


def test_lower_names_the_untried_readings_and_a_reading_gets_verdicts(workspace, cli):
    trained(workspace, "ssrl/table3", lambda label, spec: -5)
    advice = number(workspace, "ssrl/table3", "Base+DB+IAL")["caveats"][-1]
    assert "hct-unscaled, hct-as-cited, ial-summed." in advice
    words = shlex.split(advice.split("`")[1])
    assert words == ["--reading", "hct-unscaled"]

    trained(workspace, "ssrl/table3", reading="hct-unscaled")
    cells = cells_of(workspace, row="Base+DB+IAL", metric="rank1")
    assert [(cell["setting"], cell["verdict"]) for cell in cells] == [
        ("Paper profile", "lower"),
        ("Paper profile, reading hct-unscaled", "reproduced"),
    ]
    assert "hct-unscaled" not in cells[0]["caveats"][-1]
    assert "Did you mean 'ial-summed'" in cli("plan", "table3", "--reading", "ial-sum").err


@pytest.mark.parametrize(("share", "verdict"), [(0.05, "inconclusive"), (0.6, "holds")])
def test_a_claim_about_an_idle_term_is_not_tested(workspace, share, verdict):
    trained(workspace, "ssrl/table3")
    for run in workspace.runs():
        if run.record.spec.method.fields["isl"]:
            history = [
                changed(epoch, losses=epoch.losses | {"isl": 0.01}, active={"isl": share}) for epoch in run.history()
            ]
            run.write("history", history)
    assert claim(workspace, "The dual")["verdict"] == "holds"
    judged = claim(workspace, "ISL helps")
    assert judged["verdict"] == verdict
    is_idle = share < 0.1
    assert (judged["qualifier"] == "not tested") == is_idle
    assert ("--reading isl-margin-0" in judged["caveats"][0]) == is_idle


@pytest.mark.parametrize(("lead", "share"), [([2] * 10, 1), ([20] + [0] * 9, 1 - 0.9**10)])
def test_a_lead_that_rests_on_one_identity_often_vanishes_when_identities_are_resampled(workspace, lead, share):
    (job,) = trained(workspace, "ssrl/table3")
    assert claim(workspace, "IAL helps")["resampled"] is None
    for _, label, spec in job.runs():
        rank1 = np.arange(60.0, 70)
        if label == "Base+DB+IAL":
            rank1 += lead
        scores = IdentityScores(list("abcdefghij"), [5] * 10, dict.fromkeys(("rank1", "map"), rank1.tolist()))
        workspace.run(spec.id).write("people", {"all": scores})
    assert claim(workspace, "IAL helps")["resampled"] == pytest.approx(share, abs=0.04)
