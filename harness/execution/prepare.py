"""All that can fail early, done in a worker before anything trains."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from harness.base.errors import InputError
from harness.data.masks.sources import lacks_masks, training_masks
from harness.execution.tasks import WorkerContext, explain, take_device
from harness.planning.catalog import Catalog
from harness.planning.jobs import Job
from harness.planning.revisions import REVISED
from harness.runtime.devices import cpu_threads, is_small, least_gpu_gib
from harness.runtime.gpus import usable_devices
from harness.spec.artifacts import Picture
from harness.spec.imported import Imported
from harness.spec.method import Method
from harness.spec.overrides import choices_of, settable
from harness.spec.run import RunSpec
lazy from harness.training.rehearsal import rehearse


def choose_devices(context: WorkerContext, option: str, specs: list[RunSpec], trains_here: bool) -> list[str]:
    specs = [spec for spec in specs if spec.trains]
    full_size = trains_here and not all(is_small(spec.recipe) for spec in specs)
    needed = max((least_gpu_gib(spec.recipe) for spec in specs if trains_here), default=1)
    return usable_devices(option if trains_here else "auto", needed_gib=needed, cpu_will_do=not full_size)


@dataclass(frozen=True)
class Preparation:
    specs: list[RunSpec]
    pictures: list[Job]
    jobs: list[Job]  # all, whether anything of theirs is left to do or not

    @property
    def trained(self) -> list[RunSpec]:
        return [spec for spec in self.specs if spec.trains]

    @property
    def inputs(self) -> list[str]:
        """Equal for two preparations that make and check the same."""
        return sorted({spec.group for spec in self.specs} | {job.drawing for job in self.pictures})

    def check(self, context: WorkerContext) -> None:
        """What is light, or needs a network, which a cluster's compute nodes may lack."""
        from harness.data.images import refuse_rainbow
        from harness.data.masks.sam import fetch_sam
        from harness.evaluation.scoring import all_scorers
        from harness.execution.scored_only import imported_features
        from harness.methods.pretrained import load_resnet50

        sources = context.sources
        for spec in self.trained:
            if (people := sources.counts(spec.dataset, spec.trial).train_identities) < spec.recipe.people_per_batch:
                fewer = f", or use --set people_per_batch={people}" if people > 1 else " to its train split"
                raise InputError(
                    f"A batch holds {spec.recipe.people_per_batch} people, and the data has {people} to train on. "
                    f"Add people{fewer}."
                )
        for name in {spec.dataset for spec in self.specs}:
            reranked = {protocol for job in self.jobs for protocol in job.reranked(name)}
            all_scorers(dataset := sources.dataset(name), 1, sorted(reranked))
            refuse_rainbow(dataset)
        for backbone in {spec.recipe.backbone for spec in self.trained if spec.weights}:
            sources.backbone_file(backbone) if backbone else load_resnet50(sources.weights)
        for spec in (spec for spec in self.specs if isinstance(spec.method, Imported)):
            imported_features(spec, sources)
        masked = {spec.dataset for spec in self.specs if spec.masks}
        masked |= {p.dataset for job in self.pictures if isinstance(p := job.artifact, Picture) and p.needs_masks}
        if any(lacks_masks(sources, sources.dataset(name)) for name in masked):
            fetch_sam()

    def build(self, context: WorkerContext, device: str) -> None:
        """Caches and masks, and the checks that need them or a device."""
        from harness.data.masks.review import refuse_unusable, review
        from harness.execution.drawing import check_drawable

        sources = context.sources
        for name, recipe in {
            (spec.dataset, spec.recipe) for spec in self.specs if not isinstance(spec.method, Imported)
        }:
            sources.images(name, recipe)
        for name, recipe in {(spec.dataset, spec.recipe) for spec in self.specs if spec.masks}:
            dataset = sources.dataset(name)
            refuse_unusable(dataset, review(dataset, training_masks(sources, name, recipe, device)))
        for job in self.pictures:
            if isinstance(job.artifact, Picture):
                check_drawable(job, sources, context.picture_seed, device)
        _rehearse(context, device, self.trained)


def _rehearse(context: WorkerContext, device: str, specs: Sequence[RunSpec]) -> None:
    """Tries each variant of a user's method, or of ours on another backbone. Only the first mistake is told."""
    by_class: dict[type[Method], dict[tuple, RunSpec]] = defaultdict(dict)
    for spec in specs:
        if type(spec.method) in REVISED or (spec.weights and spec.recipe.backbone):
            by_class[type(spec.method)].setdefault((spec.method, spec.recipe, spec.dataset), spec)
    for variants in by_class.values():
        _check_loss_weights(context, device, list(variants.values()))


def _check_loss_weights(context: WorkerContext, device: str, specs: Sequence[RunSpec]) -> None:
    """A misspelt name would leave its term at weight 1 in every row. A term that is only switched off is no fault."""
    terms = {*_loss_terms(context, device, spec) for spec in specs}
    weighted = {*spec.method.loss_weights() for spec in specs}
    first = specs[0]
    for method in _relatives(first.method, context):
        if weighted <= terms:
            return
        if method.needs_masks and not first.masks:  # it cannot be tried, and may have any of them
            terms |= weighted & method.loss_weights().keys()
            continue
        with suppress(InputError):  # that variant is not asked for
            terms |= _loss_terms(context, device, replace(first, method=method))
    for name in sorted(weighted - terms):
        if meant := get_close_matches(name, terms - weighted) or sorted(terms - weighted - {"identity"}):
            raise InputError(
                f"{type(first.method).__name__}.loss_weights() names {name!r}, and its network has no such term. "
                f"Did you mean {meant[0]!r}? Weigh only the terms that it returns."
            )


def _relatives(method: Method, context: WorkerContext) -> Iterator[Method]:
    """Yields the method under each other value of one switch, and as each table declares it."""
    for name, kind in settable(type(method)).items():
        for value in choices_of(kind) - {getattr(method, name)}:
            try:
                yield replace(method, **{name: value})
            except Exception:  # the user's own checks refuse that combination
                continue
    yield from (other for other in Catalog(context.plugins).methods() if type(other) is type(method))


def _loss_terms(context: WorkerContext, device: str, spec: RunSpec) -> set[str]:
    try:
        return rehearse(spec, context.sources, take_device(device, cpu_threads(spec.recipe)))
    except Exception as error:
        if context.debug:
            raise
        if "OutOfMemory" in type(error).__name__:  # its run may find a freer device
            return set(spec.method.loss_weights())
        raise InputError(f"{type(spec.method).__name__} failed on a trial step. {explain(error)}") from error
