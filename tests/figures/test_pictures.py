import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from captum.attr import LayerGradCam
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from PIL import Image

from harness.data.sources import Sources
from harness.execution import tasks
from harness.execution.drawing import draw_job
from harness.figures import schematics
from harness.figures.activations import enlarged, grad_cam, outputs_of
from harness.figures.examples import threshold_mask
from harness.figures.grids import SHOWN_SIZE
from harness.figures.schematics import Box, trace
from harness.figures.stamps import plain_text, save_stamped
from harness.methods.hiw import HIW
from harness.planning.jobs import Target
from harness.planning.plan import make_plan
from harness.planning.resolve import Choices, Resolver
from harness.spec.artifacts import Picture
from harness.workspace.requests import save_request
from paper_tables.hiw import figures as hiw_figures
from tests.helpers import BASE, CATALOG, random_batch, small_network, small_recipe, train_here


def test_grad_cam_agrees_with_captum():
    network = small_network(BASE).eval()
    images = torch.randn(2, 3, 96, 32)
    layer = network.trunks.visible
    direction = torch.randn(6 * 64)

    def score(seen):
        return network.embed(seen, False) @ direction

    with outputs_of(layer) as outputs:
        total = score(images).sum()
    expected = LayerGradCam(score, layer).attribute(images, relu_attributions=True)[:, 0]
    assert expected.any()
    torch.testing.assert_close(grad_cam(outputs[0], total, stripes=1), expected)


def test_a_heat_map_lies_over_the_pixels_that_made_it():
    image = torch.zeros(1, 1, *SHOWN_SIZE)
    image[..., 96, 32] = 1
    for _ in range(3):
        image = torch.nn.functional.conv2d(image, torch.ones(1, 1, 3, 3), stride=2, padding=1)
    assert divmod(int(enlarged(image[:, 0], SHOWN_SIZE).argmax()), SHOWN_SIZE[1]) == (96, 32)


def test_grad_cam_weighs_each_stripe_by_its_own_gradient():
    maps = torch.ones(1, 1, 2, 1, requires_grad=True)
    assert grad_cam(maps, 3 * maps[0, 0, 0, 0] - maps[0, 0, 1, 0], stripes=2).flatten().tolist() == [3, 0]


@pytest.mark.parametrize(("person", "background"), [(200, 30), (30, 200)])
def test_the_threshold_finds_a_bright_or_a_dark_person(person, background):
    inside = np.zeros((8, 8), bool)
    inside[1:7, 3:5] = True
    assert np.array_equal(threshold_mask(np.where(inside, person, background)[..., None].repeat(3, 2)), inside)


def test_a_schematic_follows_the_real_data_flow():
    names = ("backbone.stems.visible", "backbone.stages.0", "interactions.0", "backbone.stages.1", "interactions.1")
    boxes = {name: Box(name) for name in names}
    trace(small_network(HIW()), random_batch(small_recipe(HIW())), boxes)
    assert boxes["interactions.1"].sources == {"backbone.stages.1", "interactions.0", "backbone.stems.visible"}
    assert boxes["backbone.stages.1"].shape == (32, 64, 12, 4)
    assert boxes["backbone.stems.visible"].parameters == 8 * 3 * 49 + 16


def traced(name, monkeypatch):
    """Gives a built-in schematic's boxes, and its drawing."""
    boxes = {}
    draw = schematics._draw
    (picture,) = [artifact for artifact in CATALOG.listed if artifact.id == name]
    with monkeypatch.context() as patch:
        patch.setattr(schematics, "_draw", lambda given: boxes.update(given) or draw(given))
        drawing = getattr(hiw_figures, picture.drawer[1])(SimpleNamespace(picture=picture))
    return boxes, drawing


