"""The six controls against their released code.

released.json holds what that code gave. Each training script's own set-up and `train` function were run on the weights
and augmented batches of controls.py, with dropout off, and its own scheduler through every step of every epoch. Its own
transforms were run 3,000 times on `probe_image`. The code is at github.com:

    AGW, CAJ  mangye16/Cross-Modal-Re-ID-baseline at e817a26      DEEN  ZYK100/LLCM at 886e27c
    HCT       hijune6/Hetero-center-triplet-loss-for-VT-Re-ID at ecb8603, with its README's settings for SYSU-MM01
    DNS       Joey623/DNS at 0c061b8, with its logs' learning rate for RegDB  PMT   hulu88/PMT at 0b31da9

released_layers.json.gz has the name and shape of every tensor that this code saves, at the commits in its keys. Those
are the commits of the linked checkpoints.

Moving its inputs by 1e-6 moves that code's own update by up to 0.6%, which is the room that ours gets.
"""

import ast
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
lazy from transformers import ViTModel

import harness
from harness.data.sources import Sources
from harness.evaluation.cost import parameter_count
from harness.execution.released import load_released
from harness.methods.deen import DEEN
from harness.methods.pmt import VIT, vit
from harness.runtime.tensor_files import read_tensors
from harness.spec.method import Setup
from harness.spec.recipe import Recipe
from harness.training.optimizers import make_optimizer
from tests.helpers import PROJECT, SHARED, needs_real_crops
from tests.methods import controls
from tests.methods.controls import METHODS

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
LAYERS = json.loads(gzip.decompress(Path(__file__).with_name("released_layers.json.gz").read_bytes()))
REAL = pytest.param("real", marks=[needs_real_crops, pytest.mark.slow])


def case(name):
    method, dataset, epoch = name.split("-")
    return METHODS[method], dataset, int(epoch)


@pytest.mark.parametrize("images", ["noise", REAL])
@pytest.mark.parametrize("name", RELEASED["steps"])
def test_parameters_losses_similarities_and_the_first_update_are_the_released_codes(name, images):
    method, dataset, epoch = case(name)
    theirs = RELEASED["steps"][name]
    recipe = controls.small_batches(method, dataset)
    network = controls.fixed_network(method, dataset, recipe)
    batch = controls.batch_for(network, recipe, epoch, SHARED / "real" if images == "real" else None)
    losses, update = controls.first_step(method, network, recipe, batch)
    assert parameter_count(network) == theirs["parameters"]
    assert {term: value for term, value in losses.items() if value} == pytest.approx(theirs[images]["losses"], rel=1e-3)
    assert controls.similarities(network, batch) == pytest.approx(theirs[images]["similarities"], abs=1e-3)
    length, *projections = controls.digest_of(update)
    their_length, *their_projections = theirs[images]["update"]
    assert length == pytest.approx(their_length, rel=0.01)
    assert projections == pytest.approx(their_projections, abs=0.015)


@pytest.mark.parametrize("name", RELEASED["steps"])
def test_each_parameter_groups_learning_rate_is_the_released_codes_at_every_step(name):
    """A group is known by its size. Its learning rates, over epochs of five steps, are summed plainly and by order."""
    method, dataset, _ = case(name)
    recipe = method.recipe(dataset)
    meta = torch.device("meta")
    with meta:
        network = method.build(Setup(controls.small_batches(method, dataset), dataset, controls.CLASSES))
    sums_by_size = {}
    for group in make_optimizer(network, recipe, meta).param_groups:
        steps = range(5 * recipe.epochs)
        learning_rates = np.array([recipe.learning_rate_at(*divmod(step, 5), 5, group["factor"]) for step in steps])
        sums = [learning_rates.sum(), learning_rates @ (1 + np.arange(len(steps)) % 7)]
        size = sum(parameter.numel() for parameter in group["params"])
        sums_by_size[str(size)] = pytest.approx(sums, rel=1e-6)
    assert RELEASED["steps"][name]["rates"] == sums_by_size


@pytest.mark.parametrize("name", RELEASED["augmentations"])
def test_augmented_images_are_distributed_as_the_released_codes(name):
    method, dataset, epoch = case(name)
    count = 1000
    kinds = controls.augmented_traits(method, dataset, count, epoch)
    for ours, (mean, standard_deviation) in zip(kinds, np.array(RELEASED["augmentations"][name]), strict=True):
        assert (abs(ours.mean(axis=0) - mean) < 0.01 + 4.5 * standard_deviation / count**0.5).all()
        assert ours.std(axis=0) == pytest.approx(standard_deviation, rel=0.15, abs=0.005)


@pytest.mark.parametrize("name", ["hct", "caj", "dns", "pmt"])
def test_a_rival_uses_only_the_public_names(name):
    files = (PROJECT / "harness/methods" / name).glob("*.py")
    imports = [node for file in files for node in ast.walk(ast.parse(file.read_text())) if hasattr(node, "module")]
    ours = [node for node in imports if node.module.startswith("harness") and f"methods.{name}" not in node.module]
    used = {alias.name for node in ours for alias in node.names}
    assert {"Method", "Network"} <= used <= set(harness.__all__)


