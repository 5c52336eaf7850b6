"""All that can fail early, done in a worker before anything trains."""

from typing import TYPE_CHECKING

from harness.base.errors import InputError
from harness.execution.tasks import WorkerContext
from harness.planning.resolve import Job
from harness.runtime.gpus import usable_devices
from harness.spec.artifacts import Picture
from harness.spec.run import RunSpec

if TYPE_CHECKING:
    pass


def prepare(context: WorkerContext, device: str, specs: list[RunSpec], pictures: list[Job]) -> list[str]:
    """Does first all that can fail early, and returns the devices to use."""
    from harness.data.masks.review import refuse_blank, review
    from harness.data.masks.sources import training_masks
    from harness.execution.drawing import check_drawable
    from harness.methods.pretrained import load_resnet50

    sources, devices = context.sources, usable_devices(device)
    for spec in specs:
        dataset = sources.dataset(spec.dataset)
        if (people := len(dataset.people(dataset.split(spec.trial).train))) < spec.recipe.people_per_batch:
            raise InputError(
                f"A batch holds {spec.recipe.people_per_batch} people, and the data has {people} to train on. "
                f"Add people, or use --set people_per_batch={people}."
            )
    if any(spec.weights for spec in specs):
        load_resnet50(sources.weights)
    for name, recipe in {(spec.dataset, spec.recipe) for spec in specs}:
        sources.images(name, recipe)
    for name, recipe in {(spec.dataset, spec.recipe) for spec in specs if spec.masks}:
        dataset = sources.dataset(name)
        refuse_blank(dataset, review(dataset, training_masks(sources, name, recipe, devices[0])))
    for job in pictures:
        if isinstance(job.artifact, Picture):
            check_drawable(job.artifact, sources, context.picture_seed, devices[0])
    return devices
