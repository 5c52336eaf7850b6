"""examples/third_paper: a paper and a dataset from outside the package."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.helpers import PROJECT, finish, start

EXAMPLE = PROJECT / "examples/third_paper"


@pytest.mark.slow
def test_a_third_paper_on_a_fourth_dataset_gets_verdicts(workspace, tmp_path):
    plugin = shutil.copytree(EXAMPLE, tmp_path / "paper") / "paper.py"
    subprocess.run([sys.executable, EXAMPLE / "make_dataset.py", tmp_path / "data"], check=True)
    inputs = ("--plugin", plugin, "--data-root", tmp_path / "data")
    finish(start(workspace, "run", "tiny", *inputs, "--seeds", 3, "--device", "cpu"))

    shutil.rmtree(workspace.reports)
    assert "Head only" in finish(start(workspace, "report", "--check"), 1)  # without the plugin
    results = json.loads((workspace.reports / "results.json").read_text())
    cells = {(cell["row"], cell["metric"]): cell for cell in results["cells"] if cell["artifact"] == "tiny/table1"}
    assert cells["Head only", "rank1"]["verdict"] == "lower"
    assert cells["TinyNet", "map"]["reproduced"] == pytest.approx(99.5, abs=1.5)
    assert cells["TinyNet", "map"]["tolerance"] == 1.5 / 8  # this near 100, three such seeds decide nothing
    assert cells["TinyNet", "map"]["high"] == 100
    assert cells["TinyNet", "map"]["evidence"] == "3 seeds, 2 of 2 trials"
    assert [claim["verdict"] for claim in results["claims"] if claim["artifact"] == "tiny/table1"] == ["holds"]
    assert [picture["artifact"] for picture in results["pictures"]] == ["tiny/fig1"]
    pages = "".join(page.read_text() for page in workspace.reports.glob("*.html"))
    assert "TinyNet Figure 1" in pages
    assert "Campus, across buildings" in pages
    assert "no mAP for its baseline" in pages

    def states_planned():
        plan = json.loads(finish(start(workspace, "plan", "tiny", *inputs, "--json")))
        return {run["state"] for run in plan["runs"]}

    assert states_planned() == {"finished"}
    plugin.write_text(plugin.read_text().replace('"4": "gym"', '"4": "hall"'))
    assert states_planned() == {"pending"}  # scores under the old camera rule are not shown as the new one's
