"""The folded modules against the plain ones in fp64: in Triton's interpreter, or in bf16 where there is a GPU."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchvision.models.resnet import Bottleneck

from harness.kernels import folding, launch, swap
from harness.kernels.check import KERNELS, checking_kernels
from harness.methods.hiw.interaction import Interaction
from harness.methods.hiw.wavelet import WaveletBranch
from harness.spec.method import Setup
from harness.spec.recipe import Recipe
from harness.training.bookkeeping import swapped

DEVICE = "cpu" if launch.IS_INTERPRETED else "cuda"
pytestmark = [] if launch.IS_INTERPRETED else pytest.mark.gpu


def shaken(module):
    """Leaves no norm at its initial values, which would hide a weight or a statistic that is left out."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine:
            nn.init.uniform_(layer.weight, 0.3, 1)
            nn.init.normal_(layer.bias, 0, 0.3)
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.5, 2)
    return module


def stage(before=64, inner=32, stride=1, blocks=2, shortcut=True):
    torch.manual_seed(0)
    skip = nn.Sequential(nn.Conv2d(before, 4 * inner, 1, stride, bias=False), nn.BatchNorm2d(4 * inner))
    first = Bottleneck(before, inner, stride, skip if shortcut else None)
    return shaken(nn.Sequential(first, *(Bottleneck(4 * inner, inner) for _ in range(blocks - 1))))


def maps(*shape, mean=0.0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) + mean


def folded(module):
    return swap.folded(module, swap.PRECISION)


def effect(module, inputs, dtype, swaps=lambda module: [], call=nn.Module.__call__):
    """Returns its output, every gradient and every running statistic, by name."""
    module = deepcopy(module).to(DEVICE, torch.promote_types(dtype, torch.float32), memory_format=torch.channels_last)
    inputs = [x.bfloat16().to(DEVICE, dtype, memory_format=torch.channels_last).requires_grad_() for x in inputs]
    with swapped(swaps(module)), torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
        out = call(module, *inputs)
    tensors = {"output": out.detach()} | {name: value for name, value in module.named_buffers() if "running" in name}
    if torch.is_grad_enabled():
        out.backward(maps(*out.shape).bfloat16().to(out))
        tensors |= {f"input {number}": x.grad for number, x in enumerate(inputs)}
        tensors |= {name: parameter.grad for name, parameter in module.named_parameters() if parameter.requires_grad}
    return tensors


def assert_as_plain(module, *inputs, swaps=folded, bound=2e-5, **how):
    """Returns the calls of kernels, each of which is also checked alone."""
    exact = effect(module, inputs, torch.float64)
    plain = effect(module, inputs, swap.PRECISION)
    with checking_kernels(swap.PRECISION) as calls:
        actual = effect(module, inputs, swap.PRECISION, swaps, **how)
    assert actual.keys() == exact.keys()
    for name, due in exact.items():
        assert actual[name].shape == due.shape, name
        assert actual[name].dtype == plain[name].dtype, name
        error = (actual[name] - due).norm().item()
        rounding = (plain[name] - due).norm().item()
        # In bf16, which ReLUs rounding tips over is chance, and a few of them move a small map's gradient.
        least = bound if launch.IS_INTERPRETED else 0.1
        assert error <= least * due.norm().item() + 3 * rounding, name
    return calls


def kernels_in(calls):
    return {call.partition("(")[0] for call in calls}


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 64, 10, 7), {}),  # 140 rows: one whole tile and a ragged one
        ((3, 64, 9, 7), {"stride": 2}),
        ((2, 128, 5, 3), {"before": 128, "shortcut": False}),
        ((2, 96, 4, 3), {"before": 96, "inner": 96, "blocks": 1}),
        ((2, 64, 8, 8), {"inner": 64, "blocks": 3}),
    ],
    ids=["ragged", "strided", "no shortcut", "no power of two", "three blocks"],
)
def test_a_stage_gives_every_output_gradient_and_running_statistic(shape, options):
    calls = assert_as_plain(stage(**options), maps(*shape).relu())
    assert kernels_in(calls) == set(KERNELS)


@settings(max_examples=6)
@given(st.integers(2, 4), st.integers(3, 9), st.integers(3, 9), st.integers(1, 3), st.sampled_from([32, 64, 160]))
def test_any_size_stride_and_width(count, height, width, stride, before):
    module = stage(before=before, stride=stride, blocks=1)
    assert assert_as_plain(module, maps(count, before, height, width))


def test_a_pass_that_has_more_rows_than_programs(monkeypatch):
    monkeypatch.setattr(launch, "PASS_PROGRAMS", 2)
    assert assert_as_plain(stage(blocks=1), maps(2, 64, 19, 9))


