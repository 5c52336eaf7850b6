"""The full-size, pretrained networks on real images, as far as a CPU can take them: `tox -e slow`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from harness import AGW, CAJ, DEEN, DNS, HCT, HIW, PMT, SSRL
from harness.data.sources import Sources
from harness.kernels import launch, reference, swap
from harness.kernels.check import KERNELS, checking_kernels
from harness.methods.pretrained import load_pretrained
from harness.spec.run import IMAGENET, RunSpec
from harness.training.assemble import assemble
from harness.training.ladder import ladder
from harness.training.rungs import FOLDED
from harness.training.self_check import SelfCheck, WrongStep
from tests.helpers import SHARED, needs_real_crops, wrapping
from tests.training.test_self_check import planted, verify, with_gradient_times

pytestmark = [pytest.mark.slow, needs_real_crops]
# The modules whose outputs get a wrong gradient: a stem, a stage, and each kind of block that the method adds.
PLANTED = {
    SSRL(): ["trunks.visible.stem", "trunks.shared.stages.2.3.conv2", "heads.shared"],
    HIW(): [
        "backbone.stems.infrared",
        "interactions.0.channels.input",
        "interactions.1.positions.primitive",
        "expansion.branches.1.wavelets.0",
    ],
    DEEN(): ["backbone.stages.1", "interactions.0.channels.project", "interactions.2.positions.project"],
    AGW(): ["backbone.stems.visible", "backbone.stages.2.4.1.project", "backbone.stages.1.2.1.project.0"],
    HCT(): ["backbone.stems.infrared.layer1", "reductions.3"],
    CAJ(): ["backbone.stages.3.1.conv1", "backbone.stages.1.3.1.project"],
    DNS(): ["backbone.stems.visible.layer2", "shifts.0.squeeze", "channel_shift"],
    PMT(): ["backbone.patch_embed.proj", "backbone.blocks.5.mlp"],
}
each_method = pytest.mark.parametrize("method", PLANTED, ids=lambda method: method.name)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=SHARED / "real/manifest.csv")


def step_of(sources, method, dtype, height=192, identities=3):
    """Its batch is smaller than the recipe's. Bright pixels stand in for the masks that these images lack."""
    dataset = "regdb" if method == HIW() else "sysu"
    recipe = replace(
        method.recipe(dataset),
        image_height=height,
        image_width=height // 2,
        people_per_batch=identities,
        images_per_person=2,
    )
    spec = RunSpec(method=method, recipe=recipe, dataset=dataset, data="", weights=IMAGENET)
    images = sources.images("manifest", spec.recipe)
    masks = np.uint8(255) * (images[..., :1] > images.mean(axis=(1, 2, 3), keepdims=True))
    weights = load_pretrained(spec, sources)
    feed, step = assemble(
        spec, sources.dataset("manifest"), images, masks, torch.device("cpu"), pretrained=weights, dtype=dtype
    )
    next(feed.epoch(0, 0))
    return step


def fold(step):
    rung = ladder(step, wrapping, {})[0]
    assert rung.name == FOLDED
    step.compile_with(rung.compiler, rung.swaps)


@each_method
def test_in_bf16_wrong_gradients_are_caught_and_honest_steps_pass(sources, method, monkeypatch):
    check = SelfCheck(step_of(sources, method, torch.bfloat16))
    check.require_tight_bounds()
    for module in PLANTED[method]:
        for factor in (0, -1, 0.5):
            with planted(check, module, with_gradient_times(factor)), pytest.raises(WrongStep, match="was off by"):
                verify(check)
    if method != PMT():  # the interpreter has no bf16, so the kernels' references round as they would
        for kernel in KERNELS:
            monkeypatch.setattr(launch, kernel, getattr(reference, kernel))
        monkeypatch.setattr(swap, "PRECISION", torch.bfloat16)
        fold(check.step)
        verify(check)
    check.step.dtype = torch.float32
    check.step.compile_with(None)
    verify(check)


@pytest.mark.parametrize("method", [AGW(), CAJ()], ids=lambda method: method.name)
def test_the_non_local_blocks_keep_their_signal_in_bf16(sources, method):
    step = step_of(sources, method, torch.bfloat16)
    backbone = step.network.backbone
    maps = backbone.stages[0](backbone.primitive(step.batch.images()))
    maps = backbone.stages[1][:2](maps).detach()
    block = backbone.stages[1][2][1]
    direction = torch.randn(maps.shape, generator=torch.Generator().manual_seed(0))
    gradients = []
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            out = block(maps.bfloat16() if is_mixed else maps)
        gradients += torch.autograd.grad(out, block.project[1].weight, direction.to(out))
    assert cosine_similarity(*gradients, dim=0) > 0.999


@pytest.mark.skipif(not launch.IS_INTERPRETED, reason="needs Triton's interpreter")
@pytest.mark.parametrize("method", [SSRL(), HIW()], ids=lambda method: method.name)
def test_a_folded_step_has_the_plain_steps_losses_and_gradients(sources, method):
    plain, folded = (step_of(sources, method, torch.float32, height=96, identities=2) for _ in range(2))
    for step in (plain, folded):  # at zero, they would leave the interactions without a gradient
        for name, weight in step.network.named_parameters():
            if name.endswith("project.1.weight"):
                torch.nn.init.constant_(weight, 0.1)
    fold(folded)
    with checking_kernels(torch.float32) as calls:
        torch.testing.assert_close(folded.losses(), plain.losses(), rtol=1e-4, atol=1e-4)
    assert {call.partition("(")[0] for call in calls} == set(KERNELS)
    actual, due = (torch.cat([weight.grad.flatten() for weight in step.trained]) for step in (folded, plain))
    print(f"The gradient is off by {(actual - due).norm() / due.norm():.2%}.")
    assert (actual - due).norm() <= 0.02 * due.norm()  # a few ReLUs tip over, even in fp32
    torch.testing.assert_close(
        dict(folded.network.named_buffers()), dict(plain.network.named_buffers()), rtol=1e-3, atol=1e-4
    )
