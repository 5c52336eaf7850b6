"""DEEN and AGW against their released code.

The expected values are what that code gave (github.com/ZYK100/LLCM at 886e27c, DEEN/; and
github.com/mangye16/Cross-Modal-Re-ID-baseline at e817a26) for these same weights and images, with dropout off.
"""

import zlib

import numpy as np
import pytest
import torch

from harness.data.sources import Sources
from harness.evaluation.cost import parameter_count
from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.deen.released import our_name
from harness.spec.method import Setup
from harness.spec.recipe import Recipe
from tests.helpers import random_batch

RECIPE = Recipe(image_height=64, image_width=32, people_per_batch=3, images_per_person=2)
# Parameters in use, weighted loss terms, and the similarities of three visible images to three infrared ones.
RELEASED = {
    ("deen", "sysu"): (
        41_239_072,
        {"identity": 1.81741, "triplet": 46.58934, "cpm": 52.19308, "orthogonality": 1.08701},
        [0.74619, 0.619, 0.69292],
    ),
    ("deen", "regdb"): (
        12_888_352,
        {"identity": 1.65232, "triplet": 37.33098, "cpm": 43.21767, "orthogonality": 1.46138},
        [0.70231, 0.64932, 0.66476],
    ),
    ("agw", "sysu"): (23_560_591, {"identity": 1.66492, "triplet": 38.3198}, [-0.05165, -0.01458, 0.28299]),
}


def fixed_network(method, dataset):
    """Full-size, with every weight drawn from its own name, and none left at zero."""
    network = method.build(Setup(RECIPE, dataset, classes=5))
    for name, tensor in network.state_dict().items():
        draw = torch.from_numpy(
            np.asarray(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, tensor.shape))
        )
        if tensor.ndim > 1:
            tensor.copy_(draw * (4 / tensor[0].numel()) ** 0.5)
        elif tensor.ndim == 1:
            centre = 1 if name.endswith("running_var") else 0.6 if name.endswith("weight") else 0
            tensor.copy_(centre + 0.1 * draw)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1  # the training batch gives the statistics for the test that follows
    return network


@pytest.mark.parametrize(("method", "dataset"), [(DEEN(), "sysu"), (DEEN(), "regdb"), (AGW(), "sysu")])
@torch.no_grad()
def test_parameters_losses_and_features_are_the_released_codes(method, dataset):
    parameters, losses, similarities = RELEASED[method.name, dataset]
    network, batch = fixed_network(method, dataset), random_batch(RECIPE)
    assert parameter_count(network) == parameters
    weighted = {
        name: method.loss_weights().get(name, 1) * term.item() for name, term in network.loss_terms(batch).items()
    }
    assert weighted == pytest.approx(losses, rel=1e-3)
    visible, infrared = (half[::2] for half in batch.images().chunk(2))
    found = torch.cosine_similarity(network.eval().embed(visible, False), network.embed(infrared, True))
    assert found.tolist() == pytest.approx(similarities, abs=1e-3)


def test_released_names_become_ours():
    names = {
        "thermal_module.thermal.bn1.weight": "backbone.stems.infrared.bn1.weight",
        "base_resnet.base.layer3.5.conv2.weight": "backbone.stages.2.5.conv2.weight",
        "MFA2.CNL.phi.bias": "interactions.1.channels.key.bias",
        "MFA1.PNL.W.1.running_var": "interactions.0.positions.project.1.running_var",
        "DEE.FC23.weight": "expansion.branches.1.dilated.2.weight",
        "DEE.FC1.bias": "expansion.branches.0.project.bias",
    }
    assert {name: our_name(name) for name in names} == names


class Planted:
    def __reduce__(self):
        return print, ("code from the checkpoint ran",)


def test_a_checkpoint_is_scored_only_whole_safe_and_on_its_own_trial(generated, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Sources, "dataset", lambda self, name: generated._read(name))
    monkeypatch.setattr(DEEN, "recipe", lambda *_: Recipe(image_height=32, image_width=16))
    weights = DEEN().build(Setup(RECIPE, "regdb", classes=90)).state_dict()
    scores = {"cmc": np.zeros(20, np.float32), "mAP": np.float64(0.5), "epoch": 3}

    def imported(stored, *words, name="regdb_deen_trial_2_best.t"):
        torch.save(stored, tmp_path / name)
        return cli("import-deen", name, "--dataset", "regdb", "--data-root", ".", *words)

    for done, message in (
        (imported({"net": weights}, "--trial", 1), "has seen many test people"),
        (imported({"net": weights}, name="best.t"), "Give --trial"),
        (imported({"net": dict(list(weights.items())[1:])}), "stems.visible.conv1.weight"),
        (imported({"net": weights, "extra": Planted()}), "more than tensors"),
    ):
        assert (done.code, message in done.err, done.out) == (2, True, "")
    done = imported({"net": weights, **scores})
    assert (done.code, "trial 2" in done.out, "91.1" in done.out, "trained elsewhere" in done.out) == (
        0,
        True,
        True,
        True,
    )
