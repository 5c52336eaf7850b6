"""Users' own methods, and which edits give them new runs."""

import json
import shlex
import shutil
from itertools import count

import pytest

from harness import InputError, load_model
from harness.planning.catalog import Catalog
from tests.filled import cells_of
from tests.helpers import PROJECT, SHORT, finish, start, states
from tests.plugin_files import restarting, write

EXAMPLE = (PROJECT / "examples/centre_loss.py").read_text()
METHOD = EXAMPLE[: EXAMPLE.index("TABLE = ")]
TABLE = EXAMPLE.removeprefix(METHOD)
IMPORTS = "from harness import Claim, Column, Row, Table, columns\nfrom harness.methods.ssrl import SSRL\n"
WITH_AGW = EXAMPLE.replace('Row("SSRL", SSRL())', 'Row("SSRL", SSRL()), Row("AGW", AGW())').replace(
    "import harness\n", "import harness\nfrom harness.methods.agw import AGW\n"
)
EDITED = EXAMPLE.replace(".square().mean()", ".abs().mean()")
ANOTHER = """
@dataclass(frozen=True)
class Another(Method):
    name = "another"
    def build(self, setup):
        return helper(setup)

def helper(setup):
    return CentrePullNetwork(setup)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads plugin.py, with the files beside it, as a new process would."""
    numbers = count()
    with restarting() as restart:

        def loaded(plugin, **siblings):
            restart()
            files = {f"{name}.py": text for name, text in {"plugin": plugin, **siblings}.items()}
            folder = write(tmp_path / str(next(numbers)), files)
            monkeypatch.syspath_prepend(folder)
            return Catalog([folder / "plugin.py"])

        yield loaded


def revision(catalog):
    return catalog.artifacts["mine/table1"].rows[0].method.revision


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE.replace("The pull helps", "It helps") + "# a comment\n",
        WITH_AGW,
        METHOD + ANOTHER + TABLE.replace('Row("SSRL", SSRL())', 'Row("Another", Another())'),
        METHOD + "WEIGHTS = (0.1, 2)\nSWEEP = [Row(str(w), CentrePull(w)) for w in WEIGHTS]\n" + TABLE,
        EXAMPLE + "if __name__ == '__main__':\n    print(TABLE)\n",
    ],
    ids=["comment", "row and import", "another method", "more rows", "main"],
)
def test_what_a_method_does_not_use_leaves_its_runs_alone(load, text):
    assert revision(load(text)) == revision(load(EXAMPLE))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "harness.Neck.identity_loss = harness.Neck.identity_loss\n"),
        ("def unused():\n    return 1\n", "def unused():\n    return 2\n"),  # it may be looked up by name
        (
            ANOTHER.replace("def helper", "@staticmethod\ndef helper"),
            ANOTHER.replace("def helper", "@property\ndef helper"),
        ),
    ],
)
def test_code_that_might_matter_gives_new_runs(load, before, after):
    assert revision(load(METHOD + before + TABLE)) != revision(load(METHOD + after + TABLE))


def test_an_edit_gives_new_runs_wherever_the_code_lies(load):
    original = revision(load(EXAMPLE))
    assert revision(load(EDITED)) != original

    plugin = f"{IMPORTS}from sibling import CentrePull\n{TABLE}"
    assert revision(load(plugin, sibling=METHOD)) == original
    assert revision(load(plugin, sibling=METHOD.replace(".square()", ".abs()"))) != original

    late = EXAMPLE.replace("        pull = (", "        from losses import SCALE\n        pull = SCALE * (")
    scaled = revision(load(late, losses="SCALE = 1"))
    assert revision(load(late, losses="SCALE = 1  # the same")) == scaled
    assert revision(load(late, losses="SCALE = 2")) != scaled


