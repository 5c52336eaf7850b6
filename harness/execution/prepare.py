"""All that can fail early, done in a worker before anything trains."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from harness.base.errors import InputError
from harness.data.masks.sources import lacks_masks, training_masks
from harness.data.sources import Sources
from harness.execution.tasks import WorkerContext, explain, take_device
from harness.planning.catalog import Catalog
from harness.planning.jobs import Job
from harness.planning.revisions import REVISED
from harness.runtime.devices import cpu_threads, is_small, least_gpu_gib
from harness.runtime.gpus import usable_devices
from harness.spec.artifacts import Picture
from harness.spec.imported import Imported
from harness.spec.method import Method, earlier_stages
from harness.spec.overrides import choices_of, settable
from harness.spec.run import RunSpec, changed_fields
lazy from harness.data.images import refuse_rainbow
lazy from harness.data.masks.review import refuse_unusable, review
lazy from harness.data.masks.sam import fetch_sam
lazy from harness.evaluation.scoring import all_scorers
lazy from harness.execution.drawing import check_drawable
lazy from harness.execution.scored_only import check_imported
lazy from harness.methods.pretrained import load_resnet50
lazy from harness.training.rehearsal import rehearse


def choose_devices(context: WorkerContext, option: str, specs: list[RunSpec], trains_here: bool) -> list[str]:
    if not trains_here:
        return usable_devices("auto", needed_gib=1, cpu_will_do=True)
    recipes = [spec.recipe for spec in specs if spec.trains]
    needed = max(map(least_gpu_gib, recipes), default=1)
    return usable_devices(option, needed_gib=needed, cpu_will_do=all(map(is_small, recipes)))


@dataclass(frozen=True)
class Preparation:
    specs: list[RunSpec]
    to_draw: list[Job]  # pictures to draw, and cost tables to count
    jobs: list[Job]  # all, whether anything of theirs is left to do or not

    @property
    def trained(self) -> list[RunSpec]:
        return [spec for spec in self.specs if spec.trains]

    @property
    def inputs(self) -> list[str]:
        """These are equal for two preparations that make and check the same."""
        return sorted({spec.group for spec in self.specs} | {job.drawing for job in self.to_draw})

    def check(self, context: WorkerContext) -> None:
        """Does what is light, or needs the internet, which a cluster's compute nodes may lack."""
        sources = context.sources
        for spec in self.trained:
            _check_batch_fits(spec, sources)
        for name in {spec.dataset for spec in self.specs}:
            dataset = sources.dataset(name)
            reranked = {*job.reranked(name) for job in self.jobs}
            all_scorers(dataset, 1, sorted(reranked))
            refuse_rainbow(dataset.infrared_files)
        for backbone in {spec.recipe.backbone for spec in self.trained if spec.weights}:
            if backbone:
                sources.backbone_file(backbone)
            else:
                load_resnet50(sources.weights)
        imported = {spec.method for spec in self.specs if isinstance(spec.method, Imported)}
        check_imported((spec for job in self.jobs for *_, spec in job.runs() if spec.method in imported), sources)
        masked = {spec.dataset for spec in self.specs if spec.masks}
        for job in self.to_draw:
            if isinstance(job.artifact, Picture) and job.artifact.needs_masks:
                masked.add(job.artifact.dataset)
        if any(lacks_masks(sources, sources.dataset(name)) for name in masked):
            fetch_sam()

    def build(self, context: WorkerContext, device: str) -> None:
        """Makes the caches and masks, and does the checks that need them or a device."""
        sources = context.sources
        with_images = {(spec.dataset, spec.recipe) for spec in self.specs if not isinstance(spec.method, Imported)}
        for name, recipe in with_images:
            sources.images(name, recipe)
        with_masks = {(spec.dataset, spec.recipe) for spec in self.specs if spec.masks}
        for name, recipe in with_masks:
            dataset = sources.dataset(name)
            refuse_unusable(dataset, review(dataset, training_masks(sources, name, recipe, device)))
        for job in self.to_draw:
            if isinstance(job.artifact, Picture):
                check_drawable(job, sources, context.picture_seed, device)
        _rehearse(context, device, self.trained)


def _check_batch_fits(spec: RunSpec, sources: Sources) -> None:
    identities = sources.counts(spec.dataset, spec.trial).train_identities
    if identities < spec.recipe.people_per_batch:
        ending = f", or use --set people_per_batch={identities}" if identities > 1 else " to its train split"
        raise InputError(
            f"A batch holds {spec.recipe.people_per_batch} identities, and the data has {identities} to train on. "
            f"Add identities{ending}."
        )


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
        with suppress(InputError):  # that variant is not asked for, so not even --debug stops at its errors
            terms |= _loss_terms(replace(context, debug=False), device, replace(first, method=method, earlier=None))
    for name in sorted(weighted - terms):
        if meant := get_close_matches(name, terms - weighted) or sorted(terms - weighted - {"identity"}):
            raise InputError(
                f"{type(first.method).__name__}.loss_weights() names {name!r}, and its network has no such term. "
                f"Did you mean {meant[0]!r}? Weigh only the terms that it returns."
            )


def _relatives(method: Method, context: WorkerContext) -> Iterator[Method]:
    """Yields the method under each other value of one switch, and as each table declares it, in every stage."""
    for name, kind in settable(type(method)).items():
        for value in choices_of(kind) - {getattr(method, name)}:
            try:
                yield replace(method, **{name: value})
            except Exception:  # the user's own checks refuse that combination
                continue
    declared = [*(*earlier_stages(other), other) for other in Catalog(context.plugins).methods()]
    yield from (other for other in declared if type(other) is type(method))


def _loss_terms(context: WorkerContext, device: str, spec: RunSpec) -> set[str]:
    try:
        return rehearse(spec, context.sources, take_device(device, cpu_threads(spec.recipe)))
    except Exception as error:
        if context.debug:
            raise
        if "OutOfMemory" in type(error).__name__:  # its run may find a freer device
            return set(spec.method.loss_weights())
        switches = ", ".join(f"{name}={value!r}" for name, value in changed_fields(spec.method).items())
        named = type(spec.method).__name__ + (f"({switches})" if switches else "")
        raise InputError(f"{named} failed on a trial step. {explain(error)}") from error
