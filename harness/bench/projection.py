"""The hours that a target takes at the paper profile, from the times just measured."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.bench import Measure
from harness.data.sources import Sources
from harness.planning.catalog import Catalog
from harness.planning.estimates import steps_per_epoch
from harness.planning.resolve import Choices, Resolver
from harness.spec.run import RunSpec, changed_fields

NOTE = "each variant as its full model, cold compile cache, one device; without controls, masks, caches and pictures"
RELEASED = Sources(Path())  # only for the datasets' declared counts


def specs_of(target: str) -> list[RunSpec]:
    """Lists its distinct runs, bound to no data."""
    jobs = Resolver(Choices(), Sources(Path(), generated=True)).jobs(Catalog().select([target]))
    specs = (spec for job in jobs for _, _, spec in job.runs())
    return list({spec.id: replace(spec, data="") for spec in specs}.values())


def seconds_outside_steps(spec: RunSpec, embedding: float, last_embedding: float, checkpoint: float) -> float:
    """Adds up a run's tests and checkpoints, from the seconds for one image and for one pause."""
    counts = RELEASED.counts(spec.dataset, spec.trial)
    recipe = spec.recipe
    an_image = (len(recipe.tested_epochs) - 1) * embedding + last_embedding
    return (counts.test_visible + counts.test_infrared) * an_image + recipe.epochs * checkpoint


def project(measures: list[Measure]) -> Iterator[Measure]:
    """Projects each target whose models were all measured."""
    measured = {(measure.part, measure.what): measure for measure in measures}
    for target in ("ablations", "all"):
        specs = specs_of(target)
        if any((_part(spec), "step") not in measured for spec in specs):
            continue
        stepping = 0.0
        other = 0.0
        baseline = 0.0
        compiled = set()
        for spec in specs:
            part = _part(spec)
            step = measured[part, "step"]
            embedding = measured[part, "embedding"]
            last_embedding = measured[part, "last embedding"]
            checkpoint = measured[part, "checkpoint"]
            steps = spec.recipe.epochs * steps_per_epoch(spec, RELEASED)
            stepping += steps * step.ours / 1000
            other += seconds_outside_steps(spec, embedding.ours, last_embedding.ours, checkpoint.ours) / 1000
            other += measured[part, "start-up, again" if _graph(spec) in compiled else "start-up"].ours
            compiled.add(_graph(spec))
            baseline += steps * (step.baseline or 0) / 1000
            baseline += seconds_outside_steps(spec, embedding.baseline or 0, last_embedding.baseline or 0, 0) / 1000
        yield Measure(
            "projection", f"{target}, {len(specs)} runs", "h", (stepping + other) / 3600, baseline / 3600, NOTE
        )
        yield Measure("projection", f"{target}, outside steps", "%", 100 * other / (stepping + other))


def _part(spec: RunSpec) -> str:
    if spec.method.name != "hiw":
        return spec.method.name
    return "hiw-regdb" if spec.dataset == "regdb" else "hiw-sysu"


def _graph(spec: RunSpec) -> str:
    """Runs that differ only in loss weights or trial share their compiled code."""
    switches = {name: value for name, value in changed_fields(spec.method).items() if not name.endswith("_weight")}
    return f"{spec.method.name} {spec.dataset} {switches}"
