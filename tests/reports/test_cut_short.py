"""A night that is cut short: what its pages say, and what their commands then do."""

import html
import re
import shlex
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness.bench.stand_ins import finish_with
from harness.spec.run import run_id
from harness.workspace.requests import all_requests, save_request
from reports import gather
from tests.filled import spoil, text_of, trained_by_magic

COUNT = "7 of 10 runs finished, 1 failed, 1 collapsed, 1 not started"
FATES = {"Base, seed 1": "pending", "Base+DB, seed 1": "failed", "Base+DB+IAL, seed 1": "collapsed"}


@pytest.fixture
def trained(monkeypatch):
    """Makes `run` finish its runs at once, and lists their ids. It leaves out the empty pages, which are slow."""
    ids = []

    def execute(plan, *_):
        for planned in plan.to_train:
            finish_with(planned.run, planned.spec, 70 + planned.spec.seed / 10, epochs=10)
            ids.append(planned.spec.id)
        return []

    trained_by_magic(monkeypatch)
    monkeypatch.setattr("harness.execution.execute.execute", execute)
    monkeypatch.setattr("os.fsync", lambda file: None)
    monkeypatch.setattr(gather, "_requests_for", lambda *_: [])
    return ids


@pytest.fixture
def night(workspace, cli, trained):
    assert cli("run", "ssrl/table3", "--profile", "paper", "--data-root", ".").code == 0
    runs = {run.label.removeprefix("ssrl/table3 "): run for run in workspace.runs()}
    for label, state in FATES.items():
        spoil(workspace, runs[label], state, "The reason.")
    assert cli("report").code == 0
    ids = {state: runs[label].id for label, state in FATES.items()}
    (table,) = workspace.reports.glob("paper-*-ssrl-table3.html")
    pages = {name: workspace.reports / f"{name}.html" for name in ("index", "runs")}
    pages |= {state: workspace.reports / f"run-{name}.html" for state, name in ids.items()}
    return SimpleNamespace(ids=ids, pages=pages | {"table": table})


@pytest.fixture
def trains(cli, trained):
    """Runs a command as a page prints it, and gives the ids of the runs that it trained."""

    def run(command):
        trained.clear()
        done = cli(*shlex.split(command)[3:])
        assert done.code == 0 or "not what collapsed" in done.err, done.err
        return set(trained)

    return run


def way_on(file):
    """Gives the commands under the heading that says how to go on."""
    section = re.search(r">(?:Unfinished|How to go on|Its command)</h2>(.*?)(?:<h2|</section)", file.read_text(), re.S)
    return list(map(html.unescape, re.findall(r'<code class="command">(.*?)</code>', section[1])))


def test_every_page_marks_the_short_rows_and_the_counts_agree(night):
    for name in ("index", "table", "runs"):
        text = text_of(night.pages[name])
        assert COUNT in text
        assert set(re.findall(r"\d+ of 10 runs \w+", text)) == {"7 of 10 runs finished"}
    for name in ("index", "table"):
        assert "2 runs to train" in text_of(night.pages[name])
        assert "1 run of Base+DB+IAL collapsed" in text_of(night.pages[name])

    rows = re.findall(r'<tr>\s*<th scope="row">(.*?)</tr>', night.pages["table"].read_text(), re.S)[:5]
    assert [row.count('class="short"') for row in rows] == [3, 3, 3, 0, 0]
    assert [row.count('class="ours"') for row in rows] == [0, 0, 0, 3, 3]
    assert "! Short of runs : one that was asked for has failed" in text_of(night.pages["table"])
    assert text_of(night.pages["index"]).endswith(f"{COUNT} ! Base, Base+DB, Base+DB+IAL")
    for row in ("Base seed 0 seed 1: not started", "Base+DB seed 0 seed 1: failed", "IAL seed 0 seed 1: collapsed"):
        assert row in text_of(night.pages["runs"])
    for state, word in {"pending": "not started", "failed": "failed", "collapsed": "collapsed"}.items():
        assert f"{word} {night.ids[state]}" in text_of(night.pages[state])


def test_the_commands_go_on_train_a_collapsed_run_again_and_try_another_reading(night, workspace, trains):
    go_on, clean, again, reading = way_on(night.pages["index"])
    assert way_on(night.pages["table"]) == [go_on, clean, again, reading]
    assert way_on(night.pages["collapsed"]) == [clean, again, reading]

    assert trains(go_on) == {night.ids["failed"], night.ids["pending"]}
    assert "9 of 10 runs finished, 1 collapsed" in text_of(night.pages["index"])

    before = {run.id for run in workspace.runs()}
    assert "--reading hct-unscaled" in reading
    assert len(trains(reading) - before) == 10
    assert "--reading hct-as-cited" in way_on(night.pages["collapsed"])[-1]

    assert trains(clean) == set()
    assert trains(again) == {night.ids["collapsed"]}
    assert "20 of 20 runs finished." in text_of(night.pages["runs"])
    assert "Unfinished" not in text_of(night.pages["index"])
    assert 'class="short"' not in night.pages["table"].read_text()


def test_a_runs_own_command_trains_it_and_no_other(night, trains):
    for state in ("failed", "pending"):
        (command,) = way_on(night.pages[state])
        assert trains(command) == {night.ids[state]}


def test_runs_that_another_table_or_spare_time_asked_for_are_accounted_for(workspace, cli, trains):
    cli("run", "ssrl/table3", "--data-root", ".")
    typed = set((workspace.root / "requests").iterdir())
    cli("run", "ssrl/table3", "--data-root", ".", "--seeds", 3)
    first, longer = all_requests(workspace)
    for file in set((workspace.root / "requests").iterdir()) - typed:
        file.unlink()
    save_request(workspace, replace(longer, arguments=first.arguments, is_spare=True))
    cli("run", "ssrl/table4", "--data-root", ".", "--seeds", 4)

    runs = {run.label: run for run in workspace.runs()}
    of_table_4 = workspace.run(run_id(runs["ssrl/table3 Base"].record.group, 3))
    deleted = runs["ssrl/table3 Base+DB+IAL, seed 2"]
    spoil(workspace, of_table_4)
    spoil(workspace, runs["ssrl/table3 Base+DB+ISL, seed 2"], "interrupted")
    shutil.rmtree(deleted.folder)
    cli("report")

    (table,) = workspace.reports.glob("paper-*-ssrl-table3.html")
    assert "14 of 17 runs finished, 1 interrupted, 1 lost, 1 not started" in text_of(table)
    assert text_of(table).count("1 run to train") == 2
    assert "1 run that no command waits for" in text_of(table)
    assert [trains(command) for command in way_on(table)] == [{deleted.id}, {of_table_4.id}]
