"""A few seeded steps of a run, whose outcome tells whether two versions of its code do the same."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from harness.base.errors import InputError, require, some
from harness.data.masks.sources import training_masks
from harness.evaluation.embedding import embed_pixels
from harness.execution.tasks import WorkerContext, explain, take_device
from harness.methods.pretrained import load_pretrained
from harness.planning.plugins import load_plugins
from harness.planning.revisions import REVISED
from harness.runtime.devices import cpu_threads
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec, StoredSpec
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch
from harness.training.stages import weights_in

STEPS = 2  # in each of three epochs
PEOPLE = 4
IMAGES_PER_PERSON = 2
Trace = dict[str, dict[str, str]]  # by moment, the digest of each tensor


def trace_of_copy(
    context: WorkerContext, run_id: str, plugins: Sequence[Path], stored: StoredSpec, recipe: Recipe, start: Path | None
) -> Trace:
    """Takes the steps under that run's copy. Call it in a worker that has loaded no other version of the method."""
    run = context.workspace.run(run_id)
    load_plugins(plugins)
    spec = replace(RunSpec.from_stored(stored), recipe=recipe, seed=0)
    revised = REVISED[type(spec.method)]
    modules = revised.modules.by_file.values()
    outside = [module.place for module in modules if not module.file.is_relative_to(run.code_folder.resolve())]
    require(not outside, f"Its copy of the code lacks {some(outside)}.")
    require(
        run.record.code == revised.code.digest or revised.may_have_trained(run),
        "Its copy is not the code that trained it, or the built-in method that it extends has changed since.",
    )
    return trace(context, spec, start)


def trace(context: WorkerContext, spec: RunSpec, start: Path | None) -> Trace:
    """The model, its pretrained weights and the images are the run's. The CPU gives the same bits every time.

    `start` has the weights of its earlier stage.
    """
    try:
        return _trace(context, spec, start)
    except Exception as error:
        raise InputError(explain(error)) from error


def _trace(context: WorkerContext, spec: RunSpec, start: Path | None) -> Trace:
    sources = context.sources
    recipe = replace(
        spec.recipe,
        people_per_batch=min(spec.recipe.people_per_batch, PEOPLE),
        images_per_person=min(spec.recipe.images_per_person, IMAGES_PER_PERSON),
    )
    feed, step = assemble(
        replace(spec, recipe=recipe),
        sources.dataset(spec.dataset),
        sources.images(spec.dataset, recipe),
        training_masks(sources, spec.dataset, recipe) if spec.masks else None,
        take_device("cpu", cpu_threads(recipe)),
        pretrained=load_pretrained(spec, sources),
        earlier_weights=weights_in(start) if start else None,
        is_brief=True,
    )
    moments = {}
    for epoch in sorted({0, recipe.epochs // 2, recipe.epochs - 1}):
        before_epoch(feed, step, spec.seed, epoch, is_brief=True)
        step.set_epoch(epoch)
        for _ in islice(feed.epoch(spec.seed, epoch), STEPS):
            require(bool(step().isfinite().all()), f"Its loss is not finite in epoch {epoch + 1}.")
        moments[f"weights in epoch {epoch + 1}"] = {name: _digest(tensor) for name, tensor in step.tensors().items()}
        step.network.eval()
        moments[f"features in epoch {epoch + 1}"] = {
            modality: _digest(embed_pixels(step.network, step.batch.pixels, modality == "infrared"))
            for modality in ("visible", "infrared")
        }
    return moments


def _digest(tensor: torch.Tensor) -> str:
    """Adding zero makes -0.0 the same as 0.0."""
    return hashlib.sha256((tensor.detach().double() + 0).contiguous().numpy().tobytes()).hexdigest()


def first_difference(then: Trace, now: Trace) -> str:
    for moment, digests in then.items():
        if names := [name for name in digests | now[moment] if digests.get(name) != now[moment].get(name)]:
            return f"The {moment} differ: {some(names)}."
    return ""
