"""Edits that change nothing cost nothing, and the runs of earlier formats stay in their tables."""

import json
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

import harness
from harness import InputError, load_model
from harness.data.masks.sources import SAM
from harness.spec.method import Method
from harness.workspace.store import Workspace
from harness.workspace.stored_code import code_doubt, code_fault, later_code, repeat_command
from reports import gather
from tests.helpers import PROJECT, finish, start
from tests.plugin_files import METHOD, NET, TABLE, restarting, write

FILES = {
    "mine/tables.py": "from method import Mine" + TABLE,
    "mine/method.py": METHOD.format(top="", build="from models.net import Net\n\n        return Net(setup)"),
    "mine/models/net.py": NET,
}
LOSS = "self.neck.identity_loss(self.pooled(batch.images()), batch.labels)"


@pytest.fixture
def command(cli, monkeypatch):
    """Runs a command as a new process would, without MLflow and most of the papers' empty pages."""
    monkeypatch.setattr("harness.workflow.run.keeping_up", lambda *_: nullcontext(lambda: None))
    requests_for = gather._requests_for
    monkeypatch.setattr(gather, "_requests_for", lambda artifacts, *rest: requests_for(artifacts[:1], *rest))
    with restarting() as restart:

        def call(*words, code=0):
            restart()
            done = cli(*words)
            assert done.code == code, done.out + done.err
            return done.out + done.err

        call.restart = restart
        yield call


@pytest.fixture
def mine(tmp_path, manifest):
    write(tmp_path, FILES)
    return "mine", "--plugin", "mine/tables.py", "--dataset", manifest, "--profile", "demo", "--device", "cpu"


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def planned(command, *words):
    return {run["id"]: run["state"] for run in json.loads(command("plan", *words, "--json"))["runs"]}


def pages_that_say(words, workspace):
    files = [*workspace.reports.glob("*.*")]
    return {file.name.rpartition("mine-")[2] for file in files if words in file.read_text(errors="replace").lower()}


def pages_of(run):
    return {"index.html", "runs.html", "table1.html", f"{run.id.removeprefix('mine-')}.html", "results.json"}


def test_an_edit_is_carried_over_in_the_rows_that_it_does_not_change(command, mine, workspace, tmp_path):
    command("run", *mine, "--debug")
    whole, half = workspace.runs()
    edit("mine/method.py", "    weight: float = 1.0", "    weight: float = 1.0\n    doubled: bool = False")
    edit("mine/method.py", '"identity": self.weight', '"identity": self.weight ** 2 * (1 + self.doubled)')

    told = command("plan", *mine)
    assert "The code of 'mine' changed in method.py. That outdates 2 finished runs." in told
    offered = shlex.split(told.splitlines()[-1])
    output = command(*offered[3:], code=1)
    assert "Whole: 1 finished run carried over" in output
    assert "Half: 1 finished run not carried. The weights in epoch 1 differ" in output

    assert pages_that_say("carried over an edit", workspace) >= pages_of(whole)

    command("run", *mine, "--debug", "--seeds", 2)
    runs = planned(command, *mine, "--seeds", 2)
    assert list(runs.values()) == ["finished"] * 4
    assert {whole.id, whole.id.replace("-s0", "-s1")} < runs.keys()
    assert half.id not in runs
    assert [code_fault(run) for run in workspace.runs()] == [""] * 5
    assert "outdates" not in command("plan", *mine)

    command("export-weights", whole.id, "whole.safetensors")
    assert load_model("whole.safetensors", plugins=["mine/tables.py"]).spec.id == whole.id
    with pytest.raises(InputError, match="keeps a copy"):
        load_model(half.weights_file, plugins=["mine/tables.py"])
    write(tmp_path, FILES)
    assert planned(command, *mine) == {whole.id: "finished", half.id: "finished"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (LOSS, f"(1 + (batch.epoch == 1)) * {LOSS}", "weights in epoch 2 differ"),
        (LOSS, f"(1 + (batch.epoch == 2)) * {LOSS}", "weights in epoch 3 differ"),
        ("self.neck(self.pooled(images))", "self.neck(self.pooled(images)) + infrared", "features in epoch 1 differ"),
        ("SCALE * images", "SCALE * imags", "net.py, line 16: NameError"),
    ],
)
def test_an_edit_that_shows_only_late_or_in_the_features_is_refused(command, mine, workspace, old, new, reason):
    command("run", *mine, "--debug", "--row", "Whole")
    edit("mine/models/net.py", old, new)
    assert reason in command("carry", *mine, code=1)
    assert later_code(workspace.runs()[0]).carried_to == {}


def test_a_change_under_a_fixed_revision_is_said_until_it_is_undone(command, mine, workspace):
    edit("mine/method.py", 'name = "mine"', 'name = "mine"\n    revision = 1')
    command("run", *mine, "--debug", "--row", "Whole")
    (run,) = workspace.runs()
    edit("mine/models/net.py", "SCALE = 1.0", "SCALE = 2.0")
    assert "changed in models/net.py. Its revision is fixed" in command("run", *mine, "--row", "Whole")
    command("report", "--export", "out")  # without the plugin
    assert pages_that_say("under a fixed revision", workspace) >= pages_of(run)
    assert "changed in models/net.py under a fixed revision" in next(Path("out").glob("*table1-paper.tex")).read_text()
    edit("mine/models/net.py", "SCALE = 2.0", "SCALE = 1.0  # as it was")
    command("report", "--plugin", "mine/tables.py")
    assert pages_that_say("under a fixed revision", workspace) == set()


