"""Scores a checkpoint of a method's released code with our data path and evaluator, which tests both."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn

from harness.base.errors import InputError, RunFailed, require, some
from harness.base.files import digest, file_digest
from harness.data.pixels import Pixels
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_shots
from harness.evaluation.run_scores import write_result
from harness.evaluation.scoring import all_scorers
from harness.evaluation.trained import save_weights
from harness.methods.build import build_network
from harness.runtime.environment import describe_environment
from harness.runtime.tensor_files import check_layers, read_tensors
from harness.spec.artifacts import Row, Table, columns
from harness.spec.dataset import dataset_named
from harness.spec.method import Method, Released
from harness.spec.paper import Paper
from harness.spec.run import RunSpec
from harness.spec.setting import Setting
from harness.training.health import check_varied
from harness.workspace.published import save_paper
from harness.workspace.requests import Request, save_request
from harness.workspace.store import Workspace


def import_checkpoint(
    file: Path,
    method: Method,
    name: str,
    trial: int | None,
    workspace: Workspace,
    sources: Sources,
    device: torch.device,
    command: str,
) -> Request:
    assert method.released is not None
    title = method.released.title
    label = f"{title}, released checkpoint"
    has_trials = dataset_named(name).trials > 1
    trial = _trial_of(file, trial) if has_trials else 1
    dataset = sources.dataset(name)
    stored = read_tensors(file)
    split = dataset.split(trial)
    spec = RunSpec(
        method=method,
        recipe=method.recipe(name),
        dataset=name,
        trial=trial,
        profile="imported",
        precision="fp32",
        data=sources.fingerprint(name),
        weights=f"imported-{digest([file_digest(file), 'with the stored channels'])}",
    )
    network = build_network(spec, dataset.sizes(trial), device, None)
    problem = f"{file} is not {title} trained on {dataset.title}"
    load_released(network, stored["net"] if isinstance(stored.get("net"), dict) else stored, method.released, problem)

    workspace.create()
    run = workspace.run(spec.id)
    if run.status().state != "finished":
        try:
            images = Pixels(sources.images(name, spec.recipe, keeps_tint=True), device, resident=False)
            features = embed_shots(network, dataset, images, split.test)
            check_varied(features, dataset, 0)
        except RunFailed as error:
            raise InputError(f"{file} gives no usable features on {dataset.title}. {error}") from error
        run.create(spec, f"{label}, {name}", command)
        run.write("environment", [describe_environment(device, torch.float32)])
        save_weights(run, network, dataset)
        write_result(run, dataset, features, all_scorers(dataset, trial), history=[])

    tested_on = f"{dataset.title}, trial {trial}" if has_trials else dataset.title
    table = Table(
        id=f"{method.name}/released-{name}-{spec.group[-6:]}",
        title=f"{file.name} on {tested_on}",
        rows=(Row(label, method, published_as=title),),
        columns=columns(name, " ".join(dataset.declared.main_protocols), "rank1 rank10 rank20 map"),
        kind="comparison",
    )
    request = Request(Setting(profile="imported"), table, {name: {label: [spec.group]}}, seeds={spec.group: 1})
    save_paper(workspace, Paper(id=table.paper, title=title, published_in_full=False), [])
    save_request(workspace, request)
    return request


def load_released(network: nn.Module, stored: dict[str, Tensor], released: Released, problem: str) -> None:
    layers = network.state_dict()
    saved = {str(name).removeprefix("module."): value for name, value in stored.items()}
    weights = {released.our_name(name): value for name, value in saved.items()}
    check_layers(weights, layers, problem)
    unknown = [name for name in saved if released.our_name(name) not in layers and not re.match(released.unused, name)]
    require(not unknown, f"{problem}. It has layers that its released code lacks: {some(unknown)}.")
    network.load_state_dict({layer: weights[layer] for layer in layers if layer in weights})


def _trial_of(file: Path, given: int | None) -> int:
    """The checkpoint does not record its trial, but the released scripts put it in the file's name."""
    if named := re.search(r"trial_(\d+)", file.name):
        leak = f"{file.name} was trained on trial {named[1]}, so it has seen many test people of trial {given}."
        require(given in (None, int(named[1])), f"{leak} Use --trial {named[1]}.")
        return int(named[1])
    if given is None:
        raise InputError(
            "Give --trial, the trial that it was trained on. Any other would test it on identities it has seen."
        )
    return given
