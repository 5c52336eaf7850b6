"""The sentences on a page that say what we assume where a paper is silent."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harness.planning.revisions import REVISED
from harness.spec.dataset import whole_dataset
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec

OF_OUR_NETWORKS = "Classifiers have no bias, and start from a normal distribution of standard deviation 0.001."


def assumptions_of(specs: Mapping[str, Mapping[str, Sequence[RunSpec]]]) -> tuple[str, ...]:
    """`specs` are a job's. A sentence on the recipe names its rows, unless it is true of them all."""
    of_methods: dict[str, None] = {}
    labels_by_sentence: dict[str, dict[str, None]] = defaultdict(dict)
    for dataset, rows in specs.items():
        for label, (spec, *_) in rows.items():
            of_methods |= dict.fromkeys(spec.method.assumptions)
            if not spec.features:
                for sentence in _of_the_recipe(spec.method.recipe(whole_dataset(spec.trained_on or dataset))):
                    labels_by_sentence[sentence][label] = None
                if type(spec.method) not in REVISED:  # a user's network may be built otherwise
                    labels_by_sentence[OF_OUR_NETWORKS][label] = None
    every = set().union(*labels_by_sentence.values())
    of_recipes = [
        sentence if labels.keys() == every else f"{', '.join(labels)}: {sentence}"
        for sentence, labels in labels_by_sentence.items()
    ]
    return *of_methods, *of_recipes


def _of_the_recipe(recipe: Recipe) -> Iterator[str]:
    yield (
        f"Images are resized with the {recipe.resize_filter.capitalize()} filter, and infrared images have three equal "
        "channels."
    )
    drawn = "with replacement" if recipe.with_replacement else "without replacement"
    yield f"A batch holds P identities with K images of each modality, drawn {drawn}."
    if not recipe.steps_per_epoch:
        yield "An epoch covers the larger modality once."
    if recipe.erase_probability:
        yield "Random erasing is the field's version: uniform area and aspect, filled in after normalising."
    if recipe.optimizer == "sgd":
        momentum = "Nesterov momentum" if recipe.nesterov else "plain momentum"
        yield f"SGD uses {momentum} and weight decay {recipe.weight_decay:g}."
    else:
        yield f"{'AdamW' if recipe.optimizer == 'adamw' else 'Adam'} uses weight decay {recipe.weight_decay:g}."
    if recipe.backbone_rate_factor != 1:
        yield f"Layers before the necks get {recipe.backbone_rate_factor:g} times the stated learning rate."
