"""Adam, clipping, accumulation, frozen parameters, the hook between epochs, and a start from an earlier stage."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn

from harness import InputError, Method, Network, Recipe
from harness.data.augment import normalise
from harness.data.sources import Sources
from harness.spec.method import earlier_stages
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch
from harness.training.rungs import CAPTURED, COMPILED
from harness.training.step import Step
from tests.helpers import choose_unfolded, random_batch, short_spec, train_here, wrapping

TINY = Recipe(image_height=16, image_width=16, people_per_batch=2, images_per_person=2, backbone_rate_factor=1)


class Shallow(Network):
    def __init__(self, classes=16, images=1):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 16, 4, 4, bias=False), nn.BatchNorm2d(16))
        self.classifier = nn.Linear(16, classes)
        self.register_buffer("bank", torch.zeros(images, 16))

    def embed(self, images, infrared):
        return self.body(images).relu().mean(dim=(2, 3))

    def loss_terms(self, batch):
        logits = self.classifier(self.embed(batch.images(), False))
        return {"identity": nn.functional.cross_entropy(logits, batch.labels)}


class Banking(Shallow):
    def before_epoch(self, epoch, training_set):
        self.bank.lerp_(training_set.embed(self.embed) + torch.rand(()), 0.5)

    def loss_terms(self, batch):
        pull = (self.embed(batch.images(), False) - self.bank[batch.indices]).square().mean()
        return super().loss_terms(batch) | {"pull": pull}


@dataclass(frozen=True)
class Staged(Method):
    name = "staged-in-a-test"
    stage: int = 1
    identity_weight: float = 1

    def earlier_stage(self):
        return Staged(self.stage - 1) if self.stage != 1 else None

    def loss_weights(self):
        return {"identity": self.identity_weight}

    def build(self, setup):
        return Banking(setup.classes, setup.images)


@pytest.fixture(scope="module")
def sources(manifest, tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=manifest)


def assembled(sources, method, **changes):
    spec = short_spec(sources, method, **changes)
    images = sources.images("manifest", spec.recipe)
    return assemble(spec, sources.dataset("manifest"), images, None, torch.device("cpu"))


@pytest.mark.parametrize("batches", [1, 3])
@pytest.mark.parametrize("longest", [0, 0.05])
def test_adam_with_clipping_and_accumulation_is_the_plain_loops(batches, longest):
    recipe = replace(TINY, optimizer="adam", learning_rate=0.01, warmup_epochs=0, weight_decay=0.1)
    recipe = replace(recipe, max_gradient_norm=longest, batches_per_step=batches)
    ours = Shallow()
    plain = deepcopy(ours)
    given = [random_batch(recipe) for _ in range(batches)]
    for number, batch in enumerate(given):
        batch.pixels.floor_divide_(number + 1)
    step = Step(ours, recipe, {}, given, torch.float32)
    optimizer = torch.optim.Adam(plain.parameters(), 0.01, weight_decay=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        losses = [plain.loss_terms(batch)["identity"] / batches for batch in given]
        sum(losses).backward()
        if longest:
            assert nn.utils.clip_grad_norm_(plain.parameters(), longest) > longest
        optimizer.step()
        assert step()[0].item() == pytest.approx(sum(losses).item(), rel=1e-4)
    torch.testing.assert_close(dict(ours.named_parameters()), dict(plain.named_parameters()), rtol=1e-4, atol=1e-5)


def test_accumulating_takes_the_same_batches_in_fewer_steps(sources):
    def pixels(feed):
        return torch.cat([batch.pixels.clone() for _ in feed.epoch(0, 0) for batch in feed.batches])

    one_each = assembled(sources, Staged(), steps_per_epoch=6).feed
    three_each = assembled(sources, Staged(), steps_per_epoch=2, batches_per_step=3).feed
    assert torch.equal(pixels(one_each), pixels(three_each))
    assert not torch.equal(pixels(one_each), pixels(assembled(sources, Staged(2), steps_per_epoch=6).feed))
    assert Recipe(batches_per_step=4).steps(22_258, 11_909) == 174  # 22,258 / (4 * 32), rounded up


def test_what_is_frozen_keeps_its_weights_and_its_statistics():
    network = Shallow()
    before = deepcopy(network.state_dict())
    step = Step(network, replace(TINY, frozen="body.*"), {}, [random_batch(TINY)], torch.float32)
    for epoch in range(2):
        step.set_epoch(epoch)
        step()
    changed = [name for name, tensor in network.state_dict().items() if not torch.equal(tensor, before[name])]
    assert changed == ["classifier.weight", "classifier.bias"]


@pytest.mark.parametrize(("frozen", "words"), [("bodi.*", "names no parameter"), ("*", "nothing to train")])
def test_a_wrong_pattern_is_refused(frozen, words):
    with pytest.raises(InputError, match=words):
        Step(Shallow(), replace(TINY, frozen=frozen), {}, [random_batch(TINY)], torch.float32)


def test_the_hook_gets_every_training_image_in_the_order_of_a_batchs_indices(sources, monkeypatch):
    feed, step = assembled(sources, Staged())
    seen = []
    monkeypatch.setattr(
        Banking, "before_epoch", lambda self, epoch, given: seen.extend([given, given.embed(self.embed)])
    )
    before_epoch(feed, step, 0, 0)
    training_set, features = seen
    assert step.network.training
    assert len(features) == len(sources.dataset("manifest").split(1).train)
    next(feed.epoch(0, 0))
    batch = step.batch
    assert torch.equal(training_set.labels[batch.indices], batch.labels)
    assert torch.equal(training_set.cameras[batch.indices], batch.cameras)
    assert training_set.infrared[batch.indices].tolist() == [False] * 16 + [True] * 16
    torch.testing.assert_close(features[batch.indices], step.network.eval().embed(normalise(batch.pixels), False))


@pytest.mark.parametrize("name", ["bank", "counter"])
def test_a_hook_that_a_captured_step_would_not_follow_is_refused(sources, monkeypatch, name):
    monkeypatch.setattr(Banking, "before_epoch", lambda self, epoch, given: setattr(self, name, self.bank + 1))
    with pytest.raises(InputError, match=f"gave {name} a new value"):
        before_epoch(*assembled(sources, Staged()), 0, 0)


@pytest.mark.parametrize("compiler", [None, wrapping])
def test_all_of_it_passes_the_self_check(sources, compiler):
    changes = {"optimizer": "adam", "max_gradient_norm": 0.1, "batches_per_step": 2, "frozen": "body.1.*"}
    feed, step = assembled(sources, Staged(), **changes)
    before_epoch(feed, step, 0, 0, is_brief=True)
    next(feed.epoch(0, 0))
    chosen = choose_unfolded(step, compiler)
    assert chosen.fallback == ""
    assert chosen.rung == (COMPILED if compiler else CAPTURED)
    assert not step.network.body[1].training


def two_stages(sources, **changes):
    first = short_spec(sources, Staged(1), optimizer="adam")
    return first, replace(short_spec(sources, Staged(2), optimizer="adam", **changes), earlier_group=first.group)


def test_a_stage_starts_from_the_weights_of_the_one_before(sources, workspace):
    first, second = two_stages(sources, frozen="body.*")
    assert "whose state is pending" in train_here(workspace, sources, second)[1].reason
    earlier, _ = train_here(workspace, sources, first)
    later, outcome = train_here(workspace, sources, second)
    assert outcome.state == "finished"
    assert later.features_file.read_bytes() == earlier.features_file.read_bytes()
    assert later.result().untrained == {}


def test_a_stage_shares_the_collapse_of_the_one_before(sources, workspace, monkeypatch):
    first, second = two_stages(sources)
    monkeypatch.setattr(Banking, "embed", lambda self, images, infrared: self.body(0 * images).mean(dim=(2, 3)) + 1)
    assert train_here(workspace, sources, first)[1].state == "collapsed"
    outcome = train_here(workspace, sources, second)[1]
    assert outcome.state == "collapsed"
    assert first.id in outcome.reason


@pytest.mark.parametrize(("weight", "state"), [(0, "finished"), (1e-9, "collapsed")])
def test_an_identity_loss_of_no_weight_is_not_watched(sources, workspace, monkeypatch, weight, state):
    monkeypatch.setattr("harness.training.health.GRACE_STEPS", 1)
    spec = short_spec(sources, Staged(identity_weight=weight), warmup_epochs=0, learning_rate=1e-4)
    assert train_here(workspace, sources, spec)[1].state == state


def test_earlier_weights_with_no_place_are_refused_and_new_layers_stay():
    weights = Shallow().state_dict()
    wider = Shallow()
    wider.extra = nn.Linear(1, 1)
    wider.start_from(weights)
    assert torch.equal(wider.classifier.weight, weights["classifier.weight"])
    with pytest.raises(InputError, match=r"no place for its earlier stage's classifier\.weight"):
        Shallow(classes=3).start_from(weights)


def test_stages_without_a_first_are_refused():
    assert earlier_stages(Staged(3)) == [Staged(1), Staged(2)]
    with pytest.raises(InputError, match="over 10 stages"):
        earlier_stages(Staged(0))


def test_a_first_stage_draws_what_a_method_of_one_stage_always_has(sources):
    expected = np.random.default_rng([5, 7])
    expected.integers(2**62)
    assert assembled(sources, Staged()).feed.seeded(5, 7).random() == expected.random()