@pytest.mark.parametrize(
    ("method", "theirs", "ours"),
    [
        ("deen", "thermal_module.thermal.bn1.weight", "backbone.stems.infrared.bn1.weight"),
        ("deen", "MFA2.CNL.phi.bias", "interactions.1.channels.key.bias"),
        ("deen", "base_resnet.base.layer3.5.conv2.weight", "backbone.stages.2.5.conv2.weight"),
        ("deen", "MFA1.PNL.W.1.running_var", "interactions.0.positions.project.1.running_var"),
        ("deen", "DEE.FC1.bias", "expansion.branches.0.project.bias"),
        ("deen", "DEE.FC23.weight", "expansion.branches.1.dilated.2.weight"),
        ("agw", "base_resnet.base.layer3.2.conv2.weight", "backbone.stages.2.2.conv2.weight"),
        ("agw", "base_resnet.base.layer3.3.conv2.weight", "backbone.stages.2.3.0.conv2.weight"),
        ("caj", "NL_2.1.g.0.weight", "backbone.stages.1.3.1.value.weight"),
        ("hct", "visible_module.visible.layer1.0.bn1.bias", "backbone.stems.visible.layer1.0.bn1.bias"),
        ("hct", "local_conv_list.5.1.running_var", "reductions.5.1.running_var"),
        ("dns", "base.HSS4.conv_w.weight", "shifts.1.columns.weight"),
        ("dns", "DD.infrared_classifier_.weight", "averaged.infrared.weight"),
        ("pmt", "base.blocks.11.mlp.fc2.bias", "backbone.blocks.11.mlp.fc2.bias"),
    ],
)
def test_released_names_become_ours(method, theirs, ours):
    with torch.device("meta"):
        network = METHODS[method].build(Setup(METHODS[method].recipe("sysu"), "sysu", 395))
    assert METHODS[method].released.our_name(theirs) == ours
    assert ours in network.state_dict()


@pytest.mark.parametrize("name", LAYERS)
def test_all_that_the_released_code_saves_is_loaded_or_known_to_be_unused(name):
    method, dataset, _ = name.split("-")
    method = METHODS[method]
    with torch.device("meta"):
        network = method.build(Setup(method.recipe(dataset), dataset, {"sysu": 395, "regdb": 206}[dataset]))
        saved = {layer: torch.empty(shape) for layer, shape in LAYERS[name].items()}
    load_released(network, saved, method.released, "")
    renamed = [method.released.our_name(layer) for layer in saved]
    assert sorted(layer for layer in renamed if layer in network.state_dict()) == sorted(network.state_dict())


@pytest.mark.slow
def test_pmts_transformer_computes_what_the_hubs_own_does(tmp_path):
    model, revision = VIT.split("@")
    theirs = ViTModel.from_pretrained(model, revision=revision, add_pooling_layer=False, layer_norm_eps=1e-5).eval()
    recipe = Recipe(image_height=224, image_width=224, backbone=VIT, backbone_blocks=(3, 3, 3, 3))
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(vit, "STRIDE", 16)
        ours = vit.ViT(Setup(recipe, "sysu", 5, read_tensors(Sources(tmp_path).backbone_file(VIT)))).eval()
        torch.testing.assert_close(ours(images), theirs(images).last_hidden_state[:, 0], atol=1e-4, rtol=1e-4)


class Planted:
    def __reduce__(self):
        return print, ("code from the checkpoint ran",)


def test_a_checkpoint_is_scored_only_whole_safe_and_on_its_own_trial(generated, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Sources, "dataset", lambda self, name: generated._read(name))
    monkeypatch.setattr(DEEN, "recipe", lambda *_: Recipe(image_height=32, image_width=16))
    weights = DEEN().build(Setup(Recipe(), "regdb", classes=90)).state_dict()
    scores = {"cmc": np.zeros(20, np.float32), "mAP": np.float64(0.5), "epoch": 3}

    def imported(stored, *words, name="regdb_deen_trial_2_best.t", method="DEEN"):
        torch.save(stored, tmp_path / name)
        return cli("import-checkpoint", name, "--method", method, "--dataset", "regdb", "--data-root", ".", *words)

    for done, message in (
        (imported({"net": weights}, "--trial", 1), "has seen many test people"),
        (imported({"net": weights}, name="best.t"), "Give --trial"),
        (imported({"net": dict(list(weights.items())[1:])}), "stems.visible.conv1.weight"),
        (imported({"net": weights | {"MFA4.W.weight": torch.ones(1)}}), "released code lacks: MFA4.W.weight"),
        (imported({"net": weights, "extra": Planted()}), "more than tensors"),
        (imported({"net": torch.ones(1)}), "is not DEEN"),
        (imported({"net": weights}, method="agw"), "is not AGW"),
        (imported({"net": weights}, method="hiw"), "no method with released code"),
    ):
        assert done.code == 2, done.err
        assert message in done.err
        assert done.out == ""
    idle = {"module.visible_module.visible.layer1.0.conv1.weight": torch.ones(1)}
    done = imported({"net": weights | idle, **scores})
    assert done.code == 0
    assert "trial 2" in done.out
    assert "91.1" in done.out
    assert "trained elsewhere" in done.out
