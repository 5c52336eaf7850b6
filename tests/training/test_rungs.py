"""Whole runs on a CPU that stands in for a card: which rung they take, what they remember, and what a crash costs."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from harness import HCT
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_pixels
from harness.kernels import launch
from harness.kernels.check import KERNELS
from harness.runtime.environment import machine_name
from harness.training import fallback, loop, remembered
from harness.training.capture import CaptureBroke
from harness.training.captured_embedding import CapturedEmbedding
from harness.training.ladder import ladder
from harness.training.rungs import CAPTURED, COMPILED, EAGER, FOLDED, lost_timing, timing_name
from harness.training.self_check import WrongStep
from harness.training.step import Step
from harness.workspace.records import RungTimes
from tests.helpers import (
    as_captured,
    awaken,
    random_batch,
    short_spec,
    small_network,
    small_recipe,
    train_here,
    wrapping,
)

pytestmark = pytest.mark.skipif(not launch.IS_INTERPRETED, reason="needs Triton's interpreter; test_gpu.py has these")
# Only its last stage is wide enough to fold, which keeps the interpreter quick.
TINY = {"backbone_width": 4, "image_height": 96, "image_width": 16, "people_per_batch": 3}


@pytest.fixture(scope="module")
def sources(manifest, tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=manifest)


@pytest.fixture
def card(monkeypatch):
    """Its clock is made up: a step takes 10 ms plain and 8 folded, and whatever is `planted` on top of that."""
    card = SimpleNamespace(timed=[], planted=0.0, options=[])

    def seconds_per_call(step, device, at_least):
        card.planted = 0.0
        step()
        card.timed.append(0.008 if step.swaps else 0.010)
        return card.timed[-1] + card.planted

    def inductor(function, options=()):
        card.options.extend(options)
        return wrapping(function)

    monkeypatch.setattr(fallback, "seconds_per_call", seconds_per_call)
    monkeypatch.setattr(loop, "may_compile", lambda *_: True)
    monkeypatch.setattr(loop, "is_long", lambda steps: True)
    monkeypatch.setattr(remembered, "inductor", inductor)
    monkeypatch.setattr(fallback, "choose_rung", partial(fallback.choose_rung, capture=as_captured))
    return card


@pytest.fixture
def train(workspace, sources):
    def call(seed=0):
        return train_here(workspace, sources, short_spec(sources, HCT(), seed, epochs=2, steps_per_epoch=1, **TINY))

    return call


def plant(monkeypatch, kernel, change):
    real = getattr(launch, kernel)
    monkeypatch.setattr(launch, kernel, lambda *given, **named: change(real(*given, **named)))


def rung_and_reason(run):
    assert run.status().state == "finished"
    environment = run.environments()[-1]
    assert (environment.fallback or "") in run.log_file.read_text()
    return environment.rung, environment.fallback or ""


def test_the_folded_rung_wins_once_for_each_card_and_method(card, train):
    assert rung_and_reason(train()[0]) == (FOLDED, "")
    assert card.timed == [0.008, 0.010]
    assert rung_and_reason(train(seed=1)[0]) == (FOLDED, "")
    assert len(card.timed) == 2


def test_another_torch_dataset_or_size_is_timed_apart(sources, monkeypatch):
    def name(spec):
        return timing_name(machine_name(torch.device("cpu")), spec)

    spec = short_spec(sources, HCT())
    assert name(replace(spec, method=HCT(margin=1), trial=2)) == name(spec)
    names = {
        name(spec),
        name(replace(spec, dataset="regdb")),
        name(short_spec(sources, HCT(), **TINY)),
        name(short_spec(sources)),
    }
    monkeypatch.setattr(torch, "__version__", "9")
    assert len({*names, name(spec)}) == 5


def test_a_slow_kernel_loses_the_timing_and_is_not_tried_again(card, train, monkeypatch):
    def slowly(result):
        card.planted += 0.004
        return result

    plant(monkeypatch, "normalise", slowly)
    expected = COMPILED, "folded: a step took 16.0 ms, against 10.0 ms when compiled and captured"
    assert rung_and_reason(train()[0]) == expected
    plant(monkeypatch, "product", lambda result: 1 / 0)
    assert rung_and_reason(train(seed=1)[0]) == expected


def test_a_wrong_kernel_is_named_and_costs_one_rung(card, train, monkeypatch):
    plant(monkeypatch, "variance_backward", lambda result: 1.01 * result)
    rung, reason = rung_and_reason(train()[0])
    assert rung == COMPILED
    assert reason.startswith("folded: the kernel variance_backward was off by 1.0% on a 128x")


def test_right_kernels_that_are_wrongly_joined_fail_the_check_of_the_whole_step(card, train, monkeypatch):
    monkeypatch.setattr("harness.kernels.operators.outer", lambda a, b: torch.zeros(a.shape[-1], b.shape[-1]))
    rung, reason = rung_and_reason(train()[0])
    assert rung == COMPILED
    assert reason.startswith("folded: the gradient of ")


def test_the_switches_that_doctor_chose_are_used_and_recorded(card, train, workspace, sources):
    machine = machine_name(torch.device("cpu"))
    switches = ("stem_on_cells", "combo_kernels")
    name = timing_name(machine, short_spec(sources, HCT(), **TINY))
    workspace.save_rung_times(
        name, RungTimes(machine=machine, seconds={FOLDED: 2, COMPILED: 1}, switches={COMPILED: switches})
    )
    environment = train()[0].environments()[-1]
    assert environment.rung == COMPILED
    assert environment.switches == switches
    assert card.options == ["combo_kernels"]
    assert card.timed == []


def crash_in_epoch_2(monkeypatch, rungs, run_of):
    set_epoch = Step.set_epoch

    def crashing(step, epoch):
        if epoch == 1 and (run_of().noted().rung or EAGER) in rungs:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        set_epoch(step, epoch)

    monkeypatch.setattr(Step, "set_epoch", crashing)


def test_a_crash_in_training_costs_one_rung_and_the_run_resumes(card, train, workspace, monkeypatch):
    crash_in_epoch_2(monkeypatch, [FOLDED], lambda: workspace.runs()[0])
    assert train()[1].state == "restart"
    run, _ = train()
    assert rung_and_reason(run) == (
        COMPILED,
        "folded: AcceleratorError: CUDA error: an illegal memory access was encountered",
    )
    assert [environment.rung for environment in run.environments()] == [FOLDED, COMPILED]
    assert "Resuming after epoch 1" in run.log_file.read_text()


def test_a_crash_on_every_rung_fails_the_run_and_is_held_against_none(card, train, workspace, monkeypatch):
    monkeypatch.setattr(loop, "is_long", lambda steps: False)
    crash_in_epoch_2(monkeypatch, [CAPTURED, EAGER], lambda: workspace.runs()[0])
    assert [train()[1].state for _ in range(2)] == ["restart", "failed"]
    assert workspace.runs()[0].noted().capture_faults == ()


def test_a_broken_capture_is_remembered_for_one_card_and_torch_and_not_for_ever(card, train, monkeypatch):
    known = []

    def breaking(*_, faults, announce, **__):
        known.append(faults)
        announce(CAPTURED)
        raise CaptureBroke("half-way")

    monkeypatch.setattr(fallback, "choose_rung", breaking)
    assert [train()[1].state for _ in range(2)] == ["restart"] * 2
    assert known == [{}, {CAPTURED: "CaptureBroke: half-way"}]
    for owner, name, value in (
        (remembered, "machine_name", lambda _: "another"),
        (remembered, "FAULTS_LAST", 0),
    ):
        monkeypatch.setattr(owner, name, value)
        train()
        assert known[-1] == {}


@pytest.mark.parametrize(
    ("seconds", "is_lost"),
    [
        ({FOLDED: 1, COMPILED: 2, CAPTURED: 0.5}, False),
        ({FOLDED: 2, COMPILED: 2}, True),
        ({FOLDED: 2, CAPTURED: 1}, True),
        ({FOLDED: 2}, False),
        ({COMPILED: 2}, False),
    ],
)
def test_the_folded_rung_is_timed_against_the_next_one_that_works(seconds, is_lost):
    assert bool(lost_timing(seconds)) == is_lost


def folded_step():
    method = HCT()
    recipe = small_recipe(method, people_per_batch=2)
    step = Step(awaken(small_network(method)), recipe, {}, [random_batch(recipe)], torch.float32)
    return step, ladder(step, wrapping, {})[0]


def changed(result, change):
    return (change(result[0]), *result[1:]) if isinstance(result, tuple) else change(result)


def with_one_wrong_element(tensor):
    tensor[(-1,) * tensor.ndim] += tensor.abs().max()
    return tensor


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_wrong_element_in_any_kernel_is_caught(kernel, monkeypatch):
    step, rung = folded_step()
    plant(monkeypatch, kernel, partial(changed, change=with_one_wrong_element))
    chosen = fallback.choose_rung(step, [rung], capture=as_captured)
    assert chosen.fallback.startswith(f"folded: the kernel {kernel} was off by")


def test_the_captured_embedding_follows_the_weights_and_takes_a_short_batch(monkeypatch):
    monkeypatch.setattr("harness.training.captured_embedding.batch_size", lambda *_: 4)
    step, rung = folded_step()
    embed = CapturedEmbedding(step, rung, as_captured, step)
    pixels = step.batch.pixels[-3:]
    before = embed(pixels, True)
    step()
    step.network.eval()
    for infrared in (False, True):
        torch.testing.assert_close(embed(pixels, infrared), embed_pixels(step.network, pixels, infrared))
    assert not torch.allclose(embed(pixels, True), before, atol=1e-3)


def test_an_embedding_that_holds_on_to_its_first_input_is_refused(monkeypatch):
    def frozen(work, beside):
        output = work()
        return lambda: output

    monkeypatch.setattr("harness.training.captured_embedding.batch_size", lambda *_: 4)
    step, rung = folded_step()
    with pytest.raises(WrongStep, match="its features were off"):
        CapturedEmbedding(step, rung, frozen, step)
    assert step.network.training


def test_an_embedding_that_cannot_be_captured_costs_no_rung():
    step, _ = folded_step()
    chosen = fallback.choose_rung(step, ladder(step, None, {}), capture=lambda work, beside: 1 / 0 if beside else work)
    assert chosen.rung == CAPTURED
    assert chosen.embed is None
    assert chosen.fallback == "captured embedding: division by zero"
