"""Any current recipe: against torch's own optimizers and schedulers, and through a stop."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.optim import lr_scheduler
from torchvision.models.resnet import Bottleneck, ResNet

import harness
from harness import AGW, InputError, ParameterGroup, Recipe
from harness.data.augment import augment, draw_augmentations
from harness.data.sources import Sources
from harness.methods.agw.network import AGWNetwork
from harness.spec.run import RunSpec
from harness.training.assemble import assemble
from harness.training.rungs import CAPTURED
from harness.training.self_check import SelfCheck, WrongStep
from harness.training.step import Step
from harness.workspace.store import Workspace
from tests.helpers import choose_unfolded, random_batch, short_spec, small_network, small_recipe, train_here
from tests.training.test_fallback import Uncapturable
from tests.training.test_self_check import planted, verify, with_gradient_times

CURRENT = {"optimizer": "adamw", "learning_rate": 0.01, "schedule": "cosine", "schedule_by": "step", "warmup_epochs": 1}


@dataclass(frozen=True, kw_only=True)
class Remembering(AGW):
    name = "remembering"
    revision = 1

    def build(self, setup):
        return RememberingNetwork(self, setup)


class RememberingNetwork(AGWNetwork):
    """Its loss depends on the epoch, the cameras, and a memory bank that is no part of its weights."""

    def __init__(self, method, setup):
        super().__init__(method, setup)
        self.by_camera = torch.nn.Embedding(setup.cameras, 1)
        self.register_buffer("memory", torch.zeros(setup.images), persistent=False)
        self.register_buffer("seen", torch.zeros(setup.images))

    def loss_terms(self, batch):
        pull = (self.by_camera(batch.cameras)[:, 0] - self.memory[batch.indices]).square().mean()
        return super().loss_terms(batch) | {"memory": pull * (1 + batch.epoch)}

    def after_update(self, batch):
        self.memory.index_add_(0, batch.indices, self.by_camera(batch.cameras)[:, 0])
        self.seen.index_add_(0, batch.indices, torch.ones_like(batch.indices, dtype=torch.float32))


@pytest.fixture(scope="module")
def sources(manifest, tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=manifest)


@given(st.integers(2, 5), st.integers(1, 9), st.integers(1, 7), st.sampled_from(["step", "cosine", "one-cycle"]))
def test_schedules_are_torchs_at_every_step(warmup, more, steps, schedule):
    recipe = Recipe(
        epochs=warmup + more, warmup_epochs=warmup, schedule=schedule, schedule_by="step", decay_epochs=(warmup + 1,),
        decay_factor=0.5, final_rate_factor=0.004,
    )  # fmt: skip
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    rise = warmup * steps
    total = recipe.epochs * steps
    if schedule == "one-cycle":
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total, pct_start=rise / total, final_div_factor=10)
    else:
        if schedule == "cosine":
            after = lr_scheduler.CosineAnnealingLR(optimizer, total - rise, 0.0004)
        else:
            after = lr_scheduler.MultiStepLR(optimizer, [steps], 0.5)
        linear = lr_scheduler.LinearLR(optimizer, 1 / rise, total_iters=rise - 1)
        scheduler = lr_scheduler.SequentialLR(optimizer, [linear, after], [rise])
    for now in range(total):
        assert recipe.learning_rate_at(*divmod(now, steps), steps) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if now + 1 < total:
            scheduler.step()
    by_epoch = replace(recipe, schedule_by="epoch")
    assert {by_epoch.learning_rate_at(1, step, steps) for step in range(steps)} == {recipe.learning_rate_at(1)}


def test_adamw_with_groups_is_torchs():
    groups = (ParameterGroup("*.bias neck.norm.*", weight_decay=0), ParameterGroup("backbone.stems.*", rate_factor=0))
    recipe = small_recipe(AGW(), optimizer="adamw", learning_rate=1e-3, warmup_epochs=0, backbone_rate_factor=0.5)
    recipe = replace(recipe, parameter_groups=groups, weight_decay=20, betas=(0.8, 0.9))
    ours = small_network(AGW())
    plain = small_network(AGW())
    batch = random_batch(recipe)
    step = Step(ours, recipe, {}, [batch], torch.float32)
    listed = []
    for name, parameter in plain.named_parameters():
        is_free = name.endswith(".bias") or name.startswith("neck.norm")
        if name.startswith("neck"):
            factor = 1
        elif "stems" in name and not is_free:
            factor = 0
        else:
            factor = 0.5
        listed.append({"params": [parameter], "lr": 1e-3 * factor, "weight_decay": 0 if is_free else 20})
    optimizer = torch.optim.AdamW(listed, betas=(0.8, 0.9))
    for _ in range(3):
        step()
        for source, target in zip(ours.parameters(), plain.parameters(), strict=True):
            target.grad = source.grad  # Adam would blow up the rounding in gradients that are nearly zero
        optimizer.step()
    torch.testing.assert_close(dict(ours.named_parameters()), dict(plain.named_parameters()), atol=1e-6, rtol=1e-5)
    with pytest.raises(InputError, match=r"'head\.\*' names no parameter.*backbone"):
        Step(ours, replace(recipe, parameter_groups=(ParameterGroup("head.*"),)), {}, [batch], torch.float32)


def test_channel_exchange_copies_one_channel_of_visible_images_and_leaves_the_other_draws_alone():
    recipe = Recipe(image_height=16, image_width=16, channel_exchange_probability=0.6)
    drawn = draw_augmentations(recipe, 64 * 200, np.random.default_rng(0))
    plain = draw_augmentations(replace(recipe, channel_exchange_probability=0), 64 * 200, np.random.default_rng(0))
    visible, infrared = drawn[:, -1].reshape(200, 2, 32).swapaxes(0, 1)
    assert np.array_equal(drawn[:, :-1], plain)
    assert set(infrared.flat) == {-1}
    assert np.bincount(visible.ravel() + 1) / visible.size == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.02)
    pixels = torch.randint(256, (64, 16, 16, 3), dtype=torch.uint8)
    exchanged = augment(pixels, torch.from_numpy(drawn[:64]))
    before = augment(pixels, torch.from_numpy(plain[:64]))
    for image, original, channel in zip(exchanged, before, drawn[:64, -1], strict=True):
        assert torch.equal(image, original if channel < 0 else original[[channel] * 3])


def test_a_batch_knows_its_epoch_and_each_images_index_and_camera(generated):
    dataset = generated.dataset("sysu")
    recipe = small_recipe(AGW())
    spec = RunSpec(method=Remembering(), recipe=recipe, dataset="sysu", data="")
    images = generated.images("sysu", recipe)
    feed, step = assemble(spec, dataset, images, None, torch.device("cpu"))
    next(feed.epoch(0, 7))
    batch = feed.batches[0]
    train = dataset.split(1).train
    shots = [train[index] for index in batch.indices]
    assert int(batch.epoch) == 7
    assert len(step.network.memory) == len(train)
    assert step.network.by_camera.num_embeddings == 6
    assert np.array_equal(batch.pixels, images[shots])
    assert ["124536"[camera] for camera in batch.cameras] == [dataset.shots[shot].camera for shot in shots]


def test_a_current_recipe_resumes_exactly_and_its_weights_load(sources, workspace, tmp_path, monkeypatch):
    spec = short_spec(sources, Remembering(), **CURRENT, channel_exchange_probability=0.5)
    unbroken, _ = train_here(Workspace(tmp_path / "unbroken"), sources, spec)
    set_epoch = Step.set_epoch
    with monkeypatch.context() as patch:
        patch.setattr(Step, "set_epoch", lambda self, epoch: set_epoch(self, epoch) if epoch < 2 else 1 / 0)
        assert train_here(workspace, sources, spec)[1].state == "failed"
    resumed, _ = train_here(workspace, sources, spec)
    assert "Resuming after epoch 2" in resumed.log_file.read_text()
    torch.testing.assert_close(load_file(resumed.weights_file), load_file(unbroken.weights_file), rtol=0, atol=0)
    assert harness.load_model(resumed.weights_file).network.seen.sum() == 9 * spec.recipe.batch_size
    assert resumed.history()[-1].learning_rate == pytest.approx(0.01 * (1 + np.cos(np.pi * 5 / 6)) / 2)


def test_it_can_be_captured_and_a_fault_in_it_is_caught(sources):
    spec = short_spec(sources, Remembering(), **CURRENT, channel_exchange_probability=0.5, people_per_batch=3)
    images = sources.images("manifest", spec.recipe)
    feed, step = assemble(spec, sources.dataset("manifest"), images, None, torch.device("cpu"), dtype=torch.bfloat16)
    next(feed.epoch(0, 0))
    start = step.snapshot()
    assert choose_unfolded(step, None).rung == CAPTURED
    torch.testing.assert_close(step.snapshot().tensors, start.tensors, rtol=0, atol=0)
    with Uncapturable() as watch:
        step()
    assert watch.seen == []
    step.restore(start)
    check = SelfCheck(step)
    with planted(check, "backbone", with_gradient_times(2)), pytest.raises(WrongStep, match="gradient"):
        verify(check)
    step.network.after_update = lambda batch: None
    with pytest.raises(WrongStep, match="running statistics"):
        verify(check)


@pytest.mark.slow
def test_another_backbone_is_loaded_and_named_by_its_content_wherever_it_lies(manifest, workspace, cli, tmp_path):
    def planned(file, blocks="1+1+2+1"):
        sizes = ("epochs=1", "steps_per_epoch=1", "image_height=32", "image_width=16", "learning_rate=1e-9")
        changes = []
        for change in (*sizes, f"backbone={file}", f"backbone_blocks={blocks}"):
            changes += ["--set", change]
        return ("ssrl/table4", "--row", "Shared Branch", "--dataset", manifest, "--device", "cpu", *changes)

    weights = ResNet(Bottleneck, [1, 1, 2, 1]).state_dict()
    for folder in "ab":
        (tmp_path / folder).mkdir()
        save_file(weights, tmp_path / folder / "r17.safetensors")
    wrong = cli("run", *planned("a/r17.safetensors", "1+1+1+1"))
    assert wrong.code == 2
    assert "at layer3. It has more blocks" in wrong.err
    assert workspace.runs() == []
    assert cli("run", *planned("a/r17.safetensors")).code == 0
    trained = load_file(workspace.runs()[0].weights_file)["trunks.shared.stages.2.1.conv2.weight"]
    torch.testing.assert_close(trained, weights["layer3.1.conv2.weight"])
    assert "1 run: 1 finished" in cli("plan", *planned("b/r17.safetensors")).out
    save_file(ResNet(Bottleneck, [1, 1, 2, 1]).state_dict(), tmp_path / "b/r17.safetensors")
    assert "the pretrained weights changed" in cli("plan", *planned("b/r17.safetensors")).out
