"""What the demo and the quick profile change in a user's own recipe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields

from harness.planning.revisions import REVISED
from harness.spec.dataset import whole_dataset
from harness.spec.overrides import as_typed
from harness.spec.profiles import recipe_for
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec, changed_fields

RATES = ("learning_rate", "backbone_rate_factor")  # named even where the user left them at their defaults


def replaced_values(specs: Mapping[str, Mapping[str, Sequence[RunSpec]]]) -> list[str]:
    """`specs` are a job's. Rows with the same replacements share a sentence."""
    firsts = [trials[0] for rows in specs.values() for trials in rows.values()]
    sentences = []
    for spec in firsts:
        stages = [*spec.earlier_specs, spec]
        for number, stage in enumerate(stages, 1):
            if type(stage.method) in REVISED and (replaced := ", ".join(_replaced(stage))):
                owner = type(stage.method).__name__ + (f", stage {number}" if len(stages) > 1 else "")
                sentences.append(f"The {spec.profile} profile replaces, in the recipe of {owner}: {replaced}.")
    return list(dict.fromkeys(sentences))


def _replaced(spec: RunSpec) -> Iterator[str]:
    """A value that --set gave is the user's own."""
    dataset = whole_dataset(spec.trained_on or spec.dataset)
    written = spec.method.recipe(dataset)
    of_the_profile = recipe_for(spec.method, dataset, spec.profile)
    for name in (field.name for field in fields(Recipe)):
        theirs, ours = getattr(written, name), getattr(of_the_profile, name)
        if theirs != ours == getattr(spec.recipe, name) and (name in RATES or name in changed_fields(written)):
            yield f"{name} {as_typed(theirs)} with {as_typed(ours)}"
