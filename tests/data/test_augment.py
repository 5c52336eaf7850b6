import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from harness.bench.baseline import draw_one, transform_one
from harness.data.augment import AUGMENTATIONS, augment, draw_augmentations, grayed, normalise, to_gray
from harness.data.sampler import Sampler
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.spec.recipe import Recipe

SMALL = Recipe(image_height=48, image_width=16, padding=4, gray_probability=0.5)


@given(st.integers(0, 10**6), st.sampled_from([1, 3]))
def test_a_batch_equals_pil_one_image_at_a_time(seed, channels):
    generator = np.random.default_rng(seed)
    pixels = generator.integers(256, size=(4, 48, 16, channels), dtype=np.uint8)
    augmentations = draw_augmentations(SMALL, 4, generator)
    expected = torch.stack(
        [transform_one(image, choices, 4) for image, choices in zip(pixels, augmentations.tolist(), strict=True)]
    )
    batch = augment(torch.from_numpy(pixels), torch.from_numpy(augmentations))
    torch.testing.assert_close(batch, expected, atol=0.01, rtol=0)  # PIL rounds gray to 8 bits


@pytest.mark.parametrize("recipe", [SSRL().recipe("sysu"), HIW().recipe("sysu")])
def test_choices_are_distributed_as_when_drawn_one_at_a_time(recipe):
    chance = random.Random(0)
    plain = np.array([draw_one(recipe, chance) for _ in range(20_000)])
    ours = draw_augmentations(recipe, 20_000, np.random.default_rng(0))
    for choices in (plain, ours):
        choices[choices[:, -1] == 0, 4:] = 0  # where an empty box lies is of no account
    for column, name in enumerate(AUGMENTATIONS):
        assert ks_2samp(plain[:, column], ours[:, column], method="asymp").pvalue > 0.001, name
    assert ks_2samp(plain[:, -1] * plain[:, -2], ours[:, -1] * ours[:, -2], method="asymp").pvalue > 0.001


def test_gray_is_the_same_in_training_and_at_test_time():
    pixels = torch.randint(256, (2, 48, 16, 3), dtype=torch.uint8)
    unchanged = torch.zeros(2, 8, dtype=torch.int64)
    torch.testing.assert_close(augment(pixels, unchanged), normalise(pixels))
    torch.testing.assert_close(augment(pixels, grayed(unchanged)), to_gray(normalise(pixels)))


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(1, 5))
def test_a_batch_has_p_identities_with_k_images_of_each_modality(generated, seed, identities, images):
    dataset = generated.dataset("sysu")
    sampler = Sampler(dataset, 1, Recipe(people_per_batch=identities, images_per_person=images, steps_per_epoch=2))
    half = identities * images
    for shots, labels in zip(*sampler.epoch(np.random.default_rng(seed)), strict=True):
        assert set(shots) <= set(dataset.split(1).train)
        assert [dataset.shots[i].person for i in shots] == [sampler.identities[label] for label in labels]
        assert [dataset.shots[i].infrared for i in shots] == [False] * half + [True] * half
        assert labels.tolist() == np.tile(np.repeat(labels[:half:images], images), 2).tolist()
        assert len(set(labels)) == identities


def test_every_training_image_can_be_drawn(generated):
    dataset = generated.dataset("sysu")
    shots, _ = Sampler(dataset, 1, Recipe(steps_per_epoch=600)).epoch(np.random.default_rng(0))
    assert set(shots.ravel()) == set(dataset.split(1).train)


def test_schedules_are_the_papers():
    ssrl = SSRL().recipe("sysu")
    hiw = HIW().recipe("regdb")
    assert ssrl.epochs * ssrl.steps(22_258, 11_909) == 83_520
    assert hiw.epochs * hiw.steps(2_060, 2_060) == 12_900
    learning_rates = [hiw.learning_rate_at(epoch) for epoch in (0, 9, 19, 20, 79, 80, 119, 120)]
    assert learning_rates == pytest.approx([0.01, 0.1, 0.1, 0.01, 0.01, 0.001, 0.001, 0.0001])
