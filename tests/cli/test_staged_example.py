"""examples/three_stages.py, from choosing a weight to a paper."""

import os
import re
import shlex
import shutil
import signal
import sys
from functools import partial

import pytest

import harness
from harness.data.sources import Sources
from harness.workspace.store import Workspace
from tests.article import compiled_text, output_of
from tests.filled import text_of
from tests.helpers import PROJECT, SHORT, finish, start, states, wait_until
from tests.sharing.conftest import as_another_process

EXAMPLE = PROJECT / "examples/three_stages.py"


@pytest.fixture
def plugin(tmp_path):
    return shutil.copy(EXAMPLE, tmp_path / "staged.py")


@pytest.fixture
def call(cli, plugin):
    def run(*words):
        with as_another_process():
            done = cli(*words, "--plugin", plugin)
        assert done.code == 0, done.err
        return done

    return run


@pytest.fixture(scope="module")
def opened():
    """Lists each file that this process opens. A hook cannot be removed, so it outlives its list."""
    lists = [[]]
    sys.addaudithook(lambda event, arguments: event == "open" and lists and lists[0].append(str(arguments[0])))
    yield lists[0]
    lists.clear()


def test_it_is_short_and_uses_only_public_names():
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) < 200
    assert set(re.findall(r"\bharness\.(\w+)", source)) <= set(harness.__all__)


def test_a_weight_is_picked_with_no_test_image_and_rows_share_their_earlier_stages(call, workspace, manifest, opened):
    dataset = Sources(workspace.root.with_name("elsewhere"), manifest=manifest).dataset("manifest")
    train, test = ({dataset.files[index] for index in shots} for shots in dataset.split(1))
    short = ("--dataset", manifest, *SHORT[:4], "--set", "epochs=1", "--set", "steps_per_epoch=2")
    short += ("--set", "people_per_batch=4", "--debug")
    opened.clear()
    done = call("run", "staged/table2", "--row", "Ours", "--validate", "--set", "weight=0.1,2", "--seeds", 1, *short)
    assert train <= set(opened)
    assert test.isdisjoint(opened)
    assert [run.label.removeprefix("staged/table2 ") for run in workspace.runs()] == [
        "weight=0.1 (earlier stage 1), validation",
        "weight=0.1 (earlier stage 2), validation",
        "weight=0.1, validation",
        "weight=2.0, validation",
    ]
    assert "replaces, in the recipe of Staged, stage 3: learning_rate 0.0001 with 0.01" in done.err
    (page,) = workspace.reports.glob("demo-*-staged-table2.html")
    assert "stage 3: learning_rate 0.0001 with 0.01" in text_of(page)

    (command,) = [line for line in done.out.splitlines() if line.startswith("  python")]
    call(*shlex.split(command)[3:], "--device", "cpu", "--debug")
    assert test <= set(opened)
    call("run", "staged/table2", *short)
    tested = [run for run in workspace.runs() if run.record.spec.dataset == "manifest"]
    assert sorted(run.record.spec.method.fields["stage"] for run in tested) == [1, 2, 3, 3, 3]
    assert "9 scored again and agreed, 9 also embedded" in call("verify", "--dataset", manifest).out


@pytest.mark.slow
def test_it_survives_a_kill_in_each_stage_and_between_them(installed, workspace, manifest, plugin, tmp_path):
    start_installed = partial(start, environment=installed, cwd=tmp_path)
    words = ("run", "staged/table2", "--row", "Ours", "--plugin", plugin, "--dataset", manifest, *SHORT[:4])
    words += ("--set", "epochs=12", "--set", "steps_per_epoch=4")
    unbroken = Workspace(tmp_path / "unbroken")
    finish(start_installed(unbroken, *words))

    def kill_once(condition):
        process = start_installed(workspace, *words)
        wait_until(lambda: len(runs := workspace.runs()) == 3 and condition([run.status() for run in runs]))
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
        wait_until(lambda: "running" not in states(workspace))

    for stage in range(3):
        kill_once(lambda noted, stage=stage: noted[stage].epoch > 2)
        assert states(workspace)[stage] == "interrupted"
        if stage < 2:
            kill_once(lambda noted, stage=stage: noted[stage].state == "finished")
            assert workspace.runs()[stage + 1].status().epoch == 0
    finish(start_installed(workspace, *words))
    for run in workspace.runs():
        assert "Resuming after epoch" in run.log_file.read_text()
        assert run.features_file.read_bytes() == unbroken.run(run.id).features_file.read_bytes()
        assert run.weights_file.read_bytes() == unbroken.run(run.id).weights_file.read_bytes()


@pytest.mark.slow
def test_every_stage_is_carried_over_an_edit_unless_its_hook_has_changed(workspace, manifest, plugin):
    words = ("staged/table2", "--row", "Ours", "--plugin", plugin, "--dataset", manifest, *SHORT)
    finish(start(workspace, "run", *words))
    plugin.write_text(
        plugin.read_text().replace("    stage: int = 3\n", "    stage: int = 3\n    idle: bool = False\n")
    )
    assert "outdates 3 finished runs" in finish(start(workspace, "plan", *words))
    finish(start(workspace, "carry", *words))
    assert "3 runs: 3 finished" in finish(start(workspace, "plan", *words))

    plugin.write_text(plugin.read_text().replace("normalize(sums, dim=2)", "sums"))
    finish(start(workspace, "carry", *words), 1)
    assert "3 runs: 1 finished, 2 new" in finish(start(workspace, "plan", *words))


@pytest.mark.slow
def test_from_the_installed_wheel_its_tables_and_figures_compile_in_two_columns(installed, plugin, tmp_path):
    def call(*words):
        return output_of(tmp_path, sys.executable, "-P", "-m", "harness", *words, env=installed)

    sweep = ("staged/table2", "--row", "Ours", "--set", "weight=0.1,2", "--seeds", "1", "--workspace", "choosing")
    assert "The best by Rank-1" in call("run", *sweep, "--validate", "--plugin", plugin, *SHORT)
    call("run", "staged", "--plugin", plugin, *SHORT)
    call("report", "--export", "results")
    text = compiled_text(tmp_path / "results")
    for shown in (
        "Without stage 2",
        "Parameters, M",
        "Share of identities",
        "generated images",
        "A Survey and Outlook",
    ):
        assert shown in text
