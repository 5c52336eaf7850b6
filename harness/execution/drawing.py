"""Draws the papers' pictures from real runs, and counts the cost table. The results are stored in the workspace."""

from importlib import import_module

import torch

from harness.base.files import replacing, write_json
from harness.data.sources import Sources
from harness.evaluation.cost import count_table
from harness.figures.scene import Scene, example_masks, pick_examples
from harness.planning.resolve import Job
from harness.spec.artifacts import Picture
from harness.workspace.run import FORMAT
from harness.workspace.store import Workspace


def check_drawable(picture: Picture, sources: Sources, seed: int, device: str) -> None:
    """Makes the masks that it will need now, rather than fail for lack of them after a night of training."""
    if picture.needs_masks:
        dataset = sources.dataset(picture.dataset)
        example_masks(sources, dataset, pick_examples(sources, dataset, seed), device)


def draw_job(job: Job, workspace: Workspace, sources: Sources, device: torch.device, seed: int) -> None:
    folder = workspace.picture_folder(job.picture)
    if isinstance(job.artifact, Picture):
        module, _, function = job.artifact.draw.rpartition(".")
        scene = Scene(job.artifact, job.first_specs(), workspace, sources, device, seed)
        drawing = getattr(import_module(module if "." in module else f"harness.figures.{module}"), function)(scene)
        for suffix in ("png", "pdf"):
            with replacing(folder / f"picture.{suffix}") as temporary:
                drawing.figure.savefig(temporary, dpi=130)
        record = {"caption": drawing.caption, "numbers": drawing.numbers}
    else:
        record = count_table(job.artifact, device)
    write_json(folder / "record.json", {"format": FORMAT, **record})
