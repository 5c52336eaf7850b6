"""A bundle, as its author and a stranger use it."""

import json
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from harness.workspace import bundle_file
from harness.workspace.store import Workspace
from tests.article import output_of
from tests.filled import cells_of, filled, results_of, text_of
from tests.helpers import PROJECT
from tests.sharing.conftest import write_paper
from tests.sharing.damage import contents, edit_json, reported, rezipped, set_rank_1


def repeating_words(bundle, data):
    """Gives the words of the command in its README that repeats a run, and that run's id."""
    command = re.search(r"^    python -m harness (run .*)$", contents(bundle)["README.md"].decode(), re.M)[1]
    words = [str(data) if word == "DATA_ROOT" else word for word in shlex.split(command)]
    return words, re.search(r"runs/([^/]+)/code", command)[1]


def assert_bit_for_bit(first, second):
    assert first.features_file.read_bytes() == second.features_file.read_bytes()
    assert first.result() == second.result()


def test_a_stranger_verifies_merges_gets_the_same_report_and_repeats_a_run(made, harness, workspace, tmp_path):
    assert "8 scored again and agreed" in harness("verify", made.bundle).out
    assert "8 copied" in harness("merge", made.bundle).out
    assert reported(workspace) == reported(made.workspace)
    assert results_of(Workspace(workspace.root))["problems"] == []
    assert "0 copied, 8 already here" in harness("merge", made.bundle).out

    words, name = repeating_words(made.bundle, made.data)
    assert harness(*words, "--device", "cpu", "--debug").code == 0
    assert_bit_for_bit(Workspace(tmp_path / "again").run(name), made.workspace.run(name))


@pytest.mark.slow
def test_the_same_from_the_installed_wheel_once_the_authors_folder_is_gone(installed, tmp_path):
    def call(folder, *words, path=installed["PYTHONPATH"]):
        return output_of(folder, sys.executable, "-P", *map(str, words), env=installed | {"PYTHONPATH": str(path)})

    author = tmp_path / "author"
    stranger = tmp_path / "stranger"
    stranger.mkdir()
    plugin, data = write_paper(author)
    inputs = ("--plugin", plugin, "--data-root", data, "--device", "cpu")
    call(author, "-m", "harness", "run", "tiny/table1", "--seeds", 2, *inputs, path=PROJECT)
    call(author, "-m", "harness", "bundle", "tiny/table1", stranger / "tiny.zip", "--with-weights", path=PROJECT)
    published = json.loads((author / "workspace/reports/results.json").read_text())
    data = shutil.move(data, tmp_path / "the stranger's data")
    shutil.rmtree(author)

    assert call(stranger, "-c", "import harness; print(harness.__file__)").startswith(installed["PYTHONPATH"])
    assert "8 scored again and agreed" in call(stranger, "-m", "harness", "verify", "tiny.zip")
    call(stranger, "-m", "harness", "merge", "tiny.zip")
    assert json.loads((stranger / "workspace/reports/results.json").read_text()) == published
    words, name = repeating_words(stranger / "tiny.zip", data)
    call(stranger, "-m", "harness", *words, "--device", "cpu")
    again = Workspace(stranger / "again").run(name)
    merged = Workspace(stranger / "workspace").run(name)
    assert_bit_for_bit(again, merged)
    assert again.weights_file.read_bytes() == merged.weights_file.read_bytes()


def test_it_has_no_image_no_log_and_no_folder_of_the_machine_and_weights_only_on_request(made, copied, harness):
    run = copied.runs()[0]
    run.note(fallback=f"Cannot compile {made.folder}/x.py")
    assert harness("bundle", "tiny/table1", "with.zip", "--with-weights").code == 0
    with_weights = contents("with.zip")
    assert {Path(name).name for name in with_weights.keys() - contents(made.bundle).keys()} == {"weights.safetensors"}
    assert {Path(name).suffix for name in with_weights} <= {".json", ".md", ".npz", ".safetensors", ".py", ".csv"}
    assert [name for name, content in with_weights.items() if b"alice" in content] == []
    assert "--data-root DATA_ROOT" in json.loads(with_weights[f"runs/{run.id}/spec.json"])["command"]
    assert "8 also embedded again" in harness("verify", "with.zip", *made.inputs).out
    assert "exists" in harness("bundle", "tiny", "with.zip").err


