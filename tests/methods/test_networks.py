import copy
import math
from dataclasses import fields, replace

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import adaptive_max_pool2d, conv2d, pixel_unshuffle
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import resnet50

from harness.evaluation.cost import count
from harness.methods.agw import AGW
from harness.methods.blocks import ResNet
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.hct import HCT
from harness.methods.hiw import HIW
from harness.methods.hiw.interaction import ChannelTerm, PositionTerm
from harness.methods.hiw.wavelet import WaveletConvolution, haar, inverse_haar
from harness.methods.ssrl import SSRL
from harness.methods.ssrl.network import row_maxima, stripe_maxima
from harness.spec.method import Setup
from harness.spec.recipe import Recipe
from harness.training.step import Step
from tests.helpers import BASE, CATALOG, awaken, random_batch, small_network, small_recipe

METHODS = [SSRL(), HIW(), DEEN(), AGW()]


def test_ssrl_has_the_papers_parameters_and_multiply_adds():
    base = count(BASE, "sysu")
    full = count(SSRL(), "sysu")
    assert round(base["params_m"] * 1e6) == 54_527_104
    assert round(full["params_m"] * 1e6) == 87_973_056
    assert round(full["params_one_classifier_m"], 2) == 84.33
    assert round(base["gmacs"], 2) == 10.27
    assert round(full["gmacs"], 2) == 20.54


@pytest.mark.parametrize("method", [HCT(), DNS()])
def test_classifiers_of_other_stripes_or_modalities_are_not_further_sets(method):
    cost = count(method, "sysu")
    assert cost["params_one_classifier_m"] == cost["params_m"]


def test_the_counter_sees_attention():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        PositionTerm(8, 16, 1)(torch.empty(2, 16, 5, 2), torch.empty(2, 8, 5, 2))
    convolutions = 10 * (16 * 4 + 2 * 8 * 4 + 4 * 16)
    attention = 2 * 10 * 10 * 4
    assert counter.get_total_flops() == 2 * 2 * (convolutions + attention)


def test_our_resnet_is_torchvisions_with_stage_4_at_stride_1():
    theirs = resnet50().eval()
    ours = ResNet(Setup(Recipe(), "sysu", 2, theirs.state_dict())).eval()
    theirs.layer4[0].conv2.stride = theirs.layer4[0].downsample[0].stride = (1, 1)
    images = torch.randn(1, 3, 64, 32)
    torch.testing.assert_close(ours(images), torch.nn.Sequential(*list(theirs.children())[:-2])(images))


@given(st.integers(1, 9), st.integers(1, 9))
def test_haar_agrees_with_pywavelets_and_inverts(height, width):
    maps = torch.from_numpy(np.random.default_rng(height).standard_normal((2, 3, height, width)))
    low, details = pywt.dwt2(maps.numpy(), "haar", mode="zero")
    np.testing.assert_allclose(haar(maps), np.concatenate([low, *details], axis=1), atol=1e-12)
    torch.testing.assert_close(inverse_haar(haar(maps), (height, width)), maps)


@torch.no_grad()
def test_wavelet_convolution_agrees_with_one_built_on_pywavelets():
    layer = WaveletConvolution(2, 3, 1)
    maps = torch.randn(1, 2, 24, 9)
    low, details = pywt.dwt2(maps.numpy(), "haar", mode="zero")
    bands = 0.1 * layer.on_bands[0](torch.from_numpy(np.concatenate([low, *details], axis=1)))
    low, *details = np.split(bands.numpy(), 4, axis=1)
    expected = layer.plain(maps) + torch.from_numpy(pywt.idwt2((low, details), "haar", mode="zero")[..., :9])
    torch.testing.assert_close(layer(maps), expected)


@torch.no_grad()
def test_interaction_terms_are_equations_1_2_and_5():
    high = torch.randn(1, 6, 3, 2)
    source = torch.randn(1, 4, 6, 4)
    term = awaken(ChannelTerm(4, 6, 2)).eval()
    g, t, v = (part[0].flatten(1) for part in (term.rows(source), term.columns(high), term.values(source)))
    expected = term.project(((g @ t.T / math.sqrt(6)).softmax(dim=1) @ v).view(1, 4, 3, 2))
    torch.testing.assert_close(term(high, source), expected)

    term = awaken(PositionTerm(4, 6, 2)).eval()
    folded = pixel_unshuffle(source, 2)
    k, v = (conv2d(folded, c.weight.view(2, 16, 1, 1), c.bias)[0].flatten(1) for c in (term.keys, term.values))
    similarity = (term.queries(high)[0].flatten(1).T @ k / math.sqrt(2)).softmax(dim=1)
    torch.testing.assert_close(term(high, source), term.project((v @ similarity.T).view(1, 2, 3, 2)))


