import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
lazy from mlflow import MlflowClient

from harness.data.augment import draw_augmentations
from harness.data.demo.pedestrians import invent, photograph
from harness.data.masks.sources import mask_source
from harness.data.sources import Sources
from harness.execution import tasks
from harness.methods.network import blank_batch, no_draws
from harness.methods.ssrl import SSRL
from harness.planning.catalog import Catalog
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from harness.planning.revisions import code_digest
from harness.spec.method import Setup
from harness.spec.profiles import under_profile
from harness.spec.run import RunSpec
from harness.training.fallback import choose_rung
from harness.training.ladder import ladder
from harness.training.rungs import FOLDED

PROJECT = Path(__file__).parents[1]
SHARED = PROJECT.parent / "shared"
NOT_OURS = "needs index files or images that are not ours to ship"
needs_real_crops = pytest.mark.skipif(not (SHARED / "real").exists(), reason=NOT_OURS)
BASE = SSRL(branches="specific", ial=False, isl=False)
CATALOG = Catalog()
STARTED = []  # processes, which conftest.py ends after each test
SHORT = ("--profile", "demo", "--device", "cpu", "--set", "epochs=3", "--set", "steps_per_epoch=3")


def write_manifest(folder, people=14, tested=4):
    random = np.random.default_rng(0)
    lines = ["path,identity,modality,camera,split,mask"]
    for number in range(people):
        person = invent(random)
        split = "test" if number < tested else "train"
        for camera, modality in enumerate(("visible", "infrared")):
            for shot in range(3):
                path = f"{modality}/{number:03d}/{shot}.png"
                image_and_mask = photograph(person, camera, modality == "infrared", random)
                for image, file in zip(image_and_mask, (folder / path, folder / "masks" / path), strict=True):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    image.save(file)
                lines.append(f"{path},{number:03d},{modality},{camera},{split},masks/{path}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder / "manifest.csv"


def small_recipe(method, dataset="sysu", **changes):
    return replace(under_profile(method.recipe(dataset), "demo"), **changes)


def small_network(method, dataset="sysu", classes=10):
    torch.manual_seed(0)
    return method.build(Setup(small_recipe(method, dataset), dataset, classes))


def random_batch(recipe, device="cpu", draw=no_draws):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(recipe.batch_size, recipe.image_height, recipe.image_width, 3), dtype=np.uint8)
    arrays = {
        "pixels": pixels,
        "masks": (pixels[..., :1] > 127) * np.uint8(255),
        "augmentations": draw_augmentations(recipe, recipe.batch_size, random),
        "labels": np.tile(np.repeat(np.arange(recipe.people_per_batch), recipe.images_per_person), 2),
        "draws": draw(recipe.batch_size, random).astype(np.float32),
    }
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    return blank_batch(recipe, device, masks=True)._replace(**tensors)


def awaken(network):
    """Gives a value to the batch norms that start at zero, so that the blocks before them show in the output."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and not layer.weight.any():
            torch.nn.init.constant_(layer.weight, 0.5)
    return network


def as_captured(work, beside=None):
    """Stands in for a capture, which does the work itself first."""
    work()
    return work


def wrapping(function):
    """Stands in for a compiler."""
    return lambda *arguments: function(*arguments)


def choose_unfolded(step, compiler, capture=as_captured, **known):
    """Chooses a rung other than the folded one, which the interpreter makes slow."""
    rungs = [rung for rung in ladder(step, compiler, {}) if rung.name != FOLDED]
    return choose_rung(step, rungs, capture=capture, **known)


def short_spec(sources, method=BASE, seed=0, **changes):
    recipe = small_recipe(method, **{"epochs": 3, "steps_per_epoch": 3} | changes)
    masks = mask_source(sources, "manifest") if method.needs_masks else ""
    data = sources.fingerprint("manifest")
    return RunSpec(method=method, recipe=recipe, dataset="manifest", profile="demo", seed=seed, data=data, masks=masks)


def train_here(workspace, sources, spec, device="cpu"):
    """Trains as a worker does, but in this process."""
    workspace.create()
    run = workspace.run(spec.id)
    run.create(spec, "a run", "a command", code_digest(spec.method))
    return run, tasks.train(tasks.WorkerContext(workspace, sources), device, spec.id)


def jobs_for(*targets, **choices):
    """Resolves the targets with no data, and under the paper profile by default."""
    return Resolver(Choices(**choices), Sources(Path(), generated=True)).jobs(CATALOG.select(targets))


def jobs_of(*artifacts, **choices):
    """Does the same for artifacts that no plugin declares."""
    return Resolver(Choices(**choices), Sources(Path(), generated=True)).jobs(list(map(Target.of, artifacts)))


def start(workspace, *words, environment=None, **options):
    """Starts a command in a process group of its own."""
    command = [sys.executable, "-m", "harness", *map(str, words), "--workspace", str(workspace.root)]
    variables = os.environ | {"PYTHONPATH": str(PROJECT)} | (environment or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
    process = subprocess.Popen(command, env=variables, start_new_session=True, preexec_fn=_hear, **pipes | options)
    STARTED.append(process)
    return process


def _hear():
    """Under nohup or in the background these are ignored, and a child would inherit that."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def finish(process, code=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == code, output
    return output


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def states(workspace):
    return [run.status().state for run in workspace.runs()]


def scores(workspace):
    return {run.id: run.result().scores for run in workspace.runs()}


def mlflow_runs(uri):
    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name("vireid-harness").experiment_id])