def test_it_is_refused_if_it_would_fail_or_name_the_home_folder(copied, harness, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/home/alice")
    edit_json(copied.root / "papers/tiny.json", lambda stored: stored["paper"].update(published_from="/home/alice/a"))
    assert "papers/tiny.json names your home folder" in harness("bundle", "tiny", "out.zip").err
    assert harness("bundle", "tiny", "allowed.zip", "--with-paths").code == 0
    run = copied.runs()[0]
    set_rank_1(run)
    assert run.id in harness("bundle", "tiny", "out.zip", "--with-paths").err
    assert [file.name for file in tmp_path.glob("*.zip")] == ["allowed.zip"]


def test_reading_one_runs_none_of_its_code(made, harness, monkeypatch):
    monkeypatch.setattr("harness.planning.plugins._load_file", lambda *_: pytest.fail("It loaded a plugin."))
    assert harness("verify", made.bundle, "--data-root", made.data).code == 0
    assert harness("merge", made.bundle, "--data-root", made.data).code == 0


@pytest.mark.parametrize(
    "name", ["../escaped.json", "runs/a/code/../../../../../escaped.py", "runs/../spec.json", "runs/a/checkpoint-1.pt"]
)
def test_a_file_that_has_no_place_in_one_is_refused_before_anything_is_written(made, harness, tmp_path, name):
    odd = rezipped(made.bundle, tmp_path / "odd.zip", lambda members: members.append((name, b"{}")))
    done = harness("merge", odd)
    assert done.code == 2
    assert "has no place in a bundle" in done.err
    assert list(tmp_path.iterdir()) == [odd]


@pytest.mark.parametrize("limit", ["LARGEST_BYTES", "LARGEST_ARRAY_BYTES", "LARGEST_TEXT_BYTES", "MOST_FILES"])
def test_one_past_a_limit_is_refused(made, harness, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(bundle_file, limit, 10)
    done = harness("verify", made.bundle)
    assert done.code == 2
    assert "limit of" in done.err
    assert list(tmp_path.iterdir()) == []


def test_one_whose_index_points_before_its_start_is_called_damaged(made, harness, tmp_path):
    content = bytearray(made.bundle.read_bytes())
    content[-3] = 127  # the top byte of the index's own offset
    (tmp_path / "odd.zip").write_bytes(content)
    done = harness("verify", "odd.zip")
    assert done.code == 1
    assert "is damaged. Get it again." in done.out


def test_one_of_a_later_format_is_refused(made, harness, tmp_path):
    def from_the_future(members):
        members[-1] = ("bundle.json", b'{"format": 2}')

    assert "Upgrade" in harness("verify", rezipped(made.bundle, tmp_path / "new.zip", from_the_future)).err


def test_people_train_different_seeds_of_one_table(made, harness, workspace, tmp_path):
    elsewhere = ("--workspace", tmp_path / "bob")
    row = ("--row", "TinyNet")
    assert "needs --seeds" in harness("run", "tiny/table1", "--first-seed", 10, *made.training).err
    assert harness("run", "tiny/table1", *row, "--first-seed", 10, "--seeds", 1, *made.training, *elsewhere).code == 0
    bobs = Workspace(tmp_path / "bob")
    assert {run.record.spec.seed for run in bobs.runs()} == {10}
    assert "--seeds 1 --first-seed 10" in bobs.runs()[0].record.command
    assert harness("verify", *elsewhere).code == 0

    assert harness("merge", made.bundle, bobs.root).code == 0
    cell = cells_of(workspace, artifact="tiny/table1", row="TinyNet")[0]
    assert cell["evidence"] == "3 seeds, 2 of 2 trials"
    shutil.rmtree(workspace.run(bobs.runs()[0].id).folder)
    harness("report")
    assert "lost" in cells_of(workspace, artifact="tiny/table1", row="TinyNet")[0]["evidence"]
    assert "--first-seed 10" in text_of(workspace.reports / "index.html")


def test_seeds_that_another_table_asked_for_come_with_it(made, copied, harness, tmp_path):
    harness("run", "more/table1", "--row", "TinyNet", "--first-seed", 5, "--seeds", 1, *made.training)
    harness("bundle", "tiny/table1", "one.zip")
    assert harness("merge", "one.zip", "--workspace", "new").code == 0
    here, there = (cells_of(place, artifact="tiny/table1") for place in (copied, Workspace(tmp_path / "new")))
    for key in ("values", "evidence", "verdict"):
        assert [cell[key] for cell in there] == [cell[key] for cell in here]
    assert there[-1]["evidence"] == "3 seeds, 2 of 2 trials"


def test_a_report_and_a_bundle_say_what_to_cite(made, workspace, cli):
    filled(workspace, "hiw/table1", seeds=1)
    cli("report")
    cited = text_of(workspace.reports / "credit.html")
    for words in ("doi:10.1038/s41598-025-14978-x", "Diverse Embedding Expansion", "A Survey and Outlook"):
        assert cited.count(words) == 1
    assert "s44267" not in cited
    assert "Sensors" not in cited  # its images were generated
    read_me = contents(made.bundle)["README.md"].decode()
    assert read_me.count("- Campus, a made-up dataset.") == 1


def test_citation_cff_is_of_this_release():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    cff = yaml.safe_load((PROJECT / "CITATION.cff").read_text())
    assert (cff["title"], cff["version"]) == (project["name"], project["version"])
