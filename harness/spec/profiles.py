"""Profiles: the published recipe, and two ways of cutting it down."""

from dataclasses import replace

from harness.spec.artifacts import Changes
from harness.spec.dataset import Dataset, whole_dataset
from harness.spec.method import Method
from harness.spec.overrides import changed
from harness.spec.recipe import Recipe

DEMO_TRIALS = 2
ADAM_FROM_SCRATCH: Changes = (("learning_rate", 0.01), ("backbone_rate_factor", 0.5), ("warmup_epochs", 1))


def recipe_for(method: Method, dataset: str, profile: str) -> Recipe:
    recipe = under_profile(method.recipe(whole_dataset(dataset)), profile)
    return changed(recipe, method.demo_changes) if profile == "demo" else recipe


def under_profile(recipe: Recipe, profile: str) -> Recipe:
    if profile == "quick":
        # A warm-up squeezed into these steps would start five times too high, which kills a pretrained SSRL.
        after_first_epoch = round(recipe.learning_rate_at(0, 999, 1000), 12)
        return replace(
            recipe,
            learning_rate=after_first_epoch,
            schedule="step",
            warmup_epochs=0,
            decay_epochs=(),
            epochs=5,
            steps_per_epoch=40,
        )
    if profile == "demo":
        small = replace(
            recipe,
            image_height=96,
            image_width=32,
            padding=2,
            erase_probability=recipe.erase_probability / 4,
            erase_area=(0.02, 0.2),
            people_per_batch=8,
            images_per_person=2,
            epochs=10,
            steps_per_epoch=25,
            # From scratch, the triplet loss shrinks every feature to nothing unless the classifier learns first.
            learning_rate=0.25,
            backbone_rate_factor=0.045,
            warmup_epochs=4,
            decay_epochs=(9,),
            pretrained=False,
            backbone_width=8,
            backbone_blocks=(1, 1, 1, 1),
        )
        return small if recipe.optimizer == "sgd" else changed(small, ADAM_FROM_SCRATCH)
    return recipe


def trials(dataset: Dataset, profile: str) -> range:
    """A full result averages the models of these train/test splits."""
    count = min(dataset.trials, DEMO_TRIALS) if profile == "demo" else dataset.trials
    return range(1, count + 1)
