"""Inputs of realistic size for timing. Their content is noise, and they live in a temporary folder."""

import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from harness.data.datasets.reading import LAYOUTS, SYSU_INFRARED_CAMERAS
from harness.data.index import DatasetIndex, Split
from harness.planning.resolve import Job
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MODALITIES, Shot
from harness.spec.protocol import PROTOCOLS, main_protocols
from harness.spec.run import RunSpec
from harness.workspace.requests import save_request
from harness.workspace.run import Run
from harness.workspace.store import Workspace

# Cameras that see each test person, which gives galleries of about the real size.
CAMERAS_PER_PERSON = {"sysu": (3, 2), "llcm": (1.4, 1.8), "regdb": (1, 1)}


def index_like(name: str, scale: int = 1) -> DatasetIndex:
    """As many test people and images as the dataset, times `scale`, and its training people with two images each."""
    classes, _, _, people, *sizes = LAYOUTS[name].counts
    shots = [Shot(f"{p}/{n}", f"train{p}", "1", n >= 2) for p in range(classes) for n in range(4)]
    trained, random = len(shots), np.random.default_rng(0)
    for infrared, (size, seen_by) in enumerate(zip(sizes, CAMERAS_PER_PERSON[name], strict=True)):
        cameras = [camera for camera in range(1, 7) if name != "sysu" or (camera in SYSU_INFRARED_CAMERAS) == infrared]
        for person in range(people * scale):
            own = random.permutation(cameras)[: int(seen_by + random.random())]
            for n in range(round(size / people)):
                shots.append(Shot(f"{person}/{infrared}/{n}", f"{person:05d}", str(own[n % len(own)]), bool(infrared)))
    return DatasetIndex(name, Path(), shots, [], {1: Split(list(range(trained)), list(range(trained, len(shots))))})


def features_like(dataset: DatasetIndex, width: int) -> np.ndarray:
    """Noisy enough that about half the queries find their person first."""
    random = np.random.default_rng(0)
    people = np.unique([shot.person for shot in dataset.shots], return_inverse=True)[1]
    own = random.standard_normal((people.max() + 1, width), np.float32)[people]
    return own + 0.6 * width**0.25 * random.standard_normal(own.shape, np.float32)


def write_images(folder: Path, count: int) -> Path:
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
        (folder / f"{person}/{index}.jpg").write_bytes(variants[index % len(variants)])
        lines.append(f"{person}/{index}.jpg,{person},{MODALITIES[index % 2]},1,{'train' if person % 4 else 'test'}")
    (folder / "manifest.csv").write_text("\n".join(lines), encoding="utf-8")
    return folder / "manifest.csv"


def fill(workspace: Workspace, jobs: list[Job], seeds: int, score: Callable[[Job, str, RunSpec], float]) -> None:
    """Finished run folders in which every metric is what `score` says for the job, row and spec."""
    workspace.create()
    for job in jobs:
        save_request(workspace, job.request())
        wanted = [(label, spec) for rows in job.specs.values() for label, specs in rows.items() for spec in specs]
        for label, spec in ((label, replace(spec, seed=seed)) for label, spec in wanted for seed in range(seeds)):
            if not (run := workspace.run(spec.id)).record:
                run.create(spec, f"{job.artifact.id} {label}, seed {spec.seed}", "python -m harness run")
                _finish(run, spec, score(job, label, spec))


def _finish(run: Run, spec: RunSpec, score: float) -> None:
    def scores(share: float) -> dict[str, float]:
        return dict.fromkeys(METRIC_TITLES, score * share)

    main, epochs = main_protocols(spec.dataset), 60
    history = [
        {
            "epoch": e,
            "learning_rate": 0.1,
            "images_per_second": 1,
            "losses": dict.fromkeys(("total", "identity"), 1 / e),
        }
        | ({"scores": dict.fromkeys(main, scores(e / epochs))} if e % 5 == 0 else {})
        for e in range(1, epochs + 1)
    ]
    detail = {"queries": 1, "gallery": 1, "draws": "seeded", "cmc": np.linspace(score, 100, 20).tolist()}
    detail |= {"draw_deviation": scores(0.01), "chance": scores(0.02), "near_chance": False}
    result = {
        "scores": {protocol.name: scores(1) | detail for protocol in PROTOCOLS[spec.dataset]},
        "best_on_test": dict.fromkeys(main, {"epoch": epochs} | scores(1.01)),
        "untrained": {},
    }
    run.write("history", history)
    run.write("result", result)
    run.note(state="finished", epoch=epochs, epochs=epochs, step=0, steps=1)
