"""The compiled step on a real GPU: `pytest -m gpu`. These need no dataset, pretrained weights, network or MLflow."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import is_fake

from harness.bench.models import spec_of
from harness.bench.steps import noise_for, trained_map
from harness.data.pixels import Pixels
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_pixels
from harness.kernels import launch
from harness.methods.ssrl.network import SSRLNetwork
from harness.planning.catalog import Catalog
from harness.runtime.gpus import survey
from harness.spec.profiles import recipe_for
from harness.spec.run import RunSpec
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch
from harness.training.fallback import choose_rung
from harness.training.ladder import inductor, ladder
from harness.training.rungs import CAPTURED, COMPILED, EAGER, FOLDED
from harness.training.step import Step
from tests.helpers import PROJECT, awaken, short_spec, train_here

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


def assembled(part, profile="demo", dtype=None):
    spec = spec_of(part, profile)
    spec = replace(spec, recipe=replace(spec.recipe, steps_per_epoch=4))
    feed, step = assemble(spec, *noise_for(spec), CUDA, dtype=dtype)
    awaken(step.network)
    return feed, step


def step_for(feed, step, compiler=inductor, rungs=(COMPILED, CAPTURED)):
    next(feed.epoch(0, 0))
    return choose_rung(step, [rung for rung in ladder(step, compiler, {}) if rung.name in rungs])


def flat(step):
    return torch.cat([parameter.detach().flatten() for parameter in step.network.parameters()])


def first_step(feed, step, advance, epoch=0):
    before = flat(step)
    step.set_epoch(epoch)
    next(feed.epoch(0, epoch))
    return advance().clone(), flat(step) - before


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb", "deen", "agw", "hct", "caj", "dns", "pmt"])
@pytest.mark.parametrize("rung", [FOLDED, COMPILED, CAPTURED])
def test_choosing_a_rung_leaves_no_trace_and_matches_the_plain_step(part, rung):
    feed, step = assembled(part)
    before = step.snapshot()
    chosen = step_for(feed, step, rungs=[rung])
    assert chosen.fallback == ""
    assert chosen.rung == (EAGER if (part, rung) == ("pmt", FOLDED) else rung)
    torch.testing.assert_close(step.snapshot().tensors, before.tensors, rtol=0, atol=0)

    plain_feed, plain = assembled(part, dtype=torch.float32)
    eager_feed, eager = assembled(part)
    # A later epoch has another batch and learning rate than the ones captured, so neither can have been frozen in.
    losses, update = first_step(feed, step, chosen.advance, epoch=2)
    expected, plain_update = first_step(plain_feed, plain, plain, epoch=2)
    _, eager_update = first_step(eager_feed, eager, eager, epoch=2)
    torch.testing.assert_close(losses, expected, rtol=0.1, atol=0.1)
    rounding = (eager_update - plain_update).norm()  # what mixed precision alone does to this model
    assert (update - plain_update).norm() <= 2 * rounding + 0.05 * plain_update.norm()
    assert update.norm().item() == pytest.approx(plain_update.norm().item(), rel=0.25)


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb"])
def test_in_fp32_the_graph_takes_the_plain_steps(part):
    feed, step = assembled(part, dtype=torch.float32)
    plain_feed, plain = assembled(part, dtype=torch.float32)
    chosen = step_for(feed, step)
    assert chosen.fallback == ""
    losses, update = first_step(feed, step, chosen.advance, 1)
    expected, plain_update = first_step(plain_feed, plain, plain, 1)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=1e-3)
    assert (update - plain_update).norm() <= 0.03 * plain_update.norm()


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb"])
def test_captured_fp16_steps_move_every_weight(part):
    feed, step = assembled(part, dtype=torch.float16)
    chosen = step_for(feed, step)
    before = step.snapshot().tensors
    losses = torch.stack([chosen.advance().clone() for epoch in range(4) for _ in feed.epoch(0, epoch)])
    assert chosen.rung == COMPILED
    assert losses.isfinite().all()
    after = step.snapshot().tensors
    trained = [name for name, parameter in step.network.named_parameters() if parameter.requires_grad]
    assert [name for name in trained if torch.equal(before[name], after[name]) and name.endswith("weight")] == []
    assert step.scaler.get_scale() >= 1


def test_without_a_compiler_the_step_is_still_captured():
    def lacking(function):
        return lambda *_: 1 / 0

    feed, step = assembled("ssrl")
    chosen = step_for(feed, step, compiler=lacking)
    assert chosen.rung == CAPTURED
    assert chosen.advance().isfinite().all()


def slowly(out):
    torch.cuda._sleep(10**7)
    return out


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda out: 1.05 * out, "the kernel product was off"),
        (slowly, "a step took"),
    ],
    ids=["wrong", "slow"],
)
def test_a_planted_kernel_costs_one_rung(change, reason, monkeypatch):
    product = launch.product

    def planted(*given, **named):
        out = product(*given, **named)
        return out if is_fake(given[0]) else change(out)

    monkeypatch.setattr(launch, "product", planted)
    chosen = step_for(*assembled("hct"), rungs=[FOLDED, COMPILED])
    assert chosen.rung == COMPILED
    assert chosen.fallback.startswith(f"folded: {reason}")


@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb"])
def test_the_captured_embedding_follows_training_and_shares_its_memory_safely(part):
    feed, step = assembled(part)
    chosen = step_for(feed, step, rungs=[FOLDED])
    for epoch in range(3):
        step.set_epoch(epoch)
        assert all(chosen.advance().isfinite().all() for _ in feed.epoch(0, epoch))
        step.network.eval()
        for infrared in (False, True):
            features = chosen.embed(step.batch.pixels, infrared)
            due = embed_pixels(step.network, step.batch.pixels, infrared)
            assert (features - due).norm(dim=1).max() < 0.1


def test_this_gpu_is_found_usable_and_matched_with_nvidia_smis():
    gpu = survey()[0]
    assert gpu.fault == ""
    assert gpu.card.name == torch.cuda.get_device_name(0)


@pytest.mark.parametrize("resident", [True, False])
def test_images_beyond_two_gibibytes_are_the_right_ones(resident):
    array = np.zeros((13_500, 384, 144, 3), np.uint8)
    rows = np.array([0, 12_945, 12_946, 13_499])  # the second straddles byte 2**31
    array[rows] = np.random.default_rng(0).integers(256, size=array[rows].shape, dtype=np.uint8)
    pixels = Pixels(array, CUDA, resident=resident)
    assert rows[1] * array[0].nbytes < 2**31 < rows[2] * array[0].nbytes
    assert np.array_equal(pixels.take(pixels.rows(rows)).cpu(), array[rows])


def test_code_that_waits_for_the_gpu_trains_uncaptured_and_says_why(monkeypatch):
    score = SSRLNetwork.score

    def waiting(self, pooled, batch):
        return score(self, pooled, batch) if batch.labels.max().item() >= 0 else {}

    monkeypatch.setattr(SSRLNetwork, "score", waiting)
    feed, step = assembled("ssrl")
    chosen = step_for(feed, step)
    assert chosen.rung == EAGER
    assert "waits for the GPU" in chosen.fallback
    assert chosen.advance().isfinite().all()


def test_streamed_images_equal_resident_ones():
    array = np.random.default_rng(0).integers(256, size=(500, 96, 32, 3), dtype=np.uint8)
    rows = np.arange(500)[::-1].copy()
    taken = []
    for resident in (True, False):
        pixels = Pixels(array, CUDA, resident=resident)
        buffer = pixels.buffer(10)
        taken.append(torch.cat([pixels.take(batch, buffer).clone() for batch in pixels.rows(rows).split(10)]))
    assert torch.equal(*taken)
    assert np.array_equal(taken[0].cpu(), array[rows])


def test_a_run_resumes_into_a_captured_graph(manifest, workspace, monkeypatch):
    sources = Sources(workspace.cache.with_name("elsewhere"), manifest=manifest)
    spec = short_spec(sources)
    set_epoch = Step.set_epoch

    def stopping(step, epoch):
        if epoch == 2:
            raise OSError("not the rung's fault")
        set_epoch(step, epoch)

    monkeypatch.setattr(Step, "set_epoch", stopping)
    assert train_here(workspace, sources, spec, "cuda:0")[1].state == "failed"
    monkeypatch.undo()
    run, outcome = train_here(workspace, sources, spec, "cuda:0")
    assert outcome.state == "finished"
    assert run.environments()[-1].captured
    assert "Resuming after epoch 2" in run.log_file.read_text()


@pytest.mark.parametrize("part", ["ssrl", "hiw-sysu"])
@pytest.mark.parametrize("rung", [FOLDED, COMPILED])
def test_the_full_size_step_fits_a_16_gb_card(part, rung):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, 14.5 * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        feed, step = assembled(part, "paper")
        chosen = step_for(feed, step, rungs=[rung])
        assert chosen.fallback == ""
        assert chosen.rung == rung
        assert all(chosen.advance().isfinite().all() for _ in feed.epoch(0, 0))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_compiled_step_trains_as_well_as_the_plain_one(generated):
    spec = spec_of("ssrl", "demo")

    def mean_map(precision):
        return fmean(trained_map(replace(spec, precision=precision, seed=seed), generated, CUDA) for seed in range(3))

    compiled = mean_map("mixed")
    plain = mean_map("fp32")
    assert compiled > max(40, plain - 15)  # the demo's seeds differ by several points


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("rung", [FOLDED, COMPILED])
def test_a_stage_with_adam_clipping_and_prototypes_is_captured_and_follows_its_hook(stage, rung):
    method = Catalog([PROJECT / "examples/three_stages.py"]).artifacts["staged/table2"].row("Ours").method
    method = replace(method, stage=stage)
    recipe = replace(recipe_for(method, "regdb", "demo"), backbone_width=32)
    spec = RunSpec(method=method, recipe=recipe, dataset="regdb", data="")
    feed, step = assemble(spec, *noise_for(spec), CUDA)
    before_epoch(feed, step, 0, 0, is_brief=True)
    chosen = step_for(feed, step, rungs=[rung])
    assert chosen.fallback == ""
    assert chosen.rung == rung
    step.network.prototypes.zero_()
    assert chosen.advance()[-1].item() == pytest.approx(np.log(len(feed.sampler.identities)), rel=0.01)
