"""All that can fail early, done in a worker before anything trains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from harness.base.errors import InputError
from harness.data.masks.sources import lacks_masks, training_masks
from harness.execution.tasks import WorkerContext, take_device
from harness.planning.resolve import Job
from harness.runtime.devices import cpu_threads, is_small, least_gpu_gib
from harness.runtime.gpus import usable_devices
from harness.spec.artifacts import Picture
from harness.spec.method import Method
from harness.spec.run import RunSpec


def choose_devices(context: WorkerContext, option: str, specs: list[RunSpec], trains_here: bool) -> list[str]:
    full_size = trains_here and not all(is_small(spec.recipe) for spec in specs)
    needed = max((least_gpu_gib(spec.recipe) for spec in specs if trains_here), default=1)
    return usable_devices(option if trains_here else "auto", needed_gib=needed, cpu_will_do=not full_size)


@dataclass(frozen=True)
class Preparation:
    specs: list[RunSpec]
    pictures: list[Job]
    rows: list[Method]  # of all rows of the tables, whether they are to be trained or not

    @property
    def inputs(self) -> list[str]:
        """Equal for two preparations that make and check the same."""
        return sorted({spec.group for spec in self.specs} | {job.picture for job in self.pictures})

    def check(self, context: WorkerContext) -> None:
        """What is light, or needs a network, which a cluster's compute nodes may lack."""
        from harness.data.images import refuse_rainbow
        from harness.data.masks.sam import fetch_sam
        from harness.evaluation.scoring import all_scorers
        from harness.methods.pretrained import load_resnet50

        sources = context.sources
        for spec in self.specs:
            if (people := sources.counts(spec.dataset, spec.trial).train_identities) < spec.recipe.people_per_batch:
                fewer = f", or use --set people_per_batch={people}" if people > 1 else " to its train split"
                raise InputError(
                    f"A batch holds {spec.recipe.people_per_batch} people, and the data has {people} to train on. "
                    f"Add people{fewer}."
                )
        for dataset in map(sources.dataset, {spec.dataset for spec in self.specs}):
            all_scorers(dataset, 1)
            refuse_rainbow(dataset)
        if any(spec.weights for spec in self.specs):
            load_resnet50(sources.weights)
        masked = {spec.dataset for spec in self.specs if spec.masks}
        masked |= {p.dataset for job in self.pictures if isinstance(p := job.artifact, Picture) and p.needs_masks}
        if any(lacks_masks(sources, sources.dataset(name)) for name in masked):
            fetch_sam()

    def build(self, context: WorkerContext, device: str) -> None:
        """Caches and masks, and the checks that need them or a device."""
        from harness.data.masks.review import refuse_unusable, review
        from harness.execution.drawing import check_drawable

        sources = context.sources
        _check_loss_weights(context, device, self.specs, self.rows)
        for name, recipe in {(spec.dataset, spec.recipe) for spec in self.specs}:
            sources.images(name, recipe)
        for name, recipe in {(spec.dataset, spec.recipe) for spec in self.specs if spec.masks}:
            dataset = sources.dataset(name)
            refuse_unusable(dataset, review(dataset, training_masks(sources, name, recipe, device)))
        for job in self.pictures:
            if isinstance(job.artifact, Picture):
                check_drawable(job.artifact, sources, context.picture_seed, device)


def _check_loss_weights(context: WorkerContext, device: str, specs: Sequence[RunSpec], rows: Sequence[Method]) -> None:
    """A misspelt name would leave its term at weight 1 in every row. A term that some row switches off is no fault."""
    by_class = defaultdict(list)
    for spec in specs:
        by_class[type(spec.method)].append(spec)
    for kind, own in by_class.items():
        variants = dict.fromkeys([*(spec.method for spec in own), *(row for row in rows if type(row) is kind)])
        weighted, terms = {name for spec in own for name in spec.method.loss_weights()}, set[str]()
        for method in sorted(variants, key=lambda method: -len(method.loss_weights())):
            if weighted - terms:
                terms |= _terms_of(context, device, replace(own[0], method=method))
        for name in sorted(weighted - terms):
            if meant := get_close_matches(name, terms - weighted) or sorted(terms - weighted - {"identity"}):
                raise InputError(
                    f"{kind.__name__}.loss_weights() names {name!r}, and its network has no such term. "
                    f"Did you mean {meant[0]!r}? Weigh only the terms that it returns."
                )


def _terms_of(context: WorkerContext, device: str, spec: RunSpec) -> set[str]:
    import torch

    from harness.methods.build import build_network
    from harness.methods.network import blank_batch
    from harness.methods.pretrained import load_resnet50

    classes = context.sources.counts(spec.dataset, spec.trial).train_identities
    pretrained = load_resnet50(context.sources.weights) if spec.weights else None
    try:
        network = build_network(spec, classes, take_device(device, cpu_threads(spec.recipe)), pretrained)
        batch = blank_batch(spec.recipe, device, masks=True)
        people = torch.arange(batch.people).repeat_interleave(spec.recipe.images_per_person)
        batch.labels.copy_(people.repeat(2))
        with torch.no_grad():
            return {name for one_pass in network.passes() for name in one_pass(batch)}
    except Exception:  # its run will fail, and say why
        return set(spec.method.loss_weights())
