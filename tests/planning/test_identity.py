"""The code that is named, copied and run is the same code."""

import pickle
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from harness import InputError, Method
from harness.planning.catalog import Catalog
from harness.planning.copies import keep_copy
from harness.planning.plugins import plugins_named
from harness.planning.revisions import code_digest
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec
from harness.spec.statements import digest_of_statements, statements_of
from harness.workspace.records import Result
from harness.workspace.stored_code import code_fault, code_record, repeat_command, stored_files
from tests.helpers import PROJECT
from tests.plugin_files import METHOD, TABLE, plugin, restarting, write

ON_PATH = "import sys\nfrom pathlib import Path\nsys.path.insert(0, str(Path(__file__).parents[1] / 'lib'))\n"
BY_NAME = "from importlib import import_module"
BY_PATH = """
import importlib.util, pathlib
spec = importlib.util.spec_from_file_location("net", pathlib.Path(__file__).parents[1] / "lib/net.py")
net = importlib.util.module_from_spec(spec)
spec.loader.exec_module(net)
"""
# In each, `build` gives the number that stands in for ONE. The working folder is on `sys.path`.
LAYOUTS = {
    "beside it": {"v/p.py": plugin("import net", "return net.W"), "v/net.py": "W = ONE"},
    "beside it and in the working folder": {
        "v/p.py": plugin("import losses", "return losses.W"),
        "v/losses.py": "W = ONE",
        "losses.py": "W = 7",
    },
    "in the working folder": {"v/p.py": plugin("from models.net import W", "return W"), "models/net.py": "W = ONE"},
    "on sys.path": {"v/p.py": plugin(ON_PATH + "import net", "return net.W"), "lib/net.py": "W = ONE"},
    "on sys.path, late": {"v/p.py": plugin(ON_PATH, "import net; return net.W"), "lib/net.py": "W = ONE"},
    "lazy": {"v/p.py": plugin("lazy from net import W", "return W"), "v/net.py": "W = ONE"},
    "a package's __init__": {
        "v/p.py": plugin("", "from models.net import W; return W[0]"),
        "v/models/__init__.py": "from . import net\nnet.W[0] = ONE",
        "v/models/net.py": "W = [7]",
    },
    "relative": {
        "v/p.py": plugin("", "from models.deep.net import W; return W"),
        "v/models/deep/net.py": "from ..cfg import W",
        "v/models/cfg.py": "W = ONE",
    },
    "import_module": {
        "v/p.py": plugin(f"{BY_NAME}\nnet = import_module('n' + 'et')", "return net.W"),
        "v/net.py": "W = ONE",
    },
    "import_module, late": {"v/p.py": plugin(BY_NAME, "return import_module('net').W"), "v/net.py": "W = ONE"},
    "import_module, by a field": {
        "v/p.py": plugin(BY_NAME, "return import_module(f'nets.w{self.weight:.0f}').W"),
        "v/nets/w1.py": "W = ONE",
    },
    "by its path": {"v/p.py": plugin(BY_PATH, "return net.W"), "lib/net.py": "W = ONE"},
    "set by the table's file": {
        "v/p.py": "import net\nfrom method import Mine\nnet.W = ONE\n" + TABLE,
        "v/method.py": METHOD.format(top="import net", build="return net.W"),
        "v/net.py": "W = 7",
    },
    "set by a call there": {
        "v/p.py": "from net import use\nfrom method import Mine\nused = use(ONE)\n" + TABLE,
        "v/method.py": METHOD.format(top="import net", build="return net.W"),
        "v/net.py": "def use(w):\n    global W\n    W = w",
    },
    "shared with another method": {
        "v/p.py": plugin("from other import W", "return W"),
        "v/other.py": "from harness import Method\nW = ONE\nclass Other(Method):\n    w = W",
    },
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes files into a new working folder, and loads plugins as a new process would."""
    numbers = count()
    path = list(sys.path)
    with restarting() as restart:

        def loaded(files, *plugins):
            restart()
            folder = write(tmp_path / str(next(numbers)), files)
            monkeypatch.setattr(sys, "path", [str(folder), *path])
            loaded.plugins = [folder / name for name in plugins or ["v/p.py"]]
            return Catalog(loaded.plugins).artifacts["mine/table1"].rows[0].method

        yield loaded


def with_number(files, number):
    return {name: text.replace("ONE", str(number)) for name, text in files.items()}


def stored(workspace, method, plugins, command="python -m harness run mine/table1"):
    spec = RunSpec(method=method, recipe=Recipe(), dataset="sysu", data="")
    run = workspace.run(spec.id)
    run.create(spec, "", command, code_digest(method))
    keep_copy(run, spec, plugins_named(plugins))
    return run


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_what_runs_is_what_is_named_and_copied(load, files, workspace, tmp_path):
    first = load(with_number(files, 1))
    run = stored(workspace, first, load.plugins)
    assert first.build(None) == 1
    assert code_fault(run) == ""
    shutil.rmtree(tmp_path / "0")

    second = load(with_number(files, 2))
    assert second.build(None) == 2
    assert second.revision != first.revision

    moved = shutil.copytree(run.code_folder, tmp_path / "2/v/copy")
    copy = load(with_number(files, 2), moved / "p.py")  # among the edited files
    assert copy.build(None) == 1
    assert copy.revision == first.revision


@pytest.mark.parametrize(
    ("top", "build"),
    [
        ("import cfg", "return cfg.W"),
        ("", "import cfg; return cfg.W"),
        ("lazy import cfg", "return cfg.W"),
        (BY_NAME, "return import_module('cfg').W"),
        (ON_PATH + "import cfg, net\nnet.W = cfg.W", "return net.W"),
    ],
)
def test_plugins_do_not_see_each_others_helpers(load, top, build):
    method = METHOD.format(top=top, build=build)
    table = "from method import Mine" + TABLE
    files = {"a/p.py": table, "a/method.py": method, "a/cfg.py": "W = 1", "lib/net.py": ""}
    files |= {"b/p.py": table.replace("mine/", "yours/"), "b/method.py": method.replace('"mine"', '"yours"')}
    alone = load(files, "a/p.py").revision
    mine = load(files | {"b/cfg.py": "W = 2"}, "a/p.py", "b/p.py")
    yours = Method.known["yours"]()
    assert [method.build(None) for method in (mine, yours, mine, yours)] == [1, 2, 1, 2]
    assert mine.revision == alone
    assert pickle.loads(pickle.dumps([mine, yours])) == [mine, yours]


def test_a_plugin_cannot_import_what_lies_only_beside_another(load):
    files = {"a/p.py": plugin("import cfg"), "a/cfg.py": "", "b/p.py": "import cfg"}
    with pytest.raises(InputError, match="No module named 'cfg'"):
        load(files, "a/p.py", "b/p.py")


def test_two_plugins_may_share_a_method_unless_one_changes_it(load):
    files = {"method.py": plugin("import net"), "net.py": "W = 1", "a.py": "from method import TABLE"}
    alone = load(files, "a.py").revision
    assert load(files | {"b.py": "from method import TABLE"}, "a.py", "b.py").revision == alone
    with pytest.raises(InputError, match="give the method 'mine' different code"):
        load(files | {"b.py": "import method, net\nnet.W = 2"}, "a.py", "b.py")


def test_a_file_beside_a_plugin_hides_no_library(load):
    files = {"v/p.py": plugin("import this_is_mine, sched", "return sched.scheduler.__name__")}
    assert load(files | {"v/this_is_mine.py": "", "v/sched.py": "raise SystemExit"}).build(None) == "scheduler"


def test_a_library_is_not_the_users_wherever_pip_put_it(load, workspace):
    files = {
        "v/p.py": plugin("import library"),
        "library/__init__.py": "",
        "l-1.dist-info/RECORD": "library/__init__.py,,",
    }
    assert list(stored_files(stored(workspace, load(files), load.plugins))) == ["p.py"]


def test_an_edit_after_loading_is_not_what_runs(load):
    method = load(with_number(LAYOUTS["lazy"], 1))
    (load.plugins[0].parent / "net.py").write_text("W = 2")
    assert method.build(None) == 1


def test_an_import_that_could_not_be_foreseen_is_refused(load):
    method = load({"v/p.py": plugin(BY_NAME, "return import_module('n' + 'et')"), "v/net.py": ""})
    with pytest.raises(InputError, match="`lazy import net`"):
        method.build(None)


def test_docstrings_layout_and_other_tables_never_count(load):
    rows = "rows = []\nfor weight in WEIGHTS:\n    rows.append(Row(str(weight), Mine(weight)))\n"
    files = {
        "v/p.py": f"{ON_PATH}from method import Mine\n{TABLE}WEIGHTS = (1, 2)\n{rows}",
        "lib/method.py": METHOD.format(top="import net", build="return net.f('a')"),
        "v/net.py": "def f(x):\n    pass",
    }
    edited = {
        "v/p.py": files["v/p.py"].replace("(1, 2)", "(1, 2, 3)").replace("'lib'", "'src'") + "import rival",
        "v/rival.py": "import torch\n@torch.no_grad()\ndef g(): return 1",
        "src/method.py": files["lib/method.py"].replace("A method.", "Mine.").replace("('a')", '(\n"a",  # why\n)'),
        "v/net.py": '"""A module."""\ndef f(x):\n    """A function."""',
    }
    assert load(files).revision == load(edited).revision


def test_swapping_two_helpers_is_an_edit(load):
    text = plugin("import a, b", "return a.W - b.W")
    before = load({"v/p.py": text, "v/a.py": "W = 1", "v/b.py": "W = 2"})
    assert load({"v/p.py": text, "v/a.py": "W = 2", "v/b.py": "W = 1"}).revision != before.revision


SYNTAX = """
class A(B, metaclass=M):
    def f(self, a, /, b=1.0, *c, d: int = 0, **e) -> None:
        return f"{W['identity']!r:>{n}} é {a=}" "x", u"", b"", (), lambda: ..., a[1:], {**e}
from . import x as y, z
"""


def test_a_digest_is_the_same_under_every_python():
    """The value is what 3.11.7, 3.12.1, 3.13.0 and 3.14.8 give too. If it changes, every user's runs are renamed."""
    assert digest_of_statements(statements_of(SYNTAX.encode())) == "0c9a78f24e263b35"


def test_a_copy_holds_each_plugin_that_its_command_needs_and_nothing_of_the_machine(load, workspace, tmp_path):
    shutil.copytree(PROJECT / "examples/third_paper", tmp_path / "0/paper")
    files = {
        "v/p.py": plugin("import cfg").replace('"sysu", "all"', '"campus", "across"'),
        "v/cfg.py": "",
        "secret.py": "",
    }
    method = load(files, "secret.py", "paper/paper.py", "v/p.py")
    places = f"--data-root {tmp_path} --plugin {load.plugins[0]} --set backbone={tmp_path}/b.pt --dataset campus"
    run = stored(workspace, method, load.plugins, f"python -m harness run mine/table1 {places}")
    assert list(stored_files(run)) == ["cfg.py", "p.py", "plugin-2/paper.py", "plugin-2/published.csv"]
    assert not any(str(tmp_path) in file.read_text() for file in run.code_folder.rglob("*.*"))
    assert repeat_command(run, Path("code")) == (
        "python -m harness run mine/table1 --data-root DATA_ROOT --set backbone=b.pt --dataset campus "
        "--plugin code/plugin-2/paper.py --plugin code/p.py"
    )
    copied = [run.code_folder / plugin.folder / plugin.file for plugin in code_record(run).plugins]
    assert load({}, *copied).revision == method.revision


def test_an_installed_package_is_copied_whole_and_its_copy_takes_its_place(load, workspace, tmp_path):
    site = tmp_path / "site-packages"
    files = {
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "mine-1.dist-info/entry_points.txt": "[harness.plugins]\nmine = package.tables\n",
        "package/__init__.py": "",
        "package/tables.py": plugin("import others", "from .net import W; return W"),
        "package/net.py": "W = 1",
        "others.py": "",
    }
    write(site, files)
    with restarting() as restart:
        sys.path.append(str(site))
        try:
            Catalog()
            method = Method.known["mine"]()
            run = stored(workspace, method, [])
            assert list(stored_files(run)) == ["package/__init__.py", "package/net.py", "package/tables.py"]
            write(site, {"package/net.py": "W = 2"})
            assert method.build(None) == 1
            restart()
            Catalog([run.code_folder / "package/tables.py"])
            assert Method.known["mine"].revision == method.revision
            assert Method.known["mine"]().build(None) == 1
        finally:
            sys.path.remove(str(site))


def test_a_drawer_beside_its_plugin_is_found_and_copied_but_does_not_count(load, workspace):
    picture = "from harness import Picture\nFIG = Picture(id='mine/fig1', title='', dataset='sysu', draw='art.draw')"
    method = load({"v/p.py": plugin() + picture, "v/art.py": "def draw(scene): return 1"})
    assert __import__("art").draw(None) == 1
    assert list(stored_files(stored(workspace, method, load.plugins))) == ["art.py", "p.py"]
    assert load({"v/p.py": plugin()}).revision == method.revision


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda folder: (folder / "net.py").write_text("W = 2"), "has a changed net.py"),
        (lambda folder: (folder / "net.py").unlink(), "lacks net.py"),
        (lambda folder: (folder / "torch.py").touch(), "should not hold torch.py"),
        (lambda folder: (folder / "harness-code.json").write_text("{"), "is damaged"),
    ],
)
def test_a_damaged_copy_is_named_without_being_run(load, workspace, damage, fault):
    run = stored(workspace, load(with_number(LAYOUTS["beside it"], 1)), load.plugins)
    damage(run.code_folder)
    assert fault in code_fault(run)


def test_only_a_finished_run_must_have_a_copy(load, workspace):
    run = stored(workspace, load(with_number(LAYOUTS["beside it"], 1)), load.plugins)
    shutil.rmtree(run.code_folder)
    assert code_fault(run) == ""
    run.write("result", Result(scores={}, best_on_test={}, untrained={}))
    assert "is missing" in code_fault(run)


def test_another_runs_whole_copy_is_a_fault(load, workspace):
    first, second = (stored(workspace, load(with_number(LAYOUTS["beside it"], n)), load.plugins) for n in (1, 2))
    shutil.copytree(second.code_folder, first.code_folder, dirs_exist_ok=True)
    assert "its spec.json says" in code_fault(first)
