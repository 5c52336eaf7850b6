"""What leaves the machine in an export, and reports of a workspace that is somebody else's."""

import errno
import json
import shlex
from dataclasses import replace

import pytest

from ablations.ssrl import TABLE_3
from harness.bench.stand_ins import fill
from harness.workspace.requests import save_request
from harness.workspace.store import Workspace
from reports.render import plots
from tests.filled import filled, made_up, spoil, text_of
from tests.helpers import jobs_of


@pytest.fixture
def alices(workspace):
    """Her name is in a manifest's folder, a failure, a blocked dataset, a command and a damaged file."""
    (job,) = jobs_of(replace(TABLE_3, notes=("We use rgb/root mean squares, as in /data/shared/notes.txt.",)), seeds=1)
    setting = replace(job.setting, dataset="alice/manifest.csv", manifest="/home/alice/manifest.csv")
    fill(workspace, [replace(job, setting=setting)], made_up)
    (other,) = filled(workspace, "ssrl/table4", seeds=1)
    arguments = {"profile": ("paper",), "data-root": ("/data/of alice",)}
    blocked = {"regdb": "No RegDB in `/data/of alice`."}
    save_request(workspace, replace(other.request(), targets=("ssrl/table4",), arguments=arguments, blocked=blocked))
    first, *_, failed = other.first_specs().values()
    spoil(workspace, failed, "failed", "No /mnt/Dropbox (Lab)/alice/t.pt (cut).")
    file = workspace.run(failed.id).folder / "spec.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"command": shlex.join(["run", "--row", "alice"])}))
    (workspace.run(first.id).folder / "state.json").write_text('{"state": "alice"}')


def test_an_export_has_no_text_that_a_machine_made_unless_asked(alices, cli, tmp_path, monkeypatch):
    def naming_her(*more):
        assert cli("report", "--export", "out", *more).code == 0
        return {file.name for file in (tmp_path / "out").iterdir() if b"alice" in file.read_bytes().lower()}

    monkeypatch.setenv("HOME", "/root")
    assert naming_her() == set()
    exported = text_of(tmp_path / "out/report.html")
    assert "We use rgb/root mean squares, as in /data/shared/notes.txt." in exported
    assert "python -m harness run" not in exported
    assert str(tmp_path) not in exported
    assert naming_her("--with-paths") >= {"report.html", "results.csv", "results.json"}


@pytest.mark.parametrize("note", ["See `/home/alice/a.txt`.", "weights:/home/alice", "“file:///home/alice/x”"])
def test_an_export_is_refused_where_the_users_text_has_their_home(workspace, cli, tmp_path, monkeypatch, note):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.setattr(plots, "comparisons", lambda page: [])
    monkeypatch.setattr(plots, "curves", lambda page: [])
    fill(workspace, jobs_of(replace(TABLE_3, id="mine/table1", notes=("Not /home/alicia.",)), seeds=1), made_up)
    assert cli("report", "--export", "out").code == 0
    earlier = (tmp_path / "out/report.html").read_text()
    fill(workspace, jobs_of(replace(TABLE_3, id="mine/table2", notes=(note,)), seeds=1), made_up)
    done = cli("report", "--export", "out")
    assert done.code == 2
    assert "mine-table2 of report.html" in done.err
    assert note in done.err
    assert (tmp_path / "out/report.html").read_text() == earlier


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
