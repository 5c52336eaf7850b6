"""Runs that train nothing: features from other code, and a model on another dataset than its own."""

from pathlib import Path

import torch

from harness.base.errors import InputError, RunFailed, require
from harness.data.pixels import Pixels
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_shots
from harness.evaluation.feature_files import read_features, refuse_leak
from harness.evaluation.run_scores import write_result
from harness.evaluation.scoring import Features, all_scorers
from harness.evaluation.trained import trained_model
from harness.runtime.environment import describe_environment
from harness.spec.imported import Imported
from harness.spec.run import RunSpec
from harness.workspace.checksums import read_weights
from harness.workspace.run import Run
from harness.workspace.store import Workspace


def imported_features(spec: RunSpec, sources: Sources) -> Features:
    method = spec.method
    assert isinstance(method, Imported)
    file = Path(method.files_of(spec.trial)[spec.seed])
    dataset = sources.dataset(spec.dataset)
    features = read_features(file, dataset, spec.trial, method.infrared_queries, in_name_order=method.in_name_order)
    require(not features.is_one_draw, f"{file} holds one draw of the gallery. A row needs every test image's feature.")
    require(sources.features_name(method, spec.trial) == spec.features, f"{file} has just changed. Repeat the command.")
    try:
        all_scorers(dataset, spec.trial)[dataset.declared.headline.name].require_all(features)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    return features


def score_only(run: Run, spec: RunSpec, workspace: Workspace, sources: Sources, device: torch.device) -> None:
    dataset = sources.dataset(spec.dataset)
    require(sources.fingerprint(spec.dataset) == spec.data, "The data changed after this run was planned.")
    if spec.model_run:
        source = workspace.run(spec.model_run)
        state = source.status().state
        if state != "finished":
            raise RunFailed(f"It scores the model of {source.id}, whose state is {state}.")
        model = trained_model(source.weights_file, *read_weights(source.weights_file), device)
        refuse_leak(model.trained_on, dataset, spec.trial)
        images = Pixels(sources.images(spec.dataset, spec.recipe), device, resident=False)
        features = embed_shots(model.network, dataset, images, dataset.split(spec.trial).test)
    else:
        features = imported_features(spec, sources)
    run.write("environment", [describe_environment(device, torch.float32)])
    scorers = {name: scorer for name, scorer in all_scorers(dataset, spec.trial).items() if scorer.covers(features)}
    write_result(run, dataset, features, scorers, history=[])
