"""The check that a compiled step must pass: it catches each planted fault, and lets honest rounding through."""

import math
from contextlib import contextmanager

import pytest
import torch

from harness import CAJ, DNS, HCT, PMT
from harness.data.masks.sources import training_masks
from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.spec.run import RunSpec
from harness.training.assemble import assemble
from harness.training.self_check import CannotCheck, Gap, SelfCheck, WrongStep, without_dropout
from tests.helpers import small_recipe

# The modules whose outputs get a wrong gradient: a trunk, a head, and each kind of attention block.
PLANTED = {
    SSRL(): ["trunks.visible", "trunks.shared.stages.0", "heads.shared", "classifiers.fused"],
    HIW(): [
        "backbone.stems.infrared",
        "interactions.0.channels.input",
        "interactions.1.positions.primitive",
        "expansion.branches.1.wavelets.0",
    ],
    DEEN(): ["backbone.stages.1", "interactions.0.channels.project", "interactions.1.positions.project", "expansion"],
    AGW(): ["backbone", "backbone.stages.1.0.1.project", "neck.classifier"],
    HCT(): ["backbone"],
    CAJ(): ["neck.classifier"],
    DNS(): ["channel_shift"],
    PMT(): ["backbone.blocks.1"],
}
each_method = pytest.mark.parametrize("method", PLANTED, ids=lambda method: method.name)


def check_of(sources, method, seed=0, dtype=torch.bfloat16):
    recipe = small_recipe(method, people_per_batch=3)
    spec = RunSpec(method=method, recipe=recipe, dataset="regdb", seed=seed, data="")
    images = sources.images("regdb", recipe)
    masks = training_masks(sources, "regdb", recipe)
    feed, step = assemble(spec, sources.dataset("regdb"), images, masks, torch.device("cpu"), dtype=dtype)
    next(feed.epoch(seed, 0))
    return SelfCheck(step)


def verify(check):
    with without_dropout(check.step.network):
        check.verify(check.step, check.eager)


@contextmanager
def planted(check, module, change):
    with check.step.network.get_submodule(module).register_forward_hook(lambda _, __, output: change(output)):
        yield


def with_gradient_times(factor):
    def change(output):
        output.register_hook(lambda gradient: factor * gradient)

    return change


@each_method
def test_zeroed_negated_and_scaled_gradients_are_caught(generated, method):
    check = check_of(generated, method)
    check.require_tight_bounds()
    verify(check)
    for module in PLANTED[method]:
        for factor in (0, -1, 0.5, 2):
            with planted(check, module, with_gradient_times(factor)), pytest.raises(WrongStep, match="was off by"):
                verify(check)


def test_noise_in_place_of_the_trunks_is_caught_although_the_classifier_is_at_chance(generated):
    check = check_of(generated, SSRL())
    noise = planted(check, "trunks.shared", lambda maps: maps + (torch.rand_like(maps) - maps).detach())
    with noise, pytest.raises(WrongStep):
        verify(check)


@pytest.mark.parametrize("rounding", [Gap(0.8, 0), Gap(0.4, 0.4), Gap(math.nan, math.nan)], ids=str)
def test_a_bound_that_a_zeroed_or_negated_gradient_would_pass_is_no_check(generated, rounding):
    check = check_of(generated, HCT())
    check.rounding["gradient", "backbone"] = rounding
    with pytest.raises(CannotCheck, match="rounding alone moves the gradient of backbone by"):
        check.require_tight_bounds()
    for factor in (0, -1):
        with planted(check, "backbone", with_gradient_times(factor)), pytest.raises(WrongStep):
            verify(check)


def test_a_bias_that_a_norm_cancels_counts_less_but_a_gross_fault_in_it_still_shows(generated):
    check = check_of(generated, AGW())
    gate = "backbone.stages.1.0.1.project.1"
    assert f"{gate}.bias" in check.cancelled
    assert "backbone.stages.1.0.0.bn1.bias" not in check.cancelled
    large = 20 * check.eager.changes["gradient", f"{gate}.weight"]
    check.step.network.get_submodule(gate).bias.register_hook(lambda gradient: gradient + large)
    with pytest.raises(WrongStep, match="the gradient of"):
        verify(check)


def test_running_statistics_that_stand_still_are_caught(generated):
    check = check_of(generated, AGW())
    check.step.network.backbone.stems.visible.bn1.momentum = 0
    with pytest.raises(WrongStep, match="running statistics"):
        verify(check)


def test_a_wrong_learning_rate_is_caught(generated):
    check = check_of(generated, AGW())
    check.step.optimizer.param_groups[1]["lr"].mul_(10)
    with pytest.raises(WrongStep, match="the update of"):
        verify(check)


@each_method
def test_every_weight_gets_a_gradient_in_the_check(generated, method):
    changes = check_of(generated, method, dtype=torch.float32).eager.changes
    asleep = [name for (kind, name), change in changes.items() if kind == "gradient" and change.abs().max() < 1e-10]
    assert [name for name in asleep if not name.endswith("bias")] == []


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 20), marks=pytest.mark.slow)], ids=str)
@each_method
def test_an_honest_step_that_rounds_differently_passes(generated, method, seeds):
    for seed in seeds:
        check = check_of(generated, method, seed)
        check.require_tight_bounds()
        check.step.dtype = torch.float32  # as far from eager bf16 as fusing kernels could take it
        verify(check)


def test_in_fp16_the_check_lowers_the_loss_scale_until_the_step_is_taken(generated):
    step = check_of(generated, AGW(), dtype=torch.float16).step
    for buffer in step.optimizer_state().values():
        buffer.zero_()
    step.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30)
    assert SelfCheck(step).eager.changes["update", "neck.classifier.weight"].any()
