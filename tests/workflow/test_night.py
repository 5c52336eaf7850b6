"""How a night is spent."""

import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import cycle

import pytest

from harness.data.sources import Sources
from harness.planning.estimates import Clock
from harness.workflow.deadline import parse_deadline
from tests.filled import matching, results_of, trained_by_magic
from tests.verdict_rates import printed

PAPER = ("--profile", "paper", "--device", "cpu")


@pytest.fixture(autouse=True)
def with_data(monkeypatch):
    monkeypatch.setattr(Sources, "fingerprint", lambda *_: "data")
    monkeypatch.setattr("harness.planning.inputs.mask_source", lambda *_: "supplied")


def planned(cli, *words):
    return json.loads(cli("plan", *words, *PAPER, "--json").out)


def in_hours(hours):
    return f"{datetime.now() + timedelta(hours=hours):%H:%M}"


def test_until_means_the_next_time_that_the_clock_shows_it():
    evening = datetime(2027, 1, 2, 18)
    assert parse_deadline("08:00", evening) == datetime(2027, 1, 3, 8).timestamp()
    assert parse_deadline("23:30", evening) == datetime(2027, 1, 2, 23, 30).timestamp()


def test_the_default_plan_trains_the_controls_then_the_main_tables_and_repeats_only_where_that_can_decide(cli):
    runs = planned(cli, "ablations")["runs"]
    assert Counter((run["method"]["name"], run["dataset"]) for run in runs) == {
        ("dns", "sysu"): 1,
        ("dns", "regdb"): 10,
        ("ssrl", "sysu"): 2 * 8 + 4 + 4 + 2 * 3,  # Tables 3 to 5, and Figures 8, 9 and 10
        ("hiw", "regdb"): (2 * 10 + 2 * 6) + 2 + 4 + 3,  # Tables 3, 4 and 5, and Figure 6
    }
    main_tables = {"ssrl/table3", "ssrl/table4", "ssrl/table5", "hiw/table3"}
    assert [run["method"]["name"] for run in runs[:11]] == ["dns"] * 11
    assert [not main_tables.isdisjoint(run["artifacts"]) for run in runs[11:]] == [True] * 48 + [False] * 23


@pytest.mark.parametrize("words", [("--profile", "quick"), ("--set", "epochs=5"), ("--row", "Base")])
def test_a_night_that_gives_no_answer_trains_no_control(cli, words):
    runs = json.loads(cli("plan", "ablations", *PAPER, *words, "--json").out)["runs"]
    assert {run["method"]["name"] for run in runs} == {"ssrl", "hiw"}


def test_headline_stops_repeating_a_number_that_its_first_run_has_decided(cli, workspace, monkeypatch):
    def methods(runs):
        return Counter(run["method"]["name"] for run in runs)

    plan = planned(cli, "headline")
    assert methods(plan["runs"]) == {"dns": 1, "deen": 3, "ssrl": 3, "hiw": 3}
    assert plan["outlook"]["numbers"] == {"decidable": 5}

    scores = {"dns": 77, "deen": 74.7, "ssrl": 70.5, "hiw": 70}  # with SSRL's mAP that high, nothing of it is decided
    trained_by_magic(monkeypatch, lambda spec: scores[spec.method.name])
    monkeypatch.setattr("reports.render.site.Site.write", lambda self: self.folder)
    done = cli("run", "headline", *PAPER)
    assert done.code == 0
    assert "to go" not in done.err
    assert Counter(run.record.spec.method.name for run in workspace.runs()) == {
        "dns": 1,
        "deen": 3,
        "ssrl": 3,
        "hiw": 1,
    }
    assert {run["state"] for run in planned(cli, "headline")["runs"]} == {"finished"}


def test_plan_says_what_its_runs_cannot_decide(cli):
    output = cli("plan", "ssrl/table3", *PAPER, "--seeds", 1).out
    assert "These runs can decide 0 of 15 numbers and 0 of 6 claims" in output
    output = cli("plan", "table3", *PAPER).out
    assert "can decide 27 of 27 numbers and 14 of 15 claims" in output
    assert "12 numbers: not every trial is run" in cli("plan", "table3", *PAPER, "--seeds", 2).out
    assert "no known number" in cli("plan", "hiw/table1", *PAPER).out


def test_plan_says_how_far_a_night_gets(cli, monkeypatch):
    monkeypatch.setattr(Clock, "__init__", lambda self, *_: setattr(self, "slowest", True))
    monkeypatch.setattr(Clock, "seconds", lambda *_: 3600)
    output = cli("plan", "table3", *PAPER, "--until", in_hours(12.5)).out
    assert "12 of 42 runs end. Complete: ssrl/table3. Left for later: hiw/table3." in output
    assert "Spare time goes to" in cli("plan", "ssrl/table4", *PAPER, "--until", in_hours(7)).out


def test_spare_time_goes_only_to_rows_that_can_still_decide_something(cli, workspace, monkeypatch):
    doubtful = {method: numbers.get("rank1") for (method, _), numbers in printed().items()}
    noise = defaultdict(lambda: cycle([0.5, -0.5]))

    trained_by_magic(monkeypatch, lambda spec: doubtful[spec.method] + next(noise[spec.method]))
    monkeypatch.setattr("reports.render.site.Site.write", lambda self: self.folder)

    def seeds_and_open_claims(*words):
        assert cli("run", "ssrl/table3", *PAPER, *words).code == 0
        results = results_of(workspace)
        seeds = {cell["row"]: cell["seeds"] for cell in matching(results["cells"], artifact="ssrl/table3")}
        inconclusive = matching(results["claims"], verdict="inconclusive")
        return seeds, [claim["claim"] for claim in inconclusive if not claim["qualifier"]]

    seeds, undecided = seeds_and_open_claims()
    assert set(seeds.values()) == {2}
    assert undecided
    seeds, still_undecided = seeds_and_open_claims("--until", in_hours(1))
    assert len(still_undecided) < len(undecided)
    assert min(seeds.values()) < max(seeds.values()) <= 10
    assert seeds_and_open_claims("--until", in_hours(1)) == (seeds, still_undecided)
