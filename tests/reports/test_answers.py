"""The index's two sentences for each paper, and `--check`, in worlds where the papers are wrong in some way."""

import pytest
from msgspec.structs import replace as changed

from harness.workflow.reporting import Reporter
from harness.workspace.records import Epoch
from reports.answers import answers
from reports.check import check
from reports.render.explain import flags
from tests.filled import cells_of, report_of
from tests.verdicts.test_papers import claim, number, off_by, trained


def answer_on(workspace, paper="SSRL"):
    report = report_of(workspace)
    return answers(report, report.sections[0])[paper]


def failures(workspace):
    return check(report_of(workspace))[0]


def test_an_absent_effect_is_not_reproduced_fails_the_check_and_counts_once(workspace):
    off = off_by(dict.fromkeys(("Base", "Specific Branch"), 10.12))
    trained(workspace, "ssrl/table3", off)
    trained(workspace, "ssrl/table4", off)
    judged = claim(workspace, "The dual branch helps")
    assert (judged["verdict"], judged["more_seeds"]) == ("not reproduced", None)
    assert claim(workspace, "Two branches beat one")["verdict"] == "not reproduced"
    assert "Not reproduced: “The dual branch helps”." in answer_on(workspace).details
    assert sum("not reproduced" in failure for failure in failures(workspace)) == 1


def test_an_effect_at_a_fraction_of_its_size_is_counted_apart(workspace):
    trained(workspace, "ssrl/table4", off_by({"Specific Branch": 8.12}))
    answer = answer_on(workspace)
    assert "Holds at a fraction: “Two branches beat one” (20% of its published size)." in answer.details
    assert "3 numbers and 1 claim are not as published" in answer.answer


def test_a_claim_that_the_papers_own_table_refutes_is_said_before_any_run(workspace):
    assert (
        "False by the paper's own numbers: “SSRL is the state of the art on SYSU-MM01”." in answer_on(workspace).details
    )
    assert not any("own numbers" in sentence for sentence in answer_on(workspace, "HIW-Net").details)


@pytest.mark.parametrize(("control_off", "verdict"), [(0, "lower"), (-3, "inconclusive")])
def test_while_the_control_is_missed_no_absolute_score_counts_against_a_paper(workspace, control_off, verdict):
    trained(workspace, "rivals/control-sysu", off_by({"DNS": control_off}))
    trained(workspace, "ssrl/table1", lambda label, spec: -3, row="SSRL")
    trained(workspace, "ssrl/table3", lambda label, spec: -3)
    assert number(workspace, "ssrl/table3", "Base")["verdict"] == verdict
    assert (claim(workspace, "SSRL is second best on most")["verdict"] == "contradicted") == (verdict == "lower")
    assert claim(workspace, "The dual branch helps")["verdict"] == "holds"
    assert number(workspace, "ssrl/table1", "SSRL", protocol="v2i")["verdict"] == "lower"  # RegDB has its own control

    answer = answer_on(workspace)
    if control_off:
        assert answer.answer.startswith("The set-up is in doubt")
        assert (
            "the control, DNS, gets 74.17 Rank-1 on SYSU-MM01, all search, against a published 77.27" in answer.answer
        )
        assert "the set-up is in doubt" in failures(workspace)[0]
    else:
        assert answer.answer.startswith("Its headline, 72.68 Rank-1 on SYSU-MM01, all search, is not reproduced")
        assert "a control that passed on SYSU-MM01; no control on RegDB" in answer.rests_on


def test_a_control_has_one_answer_wherever_it_is_shown(workspace):
    trained(workspace, "rivals/control-sysu", off_by({"DNS": -2}))
    trained(workspace, "rivals/table1", row="DNS", seeds=1)
    trained(workspace, "hiw/table2", row="DEEN", seeds=1)
    cells = cells_of(workspace, row="DNS", protocol="all", metric="rank1")
    assert [cell["verdict"] for cell in cells] == ["missed"] * 3


def test_a_headline_that_only_the_full_gallery_reaches_says_both_with_deens_beside_them(workspace):
    (job,) = trained(workspace, "hiw/headline")
    for _, _, spec in job.runs():
        run = workspace.run(spec.id)
        scores = run.result().scores
        for protocol, rank1 in {"all": 74.7, "all-full": 85.0}.items():
            scores[protocol] = changed(scores[protocol], rank1=rank1)
        run.write("result", changed(run.result(), scores=scores, best_on_test={}))
    answer = answer_on(workspace, "HIW-Net")
    assert "all search, is not reproduced (ours is 74.70; DEEN's is 74.70)" in answer.answer
    assert "under “all search, full gallery” it is reproduced (ours is 85.00; DEEN's is 85.00)" in answer.answer
    assert any("full gallery”, 1 is reproduced and 5 are not run" in sentence for sentence in answer.details)
    assert failures(workspace) == []


def test_one_sentence_says_what_the_verdicts_rest_on(workspace):
    trained(workspace, "hiw/table3", seeds=2)  # eight rows, of which six have two numbers
    trained(workspace, "hiw/assumptions")  # one more run for each of three readings
    trained(workspace, "hiw/table3", reading="losses-as-printed", seeds=1)  # one of those three
    spoiled = workspace.runs()[0]
    (spoiled.folder / "result.json").unlink()
    spoiled.note(state="failed")
    report = Reporter(workspace, tolerance=5).report()
    assert answers(report, report.sections[0])["HIW-Net"].rests_on == (
        "This rests on a tolerance of 5 points around the range from our last epoch to our best; our reading of it, "
        "with 3 others tried; supplied masks in place of its own; 12 numbers that we derived from its prose; "
        "no control on RegDB; 18 of 19 runs finished."
    )


def test_a_rerun_is_held_to_its_authors_revision_and_a_quotation_stays_as_printed(workspace):
    trained(workspace, "ssrl/table2", row="DEEN")
    assert number(workspace, "ssrl/table2", "DEEN", protocol="i2v")["published"] == 55.52
    assert number(workspace, "ssrl/table2", "DEEN", protocol="v2i")["published"] == 62.5
    (quoted,) = cells_of(workspace, artifact="ssrl/table2", row="DART", protocol="i2v", metric="rank1")
    assert quoted["published"] == 52.2


def test_a_run_that_fell_back_to_chance_is_flagged_and_is_no_evidence(workspace):
    (job,) = trained(workspace, "ssrl/table3", off_by({"Base+DB": -20}))
    assert claim(workspace, "The dual branch helps")["verdict"] == "contradicted"
    run = workspace.run(job.first_specs()["Base+DB"].id)
    scores = run.result().scores["all"]
    shares = {5: 1, 10: 3.1, 15: 1.4, 20: 10}  # of chance
    tests = {epoch: changed(scores.chance, map=share * scores.chance.map) for epoch, share in shares.items()}
    run.write("history", [Epoch(epoch=epoch, scores={"all": tested}) for epoch, tested in tests.items()])

    assert claim(workspace, "The dual branch helps")["verdict"] == "inconclusive"
    cell = number(workspace, "ssrl/table3", "Base+DB")
    assert cell["verdict"] == "inconclusive"
    assert "1 run fell back to chance" in cell["evidence"]
    (page,) = (page for page in report_of(workspace).pages if page.artifact.id == "ssrl/table3")
    assert "seed 0 after epoch 15" in flags(page.lines[1])["fell to chance"]