def test_a_run_is_repeated_from_its_copy_alone(command, mine, workspace, manifest, tmp_path):
    command("run", *mine, "--debug", "--row", "Half")
    (run,) = workspace.runs()
    shutil.rmtree("mine")
    shutil.copytree(run.code_folder, "elsewhere")
    words = shlex.split(repeat_command(run, Path("elsewhere")).replace("MANIFEST", str(manifest)))
    command(*words[3:], "--debug", "--device", "cpu", "--workspace", "again")
    again = Workspace(tmp_path / "again").run(run.id)
    assert again.weights_file.read_bytes() == run.weights_file.read_bytes()


@pytest.fixture
def format_2(workspace):
    """The release of format 2 wrote it, with the `ast.unparse` of Python 3.12.1."""
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-2-plugin.zip", workspace.root)
    return "mine", "--plugin", "workspace/probe/plugin.py", "--device", "cpu"


def test_runs_of_format_2_stay_under_another_python_until_any_file_is_edited(command, format_2, workspace):
    quoting, fixed = workspace.runs()
    as_stored = {quoting.id: "finished", fixed.id: "finished"}
    assert planned(command, *format_2) == as_stored
    assert load_model(quoting.weights_file, plugins=[format_2[2]]).spec.id == quoting.id
    assert "changed" not in command("run", *format_2)
    assert [code_fault(run) for run in (quoting, fixed)] == ["", ""]
    assert "format 2" in code_doubt(quoting)
    assert later_code(fixed).edited == []

    edit("workspace/probe/models/__init__.py", "1", "2")  # which format 2 did not see
    assert quoting.id not in planned(command, *format_2)
    command("report", *format_2[1:3])
    assert later_code(fixed).edited != []
    edit("workspace/probe/models/__init__.py", "2", "1")
    assert planned(command, *format_2) == as_stored


def test_runs_of_format_2_do_not_stand_for_edited_code(command, format_2, workspace):
    edit("workspace/probe/models/net.py", "SCALE = 1.0", "SCALE = 2.0")
    told = command("plan", *format_2)
    assert "'quoting' changed in models/net.py. That outdates 1 finished run." in told
    assert "'fixed' changed in models/net.py. Its revision is fixed" in told


def test_runs_of_format_2_do_not_stand_for_a_later_revision_of_what_they_extend(
    command, format_2, workspace, monkeypatch
):
    monkeypatch.setattr(Method, "revision", 2)
    assert workspace.runs()[0].id not in planned(command, *format_2)


@pytest.mark.slow
def test_runs_of_format_2_are_carried_and_get_more_seeds(format_2, workspace, tmp_path):
    ids = [run.id for run in workspace.runs()]
    edit(workspace.root / "probe/models/net.py", "SCALE = 1.0", "SCALE = 0.5 * 2")
    assert finish(start(workspace, "carry", *format_2, cwd=tmp_path)).count("1 finished run carried over") == 2
    finish(start(workspace, "run", *format_2, "--seeds", 2, cwd=tmp_path))
    assert {run.id for run in workspace.runs()} == {*ids, *(name.replace("-s0", "-s1") for name in ids)}


@pytest.fixture
def with_sam(mine, manifest, tmp_path, monkeypatch):
    """The data has no masks, and in SAM's place stands what copies them from `masks`."""
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    lines = (data / "manifest.csv").read_text().splitlines()
    (data / "manifest.csv").write_text("\n".join(line.rpartition(",")[0] for line in lines))
    (data / "masks").rename(tmp_path / "masks")

    def ensure_masks(dataset, files, device):
        for index, file in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / "masks" / dataset.shots[index].path, file)

    monkeypatch.setattr("harness.data.masks.sources.ensure_masks", ensure_masks)
    monkeypatch.setattr("harness.execution.prepare.fetch_sam", lambda: "")
    edit("mine/method.py", 'name = "mine"', 'name = "mine"\n    needs_masks = True')
    return *(data / "manifest.csv" if word == manifest else word for word in mine), "--row", "Whole"


def change_a_mask(folder):
    first, second, *_ = sorted(Path(folder).rglob("visible/013/*.png"))
    shutil.copy(first, second)


def test_sams_masks_count_by_their_content(command, with_sam, workspace, tmp_path):
    command("run", *with_sam, "--debug")
    (first,) = workspace.runs()
    change_a_mask(workspace.cache / "masks")
    assert "the masks changed" in command("plan", *with_sam)
    shutil.rmtree(workspace.cache / "masks")
    assert planned(command, *with_sam) == {first.id: "finished"}

    change_a_mask("masks")  # as another machine makes them
    assert "the masks changed" in command("run", *with_sam, "--debug", "--seeds", 2)
    assert len({run.record.group for run in workspace.runs()}) == 2
    assert harness.results(workspace.root)["run"].nunique() == 3


def test_runs_whose_ids_lack_the_content_of_sams_masks_stay_until_those_change(command, with_sam, workspace):
    with patch("harness.planning.inputs.mask_source", lambda *_: SAM):
        command("run", *with_sam, "--debug")
    (run,) = workspace.runs()
    assert run.record.spec.masks == SAM
    assert planned(command, *with_sam) == {run.id: "finished"}
    change_a_mask(workspace.cache / "masks")
    assert run.id not in planned(command, *with_sam)
