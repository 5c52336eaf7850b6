"""Inputs of realistic size for timing. Their content is noise, and they live in a temporary folder."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import asdict
from PIL import Image

from harness.data.datasets.sysu import INFRARED_CAMERAS
from harness.data.index import DatasetIndex, Split
from harness.planning.jobs import Job
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MODALITIES, Counts, Shot, dataset_named
from harness.spec.recipe import EVALUATE_EVERY
from harness.spec.run import RunSpec
from harness.workspace.records import BestEpoch, Epoch, Metrics, Result, Scores
from harness.workspace.requests import save_request
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# Cameras that see each test identity, which gives galleries of about the real size.
CAMERAS_PER_IDENTITY = frozendict(sysu=(3, 2), llcm=(1.4, 1.8), regdb=(1, 1))


def index_like(name: str, scale: int = 1) -> DatasetIndex:
    """It has the dataset's test identities and images times `scale`. A training identity has two images a modality."""
    declared = dataset_named(name)
    assert declared.counts
    counts = Counts(*declared.counts)
    shots = []
    for identity in range(counts.train_identities):
        shots += [Shot(f"{identity}/{number}", f"train{identity}", "1", number >= 2) for number in range(4)]
    trained = len(shots)
    random = np.random.default_rng(0)
    sizes = counts.test_visible, counts.test_infrared
    for infrared, (size, seen_by) in enumerate(zip(sizes, CAMERAS_PER_IDENTITY[name], strict=True)):
        cameras = list(range(1, 7))
        if name == "sysu":
            cameras = [camera for camera in cameras if (camera in INFRARED_CAMERAS) == infrared]
        for identity in range(counts.test_identities * scale):
            seeing = random.permutation(cameras)[: int(seen_by + random.random())]
            for number in range(round(size / counts.test_identities)):
                path = f"{identity}/{infrared}/{number}"
                shots.append(Shot(path, f"{identity:05d}", str(seeing[number % len(seeing)]), bool(infrared)))
    split = Split(list(range(trained)), list(range(trained, len(shots))))
    return DatasetIndex(declared, Path(), shots, [], {1: split})


def features_like(dataset: DatasetIndex, width: int, seed: int = 0) -> np.ndarray:
    """They are noisy enough that about half the queries find their identity first."""
    random = np.random.default_rng(seed)
    identities = np.unique([shot.person for shot in dataset.shots], return_inverse=True)[1]
    centres = random.standard_normal((identities.max() + 1, width), np.float32)[identities]
    return centres + 0.6 * width**0.25 * random.standard_normal(centres.shape, np.float32)


def write_images(folder: Path, count: int, *, tested_one_in: int = 4) -> Path:
    """Writes JPEG crops of SYSU-MM01's usual size, and returns their manifest."""
    random = np.random.default_rng(0)
    variants = []
    for _ in range(50):
        stream = io.BytesIO()
        Image.fromarray(random.integers(256, size=(40, 16, 3), dtype=np.uint8)).resize((110, 280)).save(stream, "JPEG")
        variants.append(stream.getvalue())
    lines = ["path,identity,modality,camera,split"]
    for index in range(count):
        identity = index // 20
        path = f"{identity}/{index}.jpg"
        split = "train" if identity % tested_one_in else "test"
        (folder / str(identity)).mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(variants[index % len(variants)] + b"%d" % index)  # no two alike
        lines.append(f"{path},{identity},{MODALITIES[index % 2]},1,{split}")
    (folder / "manifest.csv").write_text("\n".join(lines), encoding="utf-8")
    return folder / "manifest.csv"


def fill(workspace: Workspace, jobs: list[Job], score: Callable[[Job, str, RunSpec], float]) -> None:
    """Writes finished run folders, in which every metric is what `score` says for the job, row and spec."""
    workspace.create()
    for job in jobs:
        save_request(workspace, job.request())
        for _, label, spec in job.runs():
            run = workspace.run(spec.id)
            if not run.found_record:
                run.create(spec, f"{job.artifact.id} {label}, seed {spec.seed}", "python -m harness run")
                finish_with(run, spec, score(job, label, spec))


def finish_with(run: Run, spec: RunSpec, score: float, epochs: int = 60) -> None:
    def metrics(share: float) -> Metrics:
        return Metrics(**dict.fromkeys(METRIC_TITLES, min(100, score * share)))

    dataset = dataset_named(spec.dataset)
    history = []
    for epoch in range(1, epochs + 1):
        tested = dataset.main_protocols if epoch % EVALUATE_EVERY == 0 else ()
        entry = Epoch(
            epoch=epoch,
            learning_rate=0.1,
            images_per_second=1,
            losses=dict.fromkeys(("total", "identity"), 1 / epoch),
            scores=dict.fromkeys(tested, metrics(epoch / epochs)),
        )
        history.append(entry)
    scores = Scores(
        **asdict(metrics(1)),
        queries=1,
        gallery=1,
        draws="seeded",
        cmc=np.linspace(score, 100, 20).tolist(),
        draw_deviation=metrics(0.01).by_name(),
        chance=metrics(0.02),
    )
    best = dict.fromkeys(dataset.main_protocols, BestEpoch(epoch=epochs, **metrics(1.01).by_name()))
    run.write("history", history)
    by_protocol = {protocol.name: scores for protocol in dataset.protocols}
    run.write("result", Result(scores=by_protocol, best_on_test=best, untrained={}))
    run.note(state="finished", epoch=epochs, epochs=epochs, step=0, steps=1)
