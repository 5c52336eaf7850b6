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
from harness.spec.dataset import MODALITIES, Shot, dataset_named
from harness.spec.recipe import EVALUATE_EVERY
from harness.spec.run import RunSpec
from harness.workspace.records import BestEpoch, Epoch, Metrics, Result, Scores
from harness.workspace.requests import save_request
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# Cameras that see each test person, which gives galleries of about the real size.
CAMERAS_PER_PERSON = {"sysu": (3, 2), "llcm": (1.4, 1.8), "regdb": (1, 1)}


def index_like(name: str, scale: int = 1) -> DatasetIndex:
    """As many test people and images as the dataset, times `scale`, and its training people with two images each."""
    declared = dataset_named(name)
    assert declared.counts
    classes, _, _, people, *sizes = declared.counts
    shots = [Shot(f"{p}/{n}", f"train{p}", "1", n >= 2) for p in range(classes) for n in range(4)]
    trained, random = len(shots), np.random.default_rng(0)
    for infrared, (size, seen_by) in enumerate(zip(sizes, CAMERAS_PER_PERSON[name], strict=True)):
        cameras = [camera for camera in range(1, 7) if name != "sysu" or (camera in INFRARED_CAMERAS) == infrared]
        for person in range(people * scale):
            own = random.permutation(cameras)[: int(seen_by + random.random())]
            for n in range(round(size / people)):
                shots.append(Shot(f"{person}/{infrared}/{n}", f"{person:05d}", str(own[n % len(own)]), bool(infrared)))
    return DatasetIndex(declared, Path(), shots, [], {1: Split(list(range(trained)), list(range(trained, len(shots))))})


def features_like(dataset: DatasetIndex, width: int, seed: int = 0) -> np.ndarray:
    """Noisy enough that about half the queries find their person first."""
    random = np.random.default_rng(seed)
    people = np.unique([shot.person for shot in dataset.shots], return_inverse=True)[1]
    own = random.standard_normal((people.max() + 1, width), np.float32)[people]
    return own + 0.6 * width**0.25 * random.standard_normal(own.shape, np.float32)


def write_images(folder: Path, count: int, *, tested_one_in: int = 4) -> Path:
    """JPEG crops of SYSU-MM01's usual size. Returns their manifest."""
    random = np.random.default_rng(0)
    variants = []
    for _ in range(50):
        stream = io.BytesIO()
        Image.fromarray(random.integers(256, size=(40, 16, 3), dtype=np.uint8)).resize((110, 280)).save(stream, "JPEG")
        variants.append(stream.getvalue())
    lines = ["path,identity,modality,camera,split"]
    for index in range(count):
        person = index // 20
        (folder / str(person)).mkdir(parents=True, exist_ok=True)
        (folder / f"{person}/{index}.jpg").write_bytes(variants[index % len(variants)] + b"%d" % index)  # no two alike
        lines.append(
            f"{person}/{index}.jpg,{person},{MODALITIES[index % 2]},1,{'train' if person % tested_one_in else 'test'}"
        )
    (folder / "manifest.csv").write_text("\n".join(lines), encoding="utf-8")
    return folder / "manifest.csv"


def fill(workspace: Workspace, jobs: list[Job], score: Callable[[Job, str, RunSpec], float]) -> None:
    """Finished run folders in which every metric is what `score` says for the job, row and spec."""
    workspace.create()
    for job in jobs:
        save_request(workspace, job.request())
        for _, label, spec in job.runs():
            if not (run := workspace.run(spec.id)).found_record:
                run.create(spec, f"{job.artifact.id} {label}, seed {spec.seed}", "python -m harness run")
                finish_with(run, spec, score(job, label, spec))


def finish_with(run: Run, spec: RunSpec, score: float, epochs: int = 60) -> None:
    def metrics(share: float) -> Metrics:
        return Metrics(**dict.fromkeys(METRIC_TITLES, min(100, score * share)))

    dataset = dataset_named(spec.dataset)
    history = [
        Epoch(
            epoch=epoch,
            learning_rate=0.1,
            images_per_second=1,
            losses=dict.fromkeys(("total", "identity"), 1 / epoch),
            scores=dict.fromkeys(
                dataset.main_protocols if epoch % EVALUATE_EVERY == 0 else (), metrics(epoch / epochs)
            ),
        )
        for epoch in range(1, epochs + 1)
    ]
    curve, spread = np.linspace(score, 100, 20).tolist(), metrics(0.01).by_name()
    scores = Scores(
        **asdict(metrics(1)),
        queries=1,
        gallery=1,
        draws="seeded",
        cmc=curve,
        draw_deviation=spread,
        chance=metrics(0.02),
    )
    best = dict.fromkeys(dataset.main_protocols, BestEpoch(epoch=epochs, **metrics(1.01).by_name()))
    run.write("history", history)
    run.write("result", Result(scores={p.name: scores for p in dataset.protocols}, best_on_test=best, untrained={}))
    run.note(state="finished", epoch=epochs, epochs=epochs, step=0, steps=1)