@pytest.mark.parametrize("name", ["hiw/fig2", "hiw/fig4", "hiw/fig5"])
def test_hiw_nets_schematics_skip_no_stage_and_each_arrow_ends_on_a_box(name, monkeypatch):
    boxes, drawing = traced(name, monkeypatch)
    stems = {"backbone.stems.visible", "backbone.stems.infrared"}
    fed_by_stems = [part for part, box in boxes.items() if "stages" in part and box.sources & stems]
    assert fed_by_stems == ["backbone.stages.0"]
    assert boxes["interactions.0"].sources == {"backbone.stages.0", *stems}
    if name != "hiw/fig5":
        assert boxes["interactions.2"].sources == {"backbone.stages.2", "interactions.1", *stems}

    (axes,) = drawing.figure.axes
    tips = [text.xy for text in axes.texts if isinstance(text, Annotation)]
    assert len(set(tips)) == sum(len(box.sources) for box in boxes.values())
    for tip in tips:
        assert any(box.get_bbox().padded(1e-6).contains(*tip) for box in axes.patches)


def test_generated_people_on_another_dataset_are_stamped_so_and_otsu_is_said_to_stand_in(workspace, generated):
    (picture,) = [artifact for artifact in CATALOG.listed if artifact.id == "hiw/fig3"]
    (job,) = Resolver(Choices(profile="demo", dataset="sysu"), generated).jobs([Target.of(picture)])
    draw_job(job, workspace, generated, torch.device("cpu"), 0)
    stamp = Image.open(workspace.drawing_folder(job.drawing) / "picture.png").info["Title"]
    assert stamp == "Generated stand-in for SYSU-MM01, picture seed 0"
    assert "stands in for the human parser SCHP" in workspace.drawing(job.drawing, has_image=True).caption


def test_a_stamp_is_drawn_below_the_picture_as_plain_text(tmp_path):
    figure = Figure()
    with plain_text():
        save_stamped(figure, ["$\\nothing$", "B"], tmp_path / "picture.png")
    assert [text.get_text() for text in figure.texts] == ["$\\nothing$\nB"]
    assert np.asarray(Image.open(tmp_path / "picture.png").convert("L")).min() < 200


def test_every_picture_is_drawn_and_the_export_leaves_out_people(manifest, workspace, cli, tmp_path):
    sources = Sources(workspace.cache, manifest=manifest)
    choices = Choices(profile="demo", dataset="manifest", overrides=["epochs=1", "steps_per_epoch=2"])
    pictures = [artifact for artifact in CATALOG.listed if isinstance(artifact, Picture)]
    jobs = Resolver(choices, sources).jobs(list(map(Target.of, pictures)))
    workspace.create()
    for job in jobs:
        for spec in job.first_specs().values():
            train_here(workspace, sources, spec)
        save_request(workspace, job.request())
        outcome = tasks.draw(tasks.WorkerContext(workspace, sources), "cpu", job)
        assert outcome == tasks.Outcome("finished"), job.artifact.id
        image = Image.open(workspace.drawing_folder(job.drawing) / "picture.png")
        assert np.asarray(image).std() > 5
        assert image.info["Title"].startswith("Own data" if job.artifact.dataset else "Drawn from code")
    torch.set_num_threads(1)

    def exported(*words):
        assert cli("report", "--export", "out", *words).code == 0
        html = (tmp_path / "out/report.html").read_text()
        return len(list(tmp_path.glob("out/*fig*.pdf"))), html.count("data:image/png")

    harmless = sum(not picture.shows_people for picture in pictures)
    assert exported("--with-people") == (18, 18)
    assert (workspace.reports / "index.html").read_text().count('class="thumbnail"') == 18
    assert exported() == (harmless, harmless)
    assert (tmp_path / "out/report.html").read_text().count("data:image/jpeg") == harmless
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert all(picture["numbers"] for picture in results["pictures"])

    (workspace.drawing_folder(jobs[0].drawing) / "picture.png").unlink()
    done = cli("report")
    assert done.code == 0
    assert f"{jobs[0].drawing} lacks picture.png" in done.err
    assert make_plan(jobs, workspace, sources, "cpu").to_draw == jobs[:1]

    (other,) = Resolver(replace(choices, overrides=(), picture_seed=1), sources).jobs([jobs[0].target])
    assert other.drawing != jobs[0].drawing
