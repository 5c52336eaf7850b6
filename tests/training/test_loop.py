"""One run, trained in this process."""

import errno
import io
import os
import shutil
import zipfile
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save
from torchvision.models import resnet50

from harness import InputError, load_model
from harness.data.sources import Sources
from harness.evaluation.feature_files import read_features
from harness.evaluation.run_scores import add_scores, best_on_test
from harness.evaluation.scoring import all_scorers
from harness.evaluation.trained import load_weights
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.pretrained import hub_resnet50, load_resnet50
from harness.methods.ssrl.network import SSRLNetwork
from harness.training import loop
from harness.training.checkpoints import Checkpoints
from harness.training.step import Step
from harness.workspace.records import Epoch, Metrics
from harness.workspace.store import Workspace
from tests.helpers import BASE, random_batch, short_spec, small_network, small_recipe, train_here, write_manifest


@pytest.fixture(scope="module")
def sources(manifest, tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), manifest=manifest)


@pytest.fixture(scope="module")
def finished(sources, tmp_path_factory):
    return train_here(Workspace(tmp_path_factory.mktemp("workspace")), sources, short_spec(sources))[0]


def at_step(monkeypatch, number, act):
    """Calls `act(step)` just before the given step of the run."""
    original = Step.__call__
    calls = count(1)

    def step(self):
        if next(calls) == number:
            act(self)
        return original(self)

    monkeypatch.setattr(Step, "__call__", step)


def throw(error):
    def act(*_):
        raise error

    return act


def all_at(score):
    return Metrics(**dict.fromkeys(Metrics.__struct_fields__, score))


def same_weights(a, b):
    first, second = load_file(a.weights_file), load_file(b.weights_file)
    return all(torch.equal(first[name], second[name]) for name in first)


def floating_state(network):
    return {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}


def test_a_step_is_nesterov_sgd_with_a_tenth_of_the_learning_rate_before_the_heads():
    recipe = small_recipe(BASE, learning_rate=0.1, backbone_rate_factor=0.1, warmup_epochs=0)
    ours = small_network(BASE)
    plain = small_network(BASE)
    batch = random_batch(recipe)
    step = Step(ours.to(memory_format=torch.channels_last), recipe, {"hct": 0.5}, [batch], torch.float32)
    heads = [*plain.heads.parameters(), *plain.classifiers.parameters()]
    groups = [{"params": plain.trunks.parameters(), "lr": 0.01}, {"params": heads, "lr": 0.1}]
    optimizer = torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4, nesterov=True)
    for _ in range(2):
        step()
        optimizer.zero_grad()
        terms = plain.loss_terms(batch)
        (terms["identity"] + 0.5 * terms["hct"]).backward()
        optimizer.step()
    torch.testing.assert_close(floating_state(ours), floating_state(plain), atol=1e-4, rtol=1e-3)


def test_a_finished_run_has_taken_the_recipes_steps_and_records_its_environment(finished):
    weights = load_file(finished.weights_file)
    assert [epoch.steps for epoch in finished.history()[1:]] == [3, 3, 3]
    assert not torch.equal(
        weights["trunks.visible.stem.conv1.weight"], small_network(BASE).trunks.visible.stem.conv1.weight
    )
    (environment,) = finished.environments()
    assert environment.torch.split("+")[0] == torch.__version__.split("+")[0]
    assert environment.precision == "float32"
    assert list(finished.folder.glob("checkpoint*")) == []


def test_a_seed_decides_the_result(finished, sources, workspace):
    assert same_weights(finished, train_here(workspace, sources, short_spec(sources))[0])
    assert not same_weights(finished, train_here(workspace, sources, short_spec(sources, seed=1))[0])


