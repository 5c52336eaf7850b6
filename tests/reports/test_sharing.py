"""What leaves the machine in an export, and reports of a workspace that is somebody else's."""

import errno
import json
import shlex
from dataclasses import replace

import pytest

from ablations.ssrl import TABLE_3
from harness.bench.stand_ins import fill
from harness.spec.artifacts import Row
from harness.workspace.store import Workspace
from reports.render.anonymous import Scrubber
from tests.filled import filled, made_up, spoil
from tests.helpers import jobs_of


@pytest.fixture
def alices(workspace, tmp_path):
    """Her name is in a manifest's path, a setting, a row, a note, a failure, a command and two sources."""
    labels = [f"teacher=/home/alice/{name}.pt" for name in "ab"]
    rows = tuple(Row(label, row.method) for label, row in zip(labels, TABLE_3.rows, strict=False))
    table = replace(TABLE_3, rows=rows, claims=(), ticks=(), notes=("See /home/alice/notes.txt first.",))
    (job,) = jobs_of(table, seeds=2)
    setting = replace(job.setting, dataset="alice/manifest.csv", manifest="/home/alice/manifest.csv")
    fill(workspace, [replace(job, setting=setting)], made_up)
    (other,) = filled(workspace, "ssrl/table4", seeds=1)
    failed = list(other.first_specs().values())[-1]
    spoil(workspace, failed, "failed", "No /home/alice/my data/1.jpg (cut).")
    file = workspace.run(failed.id).folder / "spec.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"command": shlex.join(["run", "--data-root", "/data/of alice"])}))
    (tmp_path / "numbers.csv").write_text(
        "artifact,row,dataset,protocol,metric,value,source\n"
        "ssrl/table4,One,sysu,all,rank1,50,~alice/x.pdf\nssrl/table4,Two,sysu,all,rank1,51,file:///home/alice/x\n"
    )
    return ("report", "--published", "numbers.csv", "--export", "out")


def test_an_export_names_no_user_and_no_path_unless_asked(alices, cli, tmp_path):
    def naming_her(*more):
        assert cli(*alices, *more).code == 0
        return {file.name for file in (tmp_path / "out").iterdir() if b"alice" in file.read_bytes().lower()}

    assert naming_her() == set()
    cells = json.loads((tmp_path / "out/results.json").read_text())["cells"]
    assert len({cell["row"] for cell in cells if cell["row"].startswith("teacher=[local path")}) == 2
    assert naming_her("--with-paths") >= {"report.html", "results.csv", "results.json", "tables.md"}


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("Not in /home/a b/data. Get it at github.com/x/y.", "Not in [local path 1]. Get it at github.com/x/y."),
        ("--row A/B --data-root '/d/my data'", "--row A/B --data-root '[local path 1]'"),
        (r"Cannot read C:\Users\a\1.jpg (cut off)", "Cannot read [local path 1] (cut off)"),
        ("~/x.pdf, page 3", "[local path 1], page 3"),
        ("https://doi.org/10.1/x", "https://doi.org/10.1/x"),
        ("Table 1 (visible /infrared)", "Table 1 (visible /infrared)"),
    ],
)
def test_paths_are_removed_and_other_text_is_not(text, shared):
    assert Scrubber(["/d/my data"]).edited(text) == shared


def test_a_read_only_workspace_can_be_checked_and_exported(workspace, cli, tmp_path, monkeypatch):
    def read_only(*_, **__):  # the tests may run as root, whom no permission stops
        raise OSError(errno.EROFS, "Read-only file system")

    filled(workspace, "ssrl/table3")
    before = set(workspace.root.rglob("*"))
    monkeypatch.setattr(Workspace, "lock", read_only)
    assert cli("report", "--export", "out").code == 0
    checked = cli("report", "--check")
    assert checked.code == 1
    assert "Base+DB+IAL" in checked.out + checked.err
    assert (tmp_path / "out/report.html").exists()
    assert set(workspace.root.rglob("*")) == before
