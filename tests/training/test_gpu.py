"""The tuned step on a real GPU: `pytest -m gpu`. These need no dataset, pretrained weights, network or MLflow."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

from harness.bench.stand_ins import index_like
from harness.bench.steps import spec_of, trained_map
from harness.data.pixels import Pixels
from harness.data.sources import Sources
from harness.methods.ssrl.network import SSRLNetwork
from harness.training.assemble import assemble
from harness.training.step import Step
from harness.training.tuning import step_for, tune
from tests.helpers import short_spec, train_here

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


def assembled(part, profile="demo", dtype=None):
    spec = spec_of(part, profile)
    spec = replace(spec, recipe=replace(spec.recipe, steps_per_epoch=4))
    dataset = index_like(spec.dataset)
    coarse = np.random.default_rng(0).integers(256, size=(len(dataset.split(1).train), 8, 4, 3), dtype=np.uint8)
    images = coarse.repeat(spec.recipe.image_height // 8, axis=1).repeat(spec.recipe.image_width // 4, axis=2)
    masks = (images[..., :1] > 127) * np.uint8(255) if spec.method.needs_masks else None
    return spec, *assemble(spec, dataset, images, masks, CUDA, dtype=dtype)


def flat(step):
    return torch.cat([parameter.detach().flatten() for parameter in step.network.parameters()])


def first_step(feed, step, advance, epoch=0):
    before = flat(step)
    step.set_epoch(epoch)
    next(feed.epoch(0, epoch))
    return advance().clone(), flat(step) - before


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb", "deen", "agw"])
def test_tuning_leaves_no_trace_and_matches_the_plain_step(part):
    spec, feed, step = assembled(part)
    before = step.snapshot()
    tuned = step_for(spec, feed, step)
    assert (tuned.fallback, tuned.compiled, tuned.captured) == ("", True, True)
    torch.testing.assert_close(step.snapshot()["tensors"], before["tensors"], rtol=0, atol=0)

    _, plain_feed, plain = assembled(part, dtype=torch.float32)
    _, eager_feed, eager = assembled(part)
    # A later epoch has another batch and rate than the ones captured, so neither can have been frozen in.
    (losses, update), (expected, plain_update), (_, eager_update) = (
        first_step(*arguments, epoch=2)
        for arguments in ((feed, step, tuned.advance), (plain_feed, plain, plain), (eager_feed, eager, eager))
    )
    torch.testing.assert_close(losses, expected, rtol=0.1, atol=0.1)
    rounding = (eager_update - plain_update).norm()  # what mixed precision alone does to this model
    assert (update - plain_update).norm() <= 2 * rounding + 0.05 * plain_update.norm()
    assert update.norm().item() == pytest.approx(plain_update.norm().item(), rel=0.25)


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb"])
def test_in_fp32_the_graph_takes_the_plain_steps(part):
    (_, feed, step), (_, plain_feed, plain) = (assembled(part, dtype=torch.float32) for _ in range(2))
    next(feed.epoch(0, 0))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        tuned = tune(step)
        assert tuned.fallback == ""
        (losses, update), (expected, plain_update) = (
            first_step(feed, step, tuned.advance, 1),
            first_step(plain_feed, plain, plain, 1),
        )
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=1e-3)
    assert (update - plain_update).norm() <= 0.03 * plain_update.norm()


def test_fp16_is_captured_with_its_loss_scale():
    spec, feed, step = assembled("ssrl", dtype=torch.float16)
    tuned = step_for(spec, feed, step)
    losses = torch.stack([tuned.advance().clone() for _ in feed.epoch(0, 0)])
    assert (tuned.fallback, losses.isfinite().all().item()) == ("", True)


def test_code_that_waits_for_the_gpu_trains_uncaptured_and_says_why(monkeypatch):
    score = SSRLNetwork.score

    def waiting(self, pooled, batch):
        return score(self, pooled, batch) if batch.labels.max().item() >= 0 else {}

    monkeypatch.setattr(SSRLNetwork, "score", waiting)
    spec, feed, step = assembled("ssrl")
    tuned = step_for(spec, feed, step)
    assert (tuned.captured, "waits for the GPU" in tuned.fallback) == (False, True)
    assert tuned.advance().isfinite().all()


def test_streamed_images_equal_resident_ones():
    array, rows = (
        np.random.default_rng(0).integers(256, size=(500, 96, 32, 3), dtype=np.uint8),
        np.arange(500)[::-1].copy(),
    )
    taken = []
    for resident in (True, False):
        pixels = Pixels(array, CUDA, resident=resident)
        buffer = pixels.buffer(10)
        taken.append(torch.cat([pixels.take(batch, buffer).clone() for batch in pixels.rows(rows).split(10)]))
    assert torch.equal(*taken)
    assert np.array_equal(taken[0].cpu(), array[rows])


def test_a_run_resumes_into_a_captured_graph(manifest, workspace, monkeypatch):
    sources = Sources(workspace.cache.with_name("elsewhere"), manifest=manifest)
    spec, set_epoch = short_spec(sources), Step.set_epoch
    monkeypatch.setattr(Step, "set_epoch", lambda self, epoch: set_epoch(self, epoch) if epoch < 2 else 1 / 0)
    assert train_here(workspace, sources, spec, "cuda:0")[1].state == "failed"
    monkeypatch.undo()
    run, outcome = train_here(workspace, sources, spec, "cuda:0")
    assert (outcome.state, run.read("environment")[-1]["captured"]) == ("finished", True)
    assert "Resuming after epoch 2" in run.log_file.read_text()


@pytest.mark.parametrize("part", ["ssrl", "hiw-sysu"])
def test_the_full_size_step_fits_a_16_gb_card(part):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, 14.5 * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        spec, feed, step = assembled(part, "paper")
        tuned = step_for(spec, feed, step)
        assert tuned.fallback == ""
        assert all(tuned.advance().isfinite().all() for _ in feed.epoch(0, 0))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_tuned_step_trains_as_well_as_the_plain_one(generated):
    spec = spec_of("ssrl", "demo")
    tuned, plain = (
        fmean(trained_map(replace(spec, precision=precision, seed=seed), generated, CUDA) for seed in range(3))
        for precision in ("mixed", "fp32")
    )
    assert tuned > max(40, plain - 15)  # the demo's seeds differ by several points
