"""Scores DEEN's released checkpoint with our data path and evaluator, which tests both on the real images."""

import re
from pathlib import Path

import torch

from harness.base.errors import InputError, RunFailed, require
from harness.base.files import file_digest
from harness.data.pixels import Pixels
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_shots
from harness.evaluation.run_scores import write_result
from harness.evaluation.scoring import all_scorers
from harness.evaluation.trained import save_weights
from harness.methods.build import build_network
from harness.methods.deen import DEEN
from harness.methods.deen.released import read_released
from harness.runtime.environment import describe_environment
from harness.runtime.tensor_files import check_layers
from harness.spec.artifacts import Row, Table, columns
from harness.spec.dataset import dataset_named
from harness.spec.paper import Paper
from harness.spec.run import RunSpec
from harness.training.health import check_varied
from harness.workspace.published import save_paper
from harness.workspace.requests import Request, Setting, save_request
from harness.workspace.store import Workspace

LABEL = "DEEN, released checkpoint"


def import_deen(
    file: Path, name: str, trial: int | None, workspace: Workspace, sources: Sources, device: torch.device, command: str
) -> Request:
    has_trials = dataset_named(name).trials > 1
    trial = _trial_of(file, trial) if has_trials else 1
    dataset, weights, method = sources.dataset(name), read_released(file), DEEN()
    split = dataset.split(trial)
    spec = RunSpec(
        method=method,
        recipe=method.recipe(name),
        dataset=name,
        trial=trial,
        profile="imported",
        precision="fp32",
        data=sources.fingerprint(name),
        weights=f"imported-{file_digest(file)[:16]}",
    )
    network = build_network(spec, dataset.sizes(trial), device, None)
    check_layers(weights, network.state_dict(), f"{file} is not DEEN trained on {dataset.title}")
    network.load_state_dict({layer: weights[layer] for layer in network.state_dict() if layer in weights})

    workspace.create()
    run = workspace.run(spec.id)
    if run.status().state != "finished":
        try:
            images = Pixels(sources.images(name, spec.recipe), device, resident=False)
            features = embed_shots(network, dataset, images, split.test)
            check_varied(features, dataset, 0)
        except RunFailed as error:
            raise InputError(f"{file} gives no usable features on {dataset.title}. {error}") from error
        run.create(spec, f"{LABEL}, {name}", command)
        run.write("environment", [describe_environment(device, torch.float32)])
        save_weights(run, network, dataset)
        write_result(run, dataset, features, all_scorers(dataset, trial), history=[])

    table = Table(
        id=f"deen/released-{name}-{spec.group[-6:]}",
        title=f"{file.name} on {dataset.title}" + (f", trial {trial}" if has_trials else ""),
        rows=(Row(LABEL, method, published_as="DEEN"),),
        columns=columns(name, " ".join(dataset.declared.main_protocols), "rank1 rank10 rank20 map"),
        compares_methods=True,
    )
    request = Request(Setting(profile="imported"), table, {name: {LABEL: [spec.group]}}, seeds={spec.group: 1})
    save_paper(workspace, Paper(id=table.paper, title="DEEN", published_in_full=False), [])
    save_request(workspace, request)
    return request


def _trial_of(file: Path, given: int | None) -> int:
    """The checkpoint does not record its trial, but DEEN's code puts it in the file's name."""
    if named := re.search(r"trial_(\d+)", file.name):
        leak = f"{file.name} was trained on trial {named[1]}, so it has seen many test people of trial {given}."
        require(given in (None, int(named[1])), f"{leak} Use --trial {named[1]}.")
        return int(named[1])
    if given is None:
        raise InputError(
            "Give --trial, the trial that it was trained on. Any other would test it on people it has seen."
        )
    return given
