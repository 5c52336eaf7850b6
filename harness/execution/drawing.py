"""Draws the papers' pictures from real runs, and counts the cost table. The results are stored in the workspace."""

import math
from importlib import import_module

import torch
from matplotlib.figure import Figure

from harness.base.errors import InputError, require
from harness.data.sources import Sources
from harness.evaluation.cost import count_table
from harness.figures.activations import layer_of
from harness.figures.scene import Drawing, Scene, example_masks, pick_examples
from harness.figures.stamps import data_title, plain_text, run_line, save_picture
from harness.methods.build import build_network
from harness.planning.jobs import Job
from harness.spec.artifacts import Picture
from harness.spec.dataset import MODALITIES
from harness.workspace.problems import write_record
from harness.workspace.records import DrawingRecord
from harness.workspace.store import DRAWING_FILES, Workspace


def check_drawable(job: Job, sources: Sources, seed: int, device: str) -> None:
    """Finds its layers and makes its masks now, rather than fail for lack of them after a night of training."""
    picture = job.artifact
    assert isinstance(picture, Picture)
    if str(picture.draw).startswith(("activations.", "sketches.")):
        for row in picture.rows:
            if row.source == "imported":
                raise InputError(f"{picture.id} needs a model, and the row {row.label!r} has only features.")
    if str(picture.draw).startswith("activations."):
        for row in picture.rows:
            spec = job.first_specs()[row.label]
            network = build_network(spec, sources.dataset(spec.dataset).sizes(spec.trial), torch.device("cpu"), None)
            for modality in MODALITIES:
                layer_of(network, row, modality)
    if picture.needs_masks:
        dataset = sources.dataset(picture.dataset)
        example_masks(sources, dataset, pick_examples(sources, dataset, seed), device)


def _stamp(job: Job, picture: Picture, sources: Sources, seed: int) -> list[str]:
    if not picture.dataset:
        methods = [(row.label, row.method) for row in picture.rows if row.method]
        revisions = [f"{label}: method {method.name}, revision {method.revision}" for label, method in methods]
        return ["Drawn from code, with no data", *revisions]
    heading = f"{data_title(picture.dataset, generated=sources.is_generated(picture.dataset))}, picture seed {seed}"
    if job.setting.reading:
        heading += f", reading {job.setting.reading}"
    return [heading, *(run_line(label, spec.id, spec) for label, spec in job.first_specs().items())]


def _record_of(drawing: Drawing, function: str) -> DrawingRecord:
    require(
        isinstance(drawing, Drawing) and isinstance(drawing.figure, Figure) and isinstance(drawing.caption, str),
        f"{function} must return Drawing(figure, caption), with a matplotlib Figure.",
    )
    numbers = {
        str(measure): {str(panel): float(value) for panel, value in values.items()}
        for measure, values in drawing.numbers.items()
    }
    for measure, values in numbers.items():
        require(all(map(math.isfinite, values.values())), f"{function} gave {measure!r} a number that is not finite.")
    return DrawingRecord(caption=drawing.caption, numbers=numbers)


def draw_job(job: Job, workspace: Workspace, sources: Sources, device: torch.device, seed: int) -> None:
    folder = workspace.drawing_folder(job.drawing)
    if isinstance(job.artifact, Picture):
        module, function = job.artifact.drawer
        scene = Scene(job.artifact, job.first_specs(), workspace, sources, device, seed)
        stamp = _stamp(job, job.artifact, sources, seed)
        with plain_text():
            drawing = getattr(import_module(module), function)(scene)
            record = _record_of(drawing, function)
            save_picture(drawing.figure, stamp, *(folder / name for name in DRAWING_FILES))
    else:
        record = count_table(job.artifact, device)
    write_record(folder / "record.json", record)