@torch.no_grad()
def test_a_new_interaction_leaves_the_backbone_as_it_was():
    network = small_network(HIW(wtdfm=False)).eval()
    images = torch.randn(2, 3, 96, 32)
    torch.testing.assert_close(network.pooled(images, True), network.backbone(images, True).mean(dim=(2, 3)))


@given(st.integers(1, 20), st.integers(1, 20))
def test_stripes_are_adaptive_max_pooling(height, stripes):
    maps = torch.from_numpy(np.random.default_rng(height).standard_normal((2, 3, height, 4))).requires_grad_()
    ours = stripe_maxima(row_maxima(torch.nn.Identity(), maps), stripes)
    expected = adaptive_max_pool2d(maps, (stripes, 1))
    torch.testing.assert_close(ours, expected.flatten(2).mT)
    torch.testing.assert_close(*(torch.autograd.grad(pooled.square().sum(), maps) for pooled in (ours, expected)))


@pytest.mark.parametrize("kind", [ChannelTerm, PositionTerm])
def test_the_biases_that_interaction_leaves_out_change_nothing_and_stored_ones_still_load(kind):
    high = torch.randn(4, 6, 3, 2)
    source = torch.randn(4, 4, 6, 4)
    ours = awaken(kind(4, 6, 2))
    biased = copy.deepcopy(ours)
    for layer in biased.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is None:
            layer.bias = torch.nn.Parameter(torch.randn(layer.out_channels))
    torch.testing.assert_close(ours(high, source), biased(high, source), atol=1e-4, rtol=1e-4)
    ours.load_state_dict(biased.state_dict())
    torch.testing.assert_close(ours.eval()(high, source), biased.eval()(high, source))


def test_regdb_drops_stage_4():
    assert [len(small_network(HIW(), dataset).backbone.stages) for dataset in ("regdb", "sysu")] == [3, 4]


@pytest.mark.parametrize("updates", [False, True])
def test_the_shape_pass_leaves_running_statistics_alone(updates):
    method = HIW(shape_updates_norms=updates)
    network = small_network(method)
    batch = random_batch(small_recipe(method))
    before = copy.deepcopy(network.state_dict())
    network.passes()[1](batch)
    assert any(not torch.equal(value, before[name]) for name, value in network.state_dict().items()) == updates


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@torch.no_grad()
def test_each_image_takes_its_own_modalitys_branch(method):
    network = small_network(method).eval()
    images = torch.randn(2, 3, 96, 32)
    before = [network.embed(images, infrared) for infrared in (False, True)]
    for name, parameter in network.named_parameters():
        if "infrared" in name:
            parameter.add_(0.1)
    assert torch.equal(network.embed(images, False), before[0])
    assert not torch.allclose(network.embed(images, True), before[1])


@pytest.mark.parametrize("method", [*METHODS, replace(BASE, auxiliary="x")], ids=lambda method: method.name)
def test_every_parameter_gets_a_gradient_and_a_new_model_is_at_chance(method):
    network = awaken(small_network(method))
    recipe = small_recipe(method)
    step = Step(network, recipe, method.loss_weights(), [random_batch(recipe)], torch.float32)
    losses = dict(zip(step.losses().tolist(), step.names, strict=True))
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []
    identity = next(value for value, name in losses.items() if name == "identity")
    assert identity == pytest.approx(network.chance_loss(10), rel=0.02)


def total_loss(method):
    recipe = small_recipe(method, people_per_batch=4)
    network = awaken(small_network(method))
    batch = random_batch(recipe, draw=network.draw)
    if isinstance(method, DEEN):  # with no modality gap, the hardest positive can be of either modality
        network.backbone.stems.infrared.load_state_dict(network.backbone.stems.visible.state_dict())
    for drawn in (batch.pixels, batch.augmentations):  # two identities look alike, or ISL would be zero
        by_identity = drawn.unflatten(0, (2, 4, -1))
        by_identity[:, 1] = by_identity[:, 0]
    step = Step(network, recipe, method.loss_weights(), [batch], torch.float32)
    with torch.no_grad():
        return step.losses()[0].item(), sum(buffer.sum().item() for buffer in network.buffers())


def test_every_switch_in_a_declaration_changes_the_model_or_its_loss():
    declared = {row.method for artifact in CATALOG.artifacts.values() for row in artifact.rows if row.method}
    assert len({total_loss(method) for method in declared}) == len(declared) > 40


@pytest.mark.parametrize("method", [BASE, HIW(wtdfm=False, shape=False)], ids=lambda method: method.name)
def test_idle_fields_have_no_effect(method):
    others = {"ial_over_people": "sum", "isl_cos": "similarity", "branch_losses": "printed", "kernels": (5, 7)}
    others |= {"shape_updates_norms": True, "wavelet_levels": 2}
    changes = {f.name: others.get(f.name, 0.77) for f in fields(method) if f.name in method.idle_fields()}
    assert total_loss(replace(method, **changes)) == total_loss(method)