@pytest.mark.parametrize("method", [BASE, DEEN(), HIW()], ids=lambda method: method.name)
def test_a_resumed_run_equals_an_unbroken_one(method, sources, workspace, tmp_path, monkeypatch):
    spec = short_spec(sources, method, steps_per_epoch=2)
    unbroken, _ = train_here(Workspace(tmp_path / "unbroken"), sources, spec)
    at_step(monkeypatch, 4, throw(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        train_here(workspace, sources, spec)
    assert workspace.run(spec.id).status().state == "interrupted"
    resumed, _ = train_here(workspace, sources, spec)
    assert "Resuming after epoch 1" in resumed.log_file.read_text()
    assert same_weights(resumed, unbroken)
    assert resumed.result() == unbroken.result()
    assert [epoch.losses for epoch in resumed.history()] == [epoch.losses for epoch in unbroken.history()]


def test_a_cut_off_checkpoint_costs_one_epoch(finished, sources, workspace, monkeypatch):
    run = stopped_in_epoch_3(workspace, sources, monkeypatch)
    os.truncate(run.folder / "checkpoint-2.pt", 5000)
    train_here(workspace, sources, short_spec(sources))
    assert "Resuming after epoch 1" in run.log_file.read_text()
    assert same_weights(run, finished)


def stopped_in_epoch_3(workspace, sources, monkeypatch):
    at_step(monkeypatch, 8, throw(RuntimeError("stop")))
    return train_here(workspace, sources, short_spec(sources))[0]


def test_a_checkpoint_with_zeroed_bytes_costs_one_epoch(finished, sources, workspace, monkeypatch):
    run = stopped_in_epoch_3(workspace, sources, monkeypatch)
    with (run.folder / "checkpoint-2.pt").open("r+b") as file:
        content = file.read()
        largest = max(zipfile.ZipFile(file).infolist(), key=lambda member: member.file_size)
        file.seek(largest.header_offset + 1000)  # within one tensor, where torch would not notice
        file.write(bytes(65_536))
    assert torch.load(run.folder / "checkpoint-2.pt").keys() == torch.load(io.BytesIO(content)).keys()
    train_here(workspace, sources, short_spec(sources))
    assert "Resuming after epoch 1" in run.log_file.read_text()
    assert same_weights(run, finished)


def test_a_passing_read_error_fails_the_run_and_keeps_its_checkpoints(sources, workspace, monkeypatch):
    run = stopped_in_epoch_3(workspace, sources, monkeypatch)
    read_bytes = Path.read_bytes

    def stale_for_checkpoints(path):
        if path.suffix == ".pt":
            raise OSError(errno.ESTALE, "Stale file handle")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", stale_for_checkpoints)
    outcome = train_here(workspace, sources, short_spec(sources))[1]
    assert outcome.state == "failed"
    assert "Stale" in outcome.reason
    assert list(run.checkpoint_files()) == [2, 1]


def test_masks_or_weights_that_change_after_planning_are_refused(workspace, tmp_path, monkeypatch):
    file = tmp_path / "resnet.pth"
    file.write_text("first")
    sources = Sources(tmp_path / "cache", manifest=write_manifest(tmp_path / "own"), weights=file)
    with_masks = short_spec(sources, HIW())
    with_weights = replace(short_spec(sources), weights=sources.weights_name())
    shutil.copy(tmp_path / "own/masks/visible/006/0.png", tmp_path / "own/masks/visible/005/0.png")
    file.write_text("second")
    monkeypatch.setattr(loop, "load_pretrained", lambda *_: {})
    assert "The masks changed" in train_here(workspace, sources, with_masks)[1].reason
    assert "The pretrained weights changed" in train_here(workspace, sources, with_weights)[1].reason


def test_only_long_runs_compile_and_the_rung_is_chosen_before_the_checkpoint(sources, workspace, monkeypatch):
    stopped_in_epoch_3(workspace, sources, monkeypatch)
    seen = []

    def choose_rung_for_run(workspace, run, spec, feed, step, *, compiles):
        seen.append((compiles, any(buffer.any() for buffer in step.optimizer_state().values())))
        raise RuntimeError("enough")

    monkeypatch.setattr(loop, "may_compile", lambda *_: True)
    monkeypatch.setattr(loop, "choose_rung_for_run", choose_rung_for_run)
    for spec in (short_spec(sources), short_spec(sources, epochs=50, steps_per_epoch=100)):
        train_here(workspace, sources, spec)
    assert seen == [(False, False), (True, False)]


@pytest.mark.parametrize(
    ("changes", "tested"),
    [
        ({"epochs": 14, "decay_epochs": (3, 11, 14)}, [5, 10, 12, 13, 14]),
        ({"epochs": 20, "decay_epochs": (3,), "schedule": "cosine"}, [5, 10, 15, 17, 18, 19, 20]),
        ({"epochs": 7, "decay_epochs": ()}, [5, 6, 7]),
    ],
)
def test_every_fifth_and_every_late_epoch_is_tested(changes, tested, sources, workspace):
    run, _ = train_here(workspace, sources, short_spec(sources, steps_per_epoch=1, **changes))
    assert [entry.epoch for entry in run.history() if entry.scores] == [0, *tested]


def test_loading_a_model_leaves_the_callers_generators_alone(finished, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", throw(AssertionError("it reseeded the GPUs")))
    before = torch.get_rng_state()
    load_model(finished.weights_file)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_changed_recipe_is_another_run(sources):
    spec = short_spec(sources)
    others = [short_spec(sources, epochs=4), replace(spec, seed=1), replace(spec, trial=2), replace(spec, data="other")]
    assert len({spec.id, *(other.id for other in others)}) == 5


def test_a_half_written_result_is_scored_again_without_training(finished, sources, workspace, monkeypatch):
    run, _ = train_here(workspace, sources, short_spec(sources))
    os.truncate(run.folder / "result.json", 100)
    assert run.status().state == "lost"
    at_step(monkeypatch, 1, throw(AssertionError("it trained")))
    assert train_here(workspace, sources, short_spec(sources))[1].state == "finished"
    assert run.result() == finished.result()


def test_a_full_disk_fails_the_run_and_a_rerun_finishes_it(finished, sources, workspace, monkeypatch):
    write = Checkpoints._write

    def full_after_epoch_1(self, checkpoint):
        if checkpoint.epoch != 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, checkpoint)

    monkeypatch.setattr(Checkpoints, "_write", full_after_epoch_1)
    run, outcome = train_here(workspace, sources, short_spec(sources))
    assert run.status().state == "failed"
    assert "disk is full" in outcome.reason
    monkeypatch.undo()
    assert same_weights(train_here(workspace, sources, short_spec(sources))[0], finished)


def test_running_out_of_memory_is_reported_as_such(sources, workspace, monkeypatch):
    at_step(monkeypatch, 2, throw(torch.OutOfMemoryError("CUDA out of memory")))
    run, outcome = train_here(workspace, sources, short_spec(sources))
    assert outcome.state == "failed"
    assert "never shrunk" in outcome.reason
    assert run.result() is None


def test_a_diverged_loss_names_its_step_and_keeps_the_last_good_checkpoint(sources, workspace, monkeypatch):
    at_step(monkeypatch, 5, lambda step: step.network.heads.specific.weight.data.fill_(torch.nan))
    run, outcome = train_here(workspace, sources, short_spec(sources))
    assert outcome.state == "failed"
    assert "step 2 of epoch 2" in outcome.reason
    assert run.result() is None
    checkpoint = torch.load(run.folder / "checkpoint-1.pt", weights_only=True)
    assert all(tensor.isfinite().all() for tensor in checkpoint["tensors"].values())


def test_a_feature_that_is_not_finite_names_its_image(sources, workspace, monkeypatch):
    def embed(self, images, infrared):
        return images.flatten(1) / (0 if infrared else 1)

    monkeypatch.setattr(SSRLNetwork, "embed", embed)
    assert "infrared/000/0.png" in train_here(workspace, sources, short_spec(sources))[1].reason


def test_constant_features_collapse_and_are_not_retried(sources, workspace, monkeypatch):
    monkeypatch.setattr(SSRLNetwork, "embed", lambda self, images, infrared: torch.ones(len(images), 4))
    run, outcome = train_here(workspace, sources, short_spec(sources))
    assert outcome.state == "collapsed"
    assert run.result() is None
    monkeypatch.undo()
    assert train_here(workspace, sources, short_spec(sources))[1] == outcome


def test_an_identity_loss_still_at_chance_stops_the_run(sources, workspace, monkeypatch):
    monkeypatch.setattr(loop.health, "GRACE_STEPS", 4)
    run, outcome = train_here(workspace, sources, short_spec(sources, epochs=50, warmup_epochs=1, learning_rate=1e-9))
    assert outcome.state == "collapsed"
    assert run.status().epoch == 3


def test_the_headline_is_the_last_epoch_even_if_an_earlier_one_scored_better(sources, workspace, monkeypatch):
    monkeypatch.setattr("harness.spec.recipe.EVALUATE_EVERY", 1)
    by_epoch = iter([0.0, 10.0, 100.0])
    monkeypatch.setattr(loop.Training, "_scores", lambda *_: {"i2v": all_at(next(by_epoch)), "v2i": all_at(0)})
    run, _ = train_here(workspace, sources, short_spec(sources))
    result = run.result()
    dataset = sources.dataset("manifest")
    assert result.best_on_test["i2v"].epoch == 2
    assert result.best_on_test["i2v"].rank1 == 100
    rescored = all_scorers(dataset, 1)["i2v"](read_features(run.features_file, dataset, 1))
    assert result.scores["i2v"].rank1 == rescored.rank1 < 100


def test_the_untrained_model_is_never_the_best_epoch():
    evaluated = [Epoch(epoch=epoch, scores={"all": all_at(rank1)}) for epoch, rank1 in ((0, 9), (5, 3))]
    assert best_on_test(evaluated, "all").epoch == 5


def test_a_new_protocol_scores_the_stored_features(finished, sources, workspace):
    run, _ = train_here(workspace, sources, short_spec(sources))
    result = run.result()
    dataset = sources.dataset("manifest")
    del result.scores["v2i"]
    run.write("result", result)
    add_scores(run, result, dataset, all_scorers(dataset, 1))
    assert run.result() == finished.result()


def test_loaded_weights_give_the_stored_features(finished, sources):
    dataset = sources.dataset("manifest")
    stored = read_features(finished.features_file, dataset, 1)
    shots = dataset.by_modality(dataset.split(1).test)["infrared"]
    again = load_model(finished.weights_file).embed([dataset.files[index] for index in shots], infrared=True)
    np.testing.assert_allclose(again, stored.unit(np.array(shots)), atol=1e-3)


def test_weights_that_do_not_load_in_full_are_refused(finished, tmp_path):
    with pytest.raises(InputError, match=r"typo\.safetensors is missing"):
        load_model(tmp_path / "typo.safetensors")
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes(finished.weights_file.read_bytes()[:-10])
    with pytest.raises(InputError, match="cut off"):
        load_model(cut)
    weights = load_file(finished.weights_file)
    weights["renamed"] = weights.pop("heads.specific.weight")
    with pytest.raises(InputError, match=r"heads\.specific\.weight"):
        load_weights(small_network(BASE), save(weights), tmp_path / "renamed.safetensors")


def test_a_missing_or_wrong_backbone_is_refused_before_training(tmp_path, cli, manifest, workspace):
    weights = resnet50().state_dict()
    del weights["layer3.2.conv1.weight"]
    torch.save(weights, tmp_path / "short.pth")
    with pytest.raises(InputError, match=r"layer3\.2\.conv1\.weight"):
        load_resnet50(tmp_path / "short.pth")
    for file in ("absent.pth", "short.pth"):
        done = cli("run", "ssrl/table3", "--dataset", manifest, "--weights", file)
        assert done.code == 2
        assert file in done.err
        assert workspace.runs() == []


@pytest.mark.slow
def test_the_hubs_weights_are_imagenet1k_v1(tmp_path):
    assert Sources(tmp_path, weights=hub_resnet50()).weights_name() == "imagenet1k-v1"
    assert load_resnet50(None)["conv1.weight"].shape == (64, 3, 7, 7)