def test_dead_channels():
    module = stage()
    x = maps(2, 64, 10, 7).relu()
    x[:, :9] = 0
    x[:, 9] = 0.5
    with torch.no_grad():
        for block in module:
            block.bn1.bias[:3] = block.bn2.bias[3:6] = block.bn3.bias[6:9] = -100  # their ReLUs never open
            block.bn1.weight[6] = block.bn2.weight[7] = block.bn3.weight[10] = 0
            block.conv1.weight[8] = block.conv2.weight[9] = block.conv3.weight[11] = 0  # no variance
        module[0].downsample[0].weight[12] = 0
    assert assert_as_plain(module, x)


@pytest.mark.parametrize(("mean", "bound"), [(3, 5e-5), (10, 5e-4)])
def test_inputs_far_from_zero_mean(mean, bound):
    """A variance from sums in fp32 errs by about 1e-7 of the squared mean."""
    module = stage()
    for block in module:
        nn.init.constant_(block.bn2.bias, mean)
    assert assert_as_plain(module, maps(2, 64, 10, 7, mean=mean), bound=bound)


def test_a_nan_is_not_hidden():
    x = maps(2, 64, 3, 3)
    x[1, 2, 0, 0] = torch.nan
    assert effect(stage(blocks=1), [x], swap.PRECISION, folded)["output"].isnan().all()


def interaction():
    torch.manual_seed(0)
    return shaken(Interaction(Setup(Recipe(), "regdb", 2), 1, with_primitive=True))


INTERACTING = maps(2, 512, 3, 2).relu(), maps(2, 256, 6, 4).relu(), maps(2, 64, 6, 4).relu()


def test_hiw_nets_projections():
    """Norms over so few rows magnify the rounding of a variance from sums."""
    assert "fold_backward" in kernels_in(assert_as_plain(interaction(), *INTERACTING, bound=1e-4))


@torch.no_grad()
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"before": 128, "shortcut": False}], ids=str)
def test_embedding_folds_the_running_statistics(options):
    calls = assert_as_plain(stage(**options).eval(), maps(2, options.get("before", 64), 9, 7))
    assert kernels_in(calls) == {"product"}


@torch.no_grad()
def test_embedding_folds_hiw_nets_projections():
    assert kernels_in(assert_as_plain(interaction().eval(), *INTERACTING)) == {"product"}


def test_frozen_statistics_and_frozen_weights_stay_so():
    module = stage()
    module[0].bn2.track_running_stats = module[1].bn3.track_running_stats = False
    module[0].conv1.requires_grad_(False)
    module[1].bn1.momentum = 0.7
    assert assert_as_plain(module, maps(2, 64, 4, 3))


@pytest.mark.parametrize("options", [{"stride": 2}, {"before": 128, "shortcut": False}], ids=str)
def test_it_compiles_as_one_graph(options):
    def compiled(module, x):
        return torch.compile(lambda x: module(x), backend="aot_eager", fullgraph=True, dynamic=False)(x)

    assert assert_as_plain(stage(**options), maps(2, options.get("before", 64), 5, 3), call=compiled)


def chains_of(module, x, monkeypatch, dtype=swap.PRECISION):
    """Returns the lengths of the chains that are folded."""
    chains = []
    train_chain = folding.train_chain

    def noting(blocks, x):
        chains.append(len(blocks))
        return train_chain(blocks, x)

    monkeypatch.setattr(folding, "train_chain", noting)
    effect(module, [x], dtype, folded)
    return chains


class OwnBlock(Bottleneck):
    pass


def set_layer(name, layer):
    return lambda block: setattr(block, name, layer)


UNFOLDABLE = {
    "a hook": lambda block: block.bn2.register_forward_hook(lambda _, __, out: 2 * out),
    "a hook on the block": lambda block: block.register_forward_pre_hook(lambda _, given: 2 * given[0]),
    "another norm": set_layer("bn3", nn.GroupNorm(4, 128)),
    "another eps": set_layer("bn1", nn.BatchNorm2d(32, eps=0.1)),
    "a cumulative average": set_layer("bn1", nn.BatchNorm2d(32, momentum=None)),
    "no weight": set_layer("bn1", nn.BatchNorm2d(32, affine=False)),
    "another activation": set_layer("relu", nn.GELU()),
    "a bias": set_layer("conv3", nn.Conv2d(32, 128, 1)),
    "groups": set_layer("conv2", nn.Conv2d(32, 32, 3, padding=1, groups=4, bias=False)),
    "dilation": set_layer("conv2", nn.Conv2d(32, 32, 3, padding=2, dilation=2, bias=False)),
    "another shortcut": set_layer("downsample", nn.AvgPool2d(3, 1, 1)),
    "another block": set_layer("__class__", OwnBlock),
}