def test_a_pinned_revision_is_its_authors_to_raise(load):
    pin = ('name = "centre-pull"', 'name = "centre-pull"\n    revision = 7')
    assert revision(load(EXAMPLE.replace(*pin))) == revision(load(EDITED.replace(*pin))) == 7


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('    name = "centre-pull"\n', "", "needs @dataclass"),
        ("centre-pull", "ssrl", "'ssrl' is taken"),
        ('"all indoor"', '"all indor"', r"line \d+: InputError: .* Did you mean 'indoor'"),
        ("import harness\n", "import harness\nraise SystemExit(0)\n", r"line \d+: SystemExit"),
        (
            "TABLE = ",
            "F = harness.Picture(id='mine/fig1', title='', draw='harness.sne')\nT = ",
            "is no function",
        ),
    ],
)
def test_a_faulty_plugin_is_named(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(EXAMPLE.replace(old, new))


def test_an_unnamed_subclass_in_another_file_is_refused(load):
    plugin = f"{IMPORTS}from sibling import Mine\nROW = Row('Mine', Mine())"
    with pytest.raises(InputError, match="Mine needs @dataclass"):
        load(plugin, sibling=f"{IMPORTS}class Mine(SSRL): pass")


def test_a_plugin_can_come_from_an_entry_point(load, tmp_path, monkeypatch):
    info = tmp_path / "site/mine-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness.plugins]\nmine = installed_method\n")
    monkeypatch.syspath_prepend(info.parent)
    targets = load("", installed_method=EXAMPLE).select(["mine"])
    assert [target.artifact.id for target in targets] == ["mine/table1"]


def test_a_misspelt_loss_weight_is_refused_before_training(workspace, manifest, tmp_path):
    file = tmp_path / "typo.py"
    file.write_text(EXAMPLE.replace('{"pull": self', '{"plul": self'))
    output = finish(start(workspace, "run", "mine", "--plugin", file, "--dataset", manifest, *SHORT), 2)
    assert "names 'plul'" in output
    assert "Did you mean 'pull'" in output
    assert workspace.runs() == []


@pytest.mark.slow
def test_each_version_of_a_plugin_keeps_its_results_and_its_code(workspace, manifest, tmp_path, load):
    file = tmp_path / "mine.py"
    words = ("mine", "--row", "With the pull", "--plugin", file, "--dataset", manifest, *SHORT)
    for text in (EXAMPLE, EDITED, WITH_AGW):
        file.write_text(text)
        finish(start(workspace, "run", *words))
    first, second = workspace.runs()
    assert [(run.code_folder / "mine.py").read_text() for run in (first, second)] == [EXAMPLE, EDITED]
    cells = cells_of(workspace, row="With the pull", protocol="i2v", metric="map")
    assert [(cell["runs"], cell["inputs"][:12]) for cell in cells] == [
        ([first.id], "latest: code"),
        ([second.id], "earlier: cod"),
    ]

    load("")
    with pytest.raises(InputError, match="keeps a copy"):
        load_model(second.weights_file, plugins=[file])
    load("")
    assert load_model(second.weights_file, plugins=[second.code_folder / "mine.py"]).spec.id == second.id


def test_a_plugins_runs_of_format_1_are_kept_through_new_rows_but_not_through_an_edit(workspace, tmp_path):
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-1-plugin.zip", workspace.root)
    file = workspace.root / "probe/plugin.py"
    (old,) = (run for run in workspace.runs() if "pull" in run.id)
    words = [file if word == "plugin.py" else word for word in shlex.split(old.record.command)[4:]]

    def planned():
        plan = json.loads(finish(start(workspace, "plan", *words, "--json")))
        return [(run["id"], run["state"]) for run in plan["runs"]]

    finish(start(workspace, "run", *words))
    assert states(workspace) == ["finished"] * 2
    original = file.read_text()
    file.write_text(original.replace("import harness\n", "import harness\nfrom harness.methods.agw import AGW\n"))
    assert planned() == [(old.id, "finished")]
    weights = tmp_path / "old.safetensors"
    finish(start(workspace, "export-weights", old.id, weights))
    images = ("--folder", file.parent, "--modality", "infrared")
    finish(start(workspace, "embed", weights, tmp_path / "f.npz", *images, "--plugin", file))
    file.write_text(original.replace(".square()", ".abs()"))
    assert [state for _, state in planned()] == ["pending"]


@pytest.mark.parametrize(
    "text",
    [
        "import sys\nsys.exit(0)",
        EXAMPLE.replace(
            "    def build(", "    def recipe(self, dataset):\n        return {}[dataset]\n\n    def build(", 1
        ),
    ],
    ids=["exits", "raises in its recipe"],
)
def test_a_plugin_that_exits_or_raises_is_one_line(workspace, tmp_path, text):
    file = tmp_path / "mine.py"
    file.write_text(text)
    output = finish(start(workspace, "plan", "mine/table1", "--plugin", file), 2)
    assert len(output.splitlines()) == 1
    assert "mine.py, line" in output
