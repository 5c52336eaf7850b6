"""The target `rivals`, and what it leaves as it is."""

import json

import numpy as np
import pytest

from harness.data.sampler import Sampler
from harness.spec.recipe import Recipe
from reports.render.run_details import sparklines
from tests.filled import filled, report_of
from tests.helpers import finish, start

RIVALS = {"hct", "caj", "dns", "pmt"}


def ids_planned(cli, *words):
    return {run["id"] for run in json.loads(cli("plan", *words, "--json").out)["runs"]}


def methods_planned(cli, *words):
    return {run_id.split("-")[0] for run_id in ids_planned(cli, *words)}


def test_only_rivals_or_a_named_row_trains_a_rival(cli):
    assert methods_planned(cli, "all", "headline") == {"ssrl", "hiw", "deen", "agw"}
    assert methods_planned(cli, "rivals") == {"ssrl", "hiw", "deen", "agw", *RIVALS}
    assert methods_planned(cli, "ssrl/table1", "--row", "adp") == {"caj"}
    assert methods_planned(cli, "rivals", "--row", "hct") == {"hct"}
    both = ids_planned(cli, "all") | ids_planned(cli, "rivals")
    assert ids_planned(cli, "all", "rivals") == both
    assert ids_planned(cli, "rivals", "all") == both


def test_a_rival_is_quoted_until_it_is_trained_and_then_stands_in_the_papers_table(workspace):
    def adp():
        page = next(page for page in report_of(workspace).pages if page.artifact.id == "ssrl/table1")
        cell = next(cell for cell in page.cells if cell.row.label == "ADP")
        return cell.state, cell.published.value, page.progress

    filled(workspace, "ssrl/table1", seeds=1)
    assert adp() == ("quoted", 69.88, "complete")
    filled(workspace, "rivals", seeds=1)
    assert adp() == ("finished", 69.88, "complete")

    report = report_of(workspace)
    page = next(page for page in report.pages if page.artifact.id == "rivals/table1")
    published = {line.row.label: line.cells[0].published.value for line in page.lines}
    assert [published[name] for name in ("HCT", "CAJ", "DNS", "PMT", "SSRL")] == [61.68, 69.88, 77.27, 67.53, 72.68]
    overlaid = {
        (run.spec.method.name, run.spec.dataset, line.title, line.last_epoch)
        for run in report.runs
        for line in sparklines(run, report)
        if line.released
    }
    assert overlaid == {("dns", "sysu", "Test mAP: all", 100), ("dns", "regdb", "Test mAP: i2v", 100)}


@pytest.mark.parametrize("images", [3, 50])
def test_without_replacement_no_image_comes_again_before_all_have(generated, images):
    dataset = generated.dataset("sysu")
    sampler = Sampler(dataset, 1, Recipe(images_per_person=images, with_replacement=False, steps_per_epoch=400))
    shots, labels = sampler.epoch(np.random.default_rng(0))
    identities = labels.reshape(400, 2, -1, images)[..., 0]  # by step and modality
    available = sampler.counts[np.arange(2)[:, None], identities]
    distinct = [len(set(of_an_identity)) for of_an_identity in shots.reshape(-1, images)]
    assert distinct == np.minimum(available, images).ravel().tolist()
    assert [dataset.shots[shot].person for shot in shots[0]] == [sampler.identities[label] for label in labels[0]]
    assert set(shots.ravel()) == set(sampler.train)


@pytest.mark.slow
def test_in_the_demo_every_rival_learns_to_three_times_chance_and_stands_where_it_is_quoted(workspace):
    finish(start(workspace, "run", "rivals"))
    results = json.loads((workspace.reports / "results.json").read_text())
    cells = [cell for cell in results["cells"] if cell["metric"] == "map" and cell["runs"]]
    assert all(cell["reproduced"] > 3 * cell["chance"] for cell in cells)
    assert {("ssrl/table1", "ADP"), ("ssrl/table2", "CAJ"), ("hiw/table1", "PMT"), ("hiw/table2", "DNS")} < {
        (cell["artifact"], cell["row"]) for cell in cells
    }
