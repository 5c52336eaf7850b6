"""The hours that a target takes at the paper profile, from the times just measured."""

from collections.abc import Iterator
from pathlib import Path

from harness.bench import Measure
from harness.data.datasets.reading import LAYOUTS
from harness.data.sources import Sources
from harness.planning.catalog import Catalog
from harness.planning.resolve import Resolver, RunOptions
from harness.spec.run import RunSpec, changed_fields
from harness.training.loop import EVALUATE_EVERY

NOTE = "each variant timed as its full model, cold compile cache, one device; without masks, caches and pictures"


def project(measures: list[Measure]) -> Iterator[Measure]:
    """For each target whose models were all measured."""
    measured = {(measure.part, measure.what): measure for measure in measures}
    for target in ("ablations", "all"):
        jobs = Resolver(RunOptions(), Sources(Path(), generated=True)).jobs(Catalog().select([target]))
        specs = {s.id: s for job in jobs for rows in job.specs.values() for trials in rows.values() for s in trials}
        if any((_part(spec), "step") not in measured for spec in specs.values()):
            continue
        stepping, other, baseline, compiled = 0.0, 0.0, 0.0, set()
        for spec in specs.values():
            step, embedding, checkpoint, start_up = (
                measured[_part(spec), what] for what in ("step", "embedding", "checkpoint", "start-up")
            )
            _, visible, infrared, _, *tested = LAYOUTS[spec.dataset].counts
            epochs = spec.recipe.epochs
            steps, embedded = epochs * spec.recipe.steps(visible, infrared), epochs // EVALUATE_EVERY * sum(tested)
            stepping += steps * step.ours / 1000
            other += (embedded * embedding.ours + epochs * checkpoint.ours) / 1000
            other += start_up.ours if _graph(spec) not in compiled else 0
            compiled.add(_graph(spec))
            baseline += (steps * (step.baseline or 0) + embedded * (embedding.baseline or 0)) / 1000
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
