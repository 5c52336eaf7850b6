"""All of the tuned step that a CPU can run. tests/test_gpu.py has the rest."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.losses import distances
from harness.methods.ssrl import SSRL
from harness.runtime.precision import compute_dtype, computing_in
from harness.training.step import Step
from harness.training.tuning import CaptureBroke, inductor, tune
from tests.helpers import BASE, awaken, random_batch, small_network, small_recipe

METHODS = [SSRL(), HIW(), DEEN(), AGW(), replace(BASE, auxiliary="x"), HIW(triplet_positives="cross-modality")]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def step_of(method=BASE, dtype=torch.float32):
    recipe = small_recipe(method, people_per_batch=3)
    network = awaken(small_network(method, "regdb")).to(memory_format=torch.channels_last)
    return Step(network, recipe, method.loss_weights(), random_batch(recipe), dtype)


def as_is(function):
    return function


def warmed_up(step):
    """Like a capture, it takes steps of its own first."""
    step(), step()
    return step


class Uncapturable(TorchDispatchMode):
    """Notes each operation that would wait for the GPU, or copy to it from the host."""

    NAMES = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "lift_fresh", "repeat_interleave.Tensor")

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        indices = args[1] if str(function).startswith(("aten.index.", "aten.index_put")) else []
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        if by_mask or any(name in str(function) for name in self.NAMES):
            self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


@each_method
def test_no_step_waits_for_the_device(method):
    step = step_of(method)
    with Uncapturable() as watch:
        step.losses()
    assert watch.seen == []
    with watch:
        torch.tensor([1.0]).item()
    assert len(watch.seen) == 2


@pytest.mark.parametrize("method", METHODS[:4], ids=lambda method: method.name)
def test_each_pass_traces_as_one_graph_that_the_next_run_reuses(method):
    graphs = []

    def traced(function):
        return torch.compile(function, fullgraph=True, dynamic=False, backend=backend)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch._dynamo.reset()
    plain, step = step_of(method), step_of(method)
    step.passes = step.network.passes(traced)
    for one in (plain, step):
        torch.manual_seed(0)
        one()
    torch.testing.assert_close(step.tensors(), plain.tensors())
    compiled = len(graphs)
    reweighted = {"ssrl": SSRL(ial_weight=3.0), "hiw": HIW(shape_weight=0.3)}.get(method.name, method)
    later = step_of(reweighted)
    later.passes = later.network.passes(traced)
    later()
    assert len(graphs) == compiled > 0


@each_method
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_gives_the_same_losses_within_rounding(method, dtype):
    with torch.no_grad():
        plain, mixed = step_of(method).losses(), step_of(method, dtype).losses()
    torch.testing.assert_close(mixed, plain, rtol=0.1, atol=0.1)


def test_fp16_skips_a_step_whose_gradients_overflow_and_resumes_its_scale():
    step = step_of(dtype=torch.float16)
    step.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    before = [parameter.clone() for parameter in step.network.parameters()]
    start = step.snapshot()
    assert step().isfinite().all()
    assert all(map(torch.equal, before, step.network.parameters()))
    assert step.scaler.get_scale() == 2.0**39
    step.restore(start)
    assert step.scaler.get_scale() == 2.0**40


@pytest.mark.parametrize(("major", "dtype"), [(9, torch.bfloat16), (7, torch.float16), (6, torch.float32)])
def test_the_precision_is_one_that_the_card_supports(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert compute_dtype("mixed", torch.device("cuda")) == dtype
    assert compute_dtype("fp32", torch.device("cuda")) == torch.float32


def failing(_):
    raise RuntimeError("no luck")


def without_update(step):
    return step.losses


@pytest.mark.parametrize(
    ("compiler", "capture", "compiled", "captured", "reason"),
    [
        (as_is, warmed_up, True, True, ""),
        (lambda function: failing, warmed_up, False, False, "compiling failed: no luck"),
        (lambda f: lambda b: {n: 2 * t for n, t in f(b).items()}, warmed_up, False, False, "its losses were"),
        (as_is, failing, True, False, "capturing failed: no luck"),
        (as_is, without_update, True, False, "its update"),
    ],
)
def test_tuning_falls_back_says_why_and_leaves_no_trace(compiler, capture, compiled, captured, reason):
    plain, step = step_of(DEEN()), step_of(DEEN())
    tuned = tune(step, compiler=compiler, capture=capture)
    assert (tuned.compiled, tuned.captured, bool(tuned.fallback)) == (compiled, captured, not captured)
    assert reason in tuned.fallback
    for advance in (plain, tuned.advance):
        torch.manual_seed(1)
        advance()
    torch.testing.assert_close(step.tensors(), plain.tensors(), rtol=0, atol=0)


def test_a_capture_that_broke_is_not_tried_again():
    def breaking(_):
        raise CaptureBroke("half-way")

    with pytest.raises(CaptureBroke):
        tune(step_of(), compiler=as_is, capture=breaking)
    assert tune(step_of(), compiler=as_is, capture=breaking, known_fault="half-way").fallback == "half-way"


def test_compiled_losses_keep_their_fp32_gradients_under_autocast(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    points, gradients = (100 + torch.randn(6, 16)).requires_grad_(), []
    for function in (distances, inductor(distances)):
        with computing_in(torch.bfloat16, points.device):
            total = function(points).triu(1).sum()
        gradients += torch.autograd.grad(total, points)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS[:2], ids=lambda method: method.name)
def test_inductor_gives_the_same_update(method):
    torch._dynamo.reset()
    plain, step = step_of(method), step_of(method)
    tuned = tune(step, compiler=inductor, capture=warmed_up)
    assert tuned.fallback == ""
    torch.testing.assert_close(tuned.advance(), plain(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(step.network.state_dict(), plain.network.state_dict(), rtol=0.02, atol=2e-3)
