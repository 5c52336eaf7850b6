"""Draws the papers' pictures from real runs, and counts the cost table. The results are stored in the workspace."""

from importlib import import_module

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from harness.base.errors import InputError
from harness.base.files import replacing
from harness.data.sources import Sources
from harness.evaluation.cost import count_table
from harness.figures.activations import layer_of
from harness.figures.scene import Scene, example_masks, pick_examples
from harness.methods.build import build_network
from harness.planning.jobs import Job
from harness.spec.artifacts import Picture
from harness.spec.dataset import MODALITIES, dataset_named, dataset_title
from harness.workspace.problems import write_record
from harness.workspace.records import DrawingRecord
from harness.workspace.store import DRAWING_FILES, Workspace


def check_drawable(job: Job, sources: Sources, seed: int, device: str) -> None:
    """Finds its layers and makes its masks now, rather than fail for lack of them after a night of training."""
    picture = job.artifact
    assert isinstance(picture, Picture)
    if picture.draw.startswith(("activations.", "sketches.")):
        for row in picture.rows:
            if row.source == "imported":
                raise InputError(f"{picture.id} needs a model, and the row {row.label!r} has only features.")
    if picture.draw.startswith("activations."):
        for row in picture.rows:
            spec = job.first_specs()[row.label]
            network = build_network(spec, sources.dataset(spec.dataset).sizes(spec.trial), torch.device("cpu"), None)
            for modality in MODALITIES:
                layer_of(network, row, modality)
    if picture.needs_masks:
        dataset = sources.dataset(picture.dataset)
        example_masks(sources, dataset, pick_examples(sources, dataset, seed), device)


def _data_title(job: Job) -> str:
    if job.setting.manifest:  # it is named by its folder, which may be a home
        return "Own data"
    if job.setting.dataset:
        return job.setting.dataset
    title = dataset_title(job.artifact.datasets[0])
    return f"Generated stand-in for {title}" if job.setting.generated else title


def _provenance(job: Job, seed: int) -> str:
    specs = job.first_specs()
    data = _data_title(job)
    if trials := [spec.trial for spec in specs.values() if dataset_named(spec.dataset).trials > 1]:
        data += f", trial {trials[0]}"
    runs = [f"{label}: run {spec.id}" for label, spec in specs.items()]
    return "\n".join([f"{data}, {job.setting.profile} profile, picture seed {seed}", *runs])


def _write_below(figure: Figure, text: str) -> None:
    """A legend is pinned first, or it would follow the figure's lower edge down onto the text."""
    if figure.legends:
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    figure.text(0, 0, text, va="top", fontsize=7, color="0.35", parse_math=False)


def draw_job(job: Job, workspace: Workspace, sources: Sources, device: torch.device, seed: int) -> None:
    folder = workspace.drawing_folder(job.drawing)
    if isinstance(job.artifact, Picture):
        module, function = job.artifact.drawer
        scene = Scene(job.artifact, job.first_specs(), workspace, sources, device, seed)
        with rc_context({"text.parse_math": False}):  # labels are users' text
            drawing = getattr(import_module(module), function)(scene)
        if job.artifact.dataset:  # on the drawing itself, which travels without its page
            _write_below(drawing.figure, _provenance(job, seed))
        for name in DRAWING_FILES:
            with replacing(folder / name) as temporary:
                drawing.figure.savefig(temporary, dpi=130, bbox_inches="tight")
        record = DrawingRecord(caption=drawing.caption, numbers=drawing.numbers)
    else:
        record = count_table(job.artifact, device)
    write_record(folder / "record.json", record)