@pytest.mark.parametrize("change", UNFOLDABLE)
def test_a_block_that_the_kernels_cannot_take_stays_plain_between_folded_ones(change, monkeypatch):
    module = stage(blocks=3)
    UNFOLDABLE[change](module[1])
    assert chains_of(module, maps(2, 64, 3, 2), monkeypatch) == [1, 1]


def test_a_block_wrapped_with_another_layer_as_in_agw_is_a_chain_of_its_own(monkeypatch):
    module = stage(blocks=3)
    module[2] = nn.Sequential(module[2], nn.Tanh())
    assert_as_plain(module, maps(2, 64, 4, 3))
    assert chains_of(module, maps(2, 64, 4, 3), monkeypatch) == [2, 1]


def test_another_precision_width_or_mode_stays_plain(monkeypatch):
    assert swap.folded(stage(), torch.float16) == []
    assert folded(stage(inner=16)) == []
    assert chains_of(stage(), maps(2, 64, 3, 2), monkeypatch, torch.float64) == []
    assert chains_of(stage().eval(), maps(2, 64, 3, 2), monkeypatch) == []
    monkeypatch.setattr(swap, "MOST_ELEMENTS", 12 * 128)
    assert chains_of(stage(), maps(2, 64, 3, 2), monkeypatch) == []


def test_a_swap_keeps_the_names_and_ends_with_its_block():
    module = stage()
    names = list(module.state_dict())
    with pytest.raises(KeyError), swapped(folded(module)):
        assert list(module.state_dict()) == names
        assert type(module) is swap.FoldedSequential
        raise KeyError
    assert type(module) is nn.Sequential


@pytest.mark.parametrize("tile", launch.searched_product.configs, ids=str)
def test_every_tile_of_the_search_gives_the_product(tile, monkeypatch):
    monkeypatch.setattr(launch.searched_product, "configs", [tile])
    dtype = torch.float16 if launch.IS_INTERPRETED else swap.PRECISION  # so that the interpreter rounds too
    a, b, a2, b2, wide = (
        maps(*shape).to(DEVICE, dtype) for shape in [(150, 64), (256, 64), (150, 32), (32, 256), (150, 256)]
    )
    norm = maps(4, 256).to(DEVICE)
    sums = partial(torch.zeros, 2, 256, device=DEVICE)
    with checking_kernels(dtype) as calls:
        launch.product(a, b.T, sums=sums())
        launch.product(a, b.T, a2, b2, bias=norm[0], relu=True)
        launch.product(a2, b2, residual=wide, gate=wide, sums=sums())
        launch.product(a, b.T, a2, b2, bias=norm[0], gate=wide, norm=norm, sums=sums())
    assert len(calls) == 4


def test_the_search_leaves_nothing_in_the_sums(monkeypatch):
    runs = []

    def run_once(call, quantiles):
        runs.append(call())
        return len(runs)

    monkeypatch.setitem(vars(launch.searched_product), "do_bench", run_once)
    monkeypatch.setattr(launch.searched_product, "cache_results", False)
    ones = torch.ones(64, 64, dtype=swap.PRECISION, device=DEVICE)
    sums = torch.zeros(2, 64, device=DEVICE)
    launch.product(ones[:11], ones, sums=sums)
    assert len(runs) == 2
    assert sums[:, 0].tolist() == [11 * 64, 11 * 64 * 64]


@pytest.mark.parametrize(("kernels", "levels"), [((3, 5), 1), ((7, 3), 2), ((1, 1), 3)])
def test_two_wavelet_convolutions_are_one_with_summed_kernels(kernels, levels):
    torch.manual_seed(0)
    branch = WaveletBranch(4, kernels, levels)
    for wavelet in branch.wavelets:
        nn.init.normal_(wavelet.band_scales)
    with torch.profiler.profile() as profile, swapped(swap.summed_wavelets(branch)):
        branch.filtered(maps(2, 4, 11, 7))
    assert sum(event.name == "aten::conv2d" for event in profile.events()) == 1 + levels
    assert_as_plain(branch, maps(2, 4, 11, 7), swaps=swap.summed_wavelets)


@pytest.mark.parametrize("size", [(32, 16), (15, 8)])
def test_the_stem_on_cells_is_the_stem(size):
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 7, 2, 3, bias=False)
    assert swap.stems_on_cells(stem) == [(stem, swap.StemOnCells)]
    assert_as_plain(stem, maps(2, 3, *size), swaps=swap.stems_on_cells)
