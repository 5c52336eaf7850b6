"""All of the compiled step that a CPU can run. test_gpu.py has the rest."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness import CAJ, DNS, HCT, PMT
from harness.evaluation.embedding import embed_pixels
from harness.kernels import swap
from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.losses import distances
from harness.methods.ssrl import SSRL
from harness.methods.ssrl import network as ssrl_network
from harness.runtime.precision import compute_dtype, computing_in
from harness.training import fallback
from harness.training.capture import CaptureBroke
from harness.training.ladder import inductor, ladder
from harness.training.rungs import CAPTURED, COMPILED, EAGER, FOLDED, STEM_ON_CELLS
from harness.training.step import Step
from tests.helpers import (
    BASE,
    as_captured,
    awaken,
    choose_unfolded,
    random_batch,
    small_network,
    small_recipe,
    wrapping,
)
from tests.kernels.assemble import recorded_launches

METHODS = [SSRL(), HIW(), DEEN(), AGW(), HCT(), CAJ(), DNS(), PMT()]
METHODS += [replace(BASE, auxiliary="x"), HIW(triplet_positives="cross-modality")]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def step_of(method=BASE, dtype=torch.float32):
    recipe = small_recipe(method, people_per_batch=3)
    network = awaken(small_network(method, "regdb")).to(memory_format=torch.channels_last)
    return Step(network, recipe, method.loss_weights(), [random_batch(recipe, draw=network.draw)], dtype)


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


@pytest.mark.parametrize("method", METHODS[:8], ids=lambda method: method.name)
def test_each_pass_traces_as_one_graph_that_the_next_run_reuses(method):
    graphs = []

    def traced(function):
        return torch.compile(function, fullgraph=True, dynamic=False, backend=backend)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch._dynamo.reset()
    plain = step_of(method)
    step = step_of(method)
    step.compile_with(traced)
    for advance in (plain, step):
        torch.manual_seed(0)
        advance()
    torch.testing.assert_close(step.tensors(), plain.tensors())
    compiled = len(graphs)
    reweighted = {"ssrl": SSRL(ial_weight=3.0), "hiw": HIW(shape_weight=0.3)}.get(method.name, method)
    later = step_of(reweighted)
    later.compile_with(traced)
    later()
    assert len(graphs) == compiled > 0


@pytest.mark.parametrize(
    "method",
    [HIW(), AGW(), *(pytest.param(kind(), marks=pytest.mark.slow) for kind in (SSRL, DEEN, HCT, CAJ, DNS))],
    ids=lambda method: method.name,
)
def test_every_resnet_traces_whole_when_folded_and_apart_from_its_plain_code(method):
    """Each graph is only noted, so that no kernel has to be interpreted."""
    chains = []

    def backend(graph, inputs):
        parts = [part for part in graph.modules() if isinstance(part, torch.fx.GraphModule)]
        chains.append(sum("chain_forward" in str(node.target) for part in parts for node in part.graph.nodes))
        return graph.forward

    torch._dynamo.reset()
    step = step_of(method, swap.PRECISION)
    most_chains = {}
    for rung in ladder(step, partial(torch.compile, fullgraph=True, dynamic=False, backend=backend), {})[:2]:
        chains.clear()
        step.compile_with(rung.compiler, rung.swaps)
        with recorded_launches(), torch.no_grad():
            step.losses()
        most_chains[rung.name] = max(chains)
    assert most_chains == {FOLDED: 1 if method.name in ("hiw", "deen") else 2, COMPILED: 0}


def test_every_number_of_stripes_shares_one_compiled_trunk():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    traced = partial(torch.compile, dynamic=False, backend=backend)
    torch._dynamo.reset()
    for stripes in (2, 4):
        step = step_of(replace(BASE, stripes=stripes))
        step.compile_with(traced)
        step()
    assert sum("conv2d" in graph.code for graph in graphs) == 1


@each_method
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_gives_the_same_losses_within_rounding(method, dtype):
    with torch.no_grad():
        plain = step_of(method).losses()
        mixed = step_of(method, dtype).losses()
    torch.testing.assert_close(mixed, plain, rtol=0.1, atol=0.1)


def test_fp16_skips_a_step_whose_gradients_overflow_and_resumes_its_scale():
    step = step_of(dtype=torch.float16)
    step.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    before = [parameter.clone() for parameter in step.network.parameters()]
    start = step.snapshot()
    assert step().isfinite().all()
    assert all(map(torch.equal, before, step.network.parameters(), strict=True))
    assert step.scaler.get_scale() == 2.0**39
    step.restore(start)
    assert step.scaler.get_scale() == 2.0**40


@pytest.mark.parametrize(("major", "dtype"), [(9, torch.bfloat16), (7, torch.float16), (6, torch.float32)])
def test_the_precision_is_one_that_the_card_supports(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert compute_dtype("mixed", torch.device("cuda")) == dtype
    assert compute_dtype("fp32", torch.device("cuda")) == torch.float32


def failing(*_):
    raise RuntimeError("no luck")


def without_update(step, beside):
    return step.losses


def doubling(function):
    return lambda batch: {name: 2 * term for name, term in function(batch).items()}


@pytest.mark.parametrize(
    ("compiler", "capture", "rung", "reason"),
    [
        (wrapping, as_captured, COMPILED, ""),
        (None, as_captured, CAPTURED, ""),
        (lambda function: failing, as_captured, CAPTURED, "compiled and captured: no luck"),
        (doubling, as_captured, CAPTURED, "compiled and captured: its losses were"),
        (wrapping, failing, EAGER, "compiled and captured: no luck; captured: no luck"),
        (wrapping, without_update, EAGER, "captured: the gradient of the whole network was off"),
    ],
)
def test_a_step_falls_back_one_rung_says_why_and_leaves_no_trace(compiler, capture, rung, reason):
    plain = step_of(DEEN())
    step = step_of(DEEN())
    chosen = choose_unfolded(step, compiler, capture)
    assert chosen.rung == rung
    assert bool(chosen.fallback) == bool(reason)
    assert reason in chosen.fallback
    for advance in (plain, chosen.advance):
        torch.manual_seed(1)
        advance()
    torch.testing.assert_close(step.tensors(), plain.tensors(), rtol=0, atol=0)


def test_a_step_that_is_only_captured_keeps_its_streams(monkeypatch):
    forked = []

    def in_turn(function, calls):
        forked.append(1)
        return [function(*arguments) for arguments in calls]

    monkeypatch.setattr(ssrl_network, "side_by_side", in_turn)
    chosen = choose_unfolded(step_of(), lambda function: failing)
    forked.clear()
    chosen.advance()
    assert chosen.rung == CAPTURED
    assert forked == [1]


def test_a_capture_that_broke_names_its_rung_and_only_that_one_is_skipped():
    def breaking(*_):
        raise CaptureBroke("half-way")

    announced = []
    with pytest.raises(CaptureBroke):
        choose_unfolded(step_of(), wrapping, breaking, announce=announced.append)
    chosen = choose_unfolded(step_of(), failing, faults={announced[-1]: "half-way"})
    assert chosen.rung == CAPTURED
    assert chosen.fallback == "compiled and captured: half-way"


def test_an_error_that_leaves_cuda_unusable_is_not_blamed_on_the_rungs_below(monkeypatch):
    monkeypatch.setattr(fallback, "synchronize", failing)
    announced = []
    with pytest.raises(RuntimeError, match="no luck"):
        choose_unfolded(step_of(), lambda function: failing, announce=announced.append)
    assert announced == [COMPILED]


def test_a_step_that_cannot_be_checked_is_captured_but_never_compiled(monkeypatch):
    monkeypatch.setattr("harness.training.self_check.ROUNDING_FACTOR", 1e9)
    chosen = choose_unfolded(step_of(), wrapping)
    assert chosen.rung == CAPTURED
    assert chosen.fallback.startswith("compiled and captured: it cannot be checked, because rounding alone moves")
    assert choose_unfolded(step_of(), None, without_update).rung == EAGER


@each_method
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_casting_all_weights_at_once_gives_autocasts_steps_bit_for_bit(method, dtype):
    plain = step_of(method, dtype)
    step = step_of(method, dtype)
    step.compile_with(wrapping)
    assert len(step.half_weights.copies) > (1 if method.name == "pmt" else 15)
    for advance in (plain, step):
        torch.manual_seed(0)
        advance()
        advance()
    torch.testing.assert_close(step.tensors(), plain.tensors(), rtol=0, atol=0)


def test_two_passes_gradients_add_up_as_in_one_backward_pass():
    step = step_of(HIW())
    network = step_of(HIW()).network
    step.losses()
    terms = {name: term for one_pass in network.passes() for name, term in one_pass(step.batch).items()}
    sum(HIW().loss_weights()[name] * term for name, term in terms.items()).backward()
    added = [parameter.grad for parameter in step.network.parameters()]
    torch.testing.assert_close(added, [parameter.grad for parameter in network.parameters()])


def test_fp32_is_not_tf32_and_the_callers_choice_returns():
    seen = []
    step = step_of()
    step.network.trunks.visible.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    step.network.trunks.visible.stem.conv1.weight.register_hook(lambda _: seen.append(torch.backends.cudnn.allow_tf32))
    step()
    embed_pixels(step.network, step.batch.pixels, False)
    assert seen == [False] * 3
    assert torch.backends.cudnn.allow_tf32


def test_compiled_losses_keep_their_fp32_gradients_under_autocast(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    points = (100 + torch.randn(6, 16)).requires_grad_()
    gradients = []
    for function in (distances, inductor(distances)):
        with computing_in(torch.bfloat16, points.device):
            total = function(points).triu(1).sum()
        gradients += torch.autograd.grad(total, points)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("method", METHODS[:8], ids=lambda method: method.name)
def test_inductors_code_passes_the_self_check(method, dtype):
    torch._dynamo.reset()
    step = step_of(method, dtype)
    # White noise gives every image the same features, and attention then has nothing but rounding to attend to.
    coarse = step.batch.pixels[:, ::8, ::8].repeat_interleave(8, dim=1).repeat_interleave(8, dim=2)
    step.batch.pixels.copy_(coarse)
    chosen = choose_unfolded(step, inductor)
    assert chosen.fallback == ""
    assert chosen.rung == COMPILED


@pytest.mark.slow
@pytest.mark.parametrize("method", [SSRL(), HIW(), AGW()], ids=lambda method: method.name)
def test_inductors_code_around_our_kernels_passes_the_self_check(method):
    torch._dynamo.reset()
    step = step_of(method, swap.PRECISION)
    folded = ladder(step, inductor, {FOLDED: (STEM_ON_CELLS,)})[0]
    chosen = fallback.choose_rung(step, [folded], capture=as_captured)
    assert chosen.fallback == ""
    assert chosen.rung == FOLDED
