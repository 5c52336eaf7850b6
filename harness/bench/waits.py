"""Everything else that users wait for: scoring, the cache, masks, pictures and the commands."""

import math
import shutil
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
lazy from transformers import SamConfig, SamModel  # optional: the extra [sam]

from harness.bench import Measure
from harness.bench.baseline import score_by_loop
from harness.bench.stand_ins import features_like, fill, finish_with, index_like, write_images
from harness.data.masks.sam import CELLS, CROP, segment
from harness.data.sources import Sources
from harness.evaluation.cost import full_size
from harness.evaluation.feature_files import write_features
from harness.evaluation.run_scores import write_result
from harness.evaluation.scoring import Features, Scorer, all_scorers
from harness.evaluation.trained import save_weights
from harness.figures.activations import grad_cam, outputs_of
from harness.figures.distributions import flatten
from harness.methods.agw import AGW
from harness.methods.build import build_network
from harness.methods.ssrl import SSRL
from harness.planning.catalog import Catalog
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from harness.runtime.timing import seconds_per_call
from harness.spec.artifacts import Table
from harness.spec.dataset import MANIFEST
from harness.spec.profiles import under_profile
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec
from harness.workspace.requests import save_request
from harness.workspace.store import Workspace

IMAGES = 4_000
RUNS = 1_000
SYSU_TEST_IMAGES = 10_578
VERIFIED_RUNS = 4
VERIFIED_WIDTHS = (2048, 6144)  # AGW's and SSRL's


def timed(call: Callable[[], object], repeats: int = 1) -> float:
    """Returns the best of the repeats, in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def measure_scoring(scale: int) -> Iterator[Measure]:
    cases = [("sysu", "all", 32), ("llcm", "i2v", 32), ("sysu", "all", 6144 // scale)]
    if scale == 1:
        cases.append(("sysu", "all-reranked", 2048))
    repeats = 3 if scale == 1 else 1
    for name, protocol, width in cases:
        dataset = index_like(name, scale)
        features = Features(np.arange(len(dataset.shots)), features_like(dataset, width))
        scorer = Scorer(dataset, 1, dataset.declared.protocol(protocol))
        queries = scorer.searches[0].queries
        what = f"{name} {protocol}, {len(queries):,} queries, width {width}"
        baseline = None
        if scale == 1 and not scorer.protocol.reranked:
            baseline = timed(partial(_score_by_loop, scorer, features))
        yield Measure("scoring", what, "s", timed(partial(scorer, features), repeats), baseline)
        tracemalloc.start()
        scorer(features)
        yield Measure("scoring", what, "GiB", tracemalloc.get_traced_memory()[1] / 2**30, note="beyond the features")
        tracemalloc.stop()


def _score_by_loop(scorer: Scorer, features: Features) -> None:
    queries, galleries = scorer.searches[0]
    vectors = features.unit(queries)
    for gallery in galleries:
        similarity = scorer.masked(features.unit(gallery) @ vectors.T, gallery, queries).T.copy()
        score_by_loop(
            similarity, np.isinf(similarity), scorer.identities[queries], scorer.identities[gallery], by_identity=True
        )


def measure_data(folder: Path, scale: int) -> Iterator[Measure]:
    manifest = write_images(folder / "images", IMAGES * scale)
    recipe = Recipe()
    sources = Sources(folder / "cache", manifest=manifest)
    files = sources.dataset("manifest").files
    size = recipe.image_width, recipe.image_height

    def plain_cache() -> None:
        images = [np.asarray(Image.open(file).resize(size, Image.Resampling.LANCZOS)) for file in files]
        np.save(folder / "plain.npy", images)

    count = f"{len(files):,} images"
    yield Measure(
        "data", f"cache of {count}", "s", timed(lambda: sources.images("manifest", recipe)), timed(plain_cache)
    )
    options = ["--dataset", str(manifest), "--workspace", str(folder)]
    yield Measure("data", f"check-data, {count}", "s", _command(["check-data", *options], 1))
    yield Measure("data", f"plan, {count}", "s", _command(["plan", "table3", *options]))


def measure_masks(device: torch.device) -> Iterator[Measure]:
    model = SamModel(SamConfig()).to(device).eval()  # SAM ViT-B untrained, which takes as long
    crops = list(np.random.default_rng(0).integers(256, size=(len(CELLS), *CROP, 3), dtype=np.uint8))
    together = 1000 * seconds_per_call(partial(segment, model, crops), device)
    alone = 1000 * seconds_per_call(partial(segment, model, crops[:1]), device)
    yield Measure("masks", "a mask", "ms", together / len(crops), alone, "the baseline gives each crop its own canvas")


def measure_pictures(device: torch.device, scale: int) -> Iterator[Measure]:
    points = np.random.default_rng(0).standard_normal((400 * scale, 6144), np.float32)
    yield Measure("pictures", f"t-SNE of {len(points):,} features", "s", timed(lambda: flatten(points, 0)))
    network, recipe = full_size(SSRL(), "sysu")
    network.to(device).eval()
    image = torch.randn(1, 3, recipe.image_height, recipe.image_width, device=device)

    def attend() -> None:
        with outputs_of(network.get_submodule("trunks.shared")) as outputs:
            score = network.embed(image, False).sum()
        grad_cam(outputs[0], score, 6)

    yield Measure("pictures", "Grad-CAM of an image, full size", "s", seconds_per_call(attend, device))


def measure_commands(folder: Path, scale: int) -> Iterator[Measure]:
    empty = ["--workspace", str(folder / "empty")]
    for words in (["--help"], ["list"], ["plan", "all", *empty], ["status", *empty]):
        yield Measure("commands", " ".join(words[:2]).removesuffix(" --workspace"), "s", _command(words))

    workspace = Workspace(folder / "full")
    random = np.random.default_rng(0)
    tables = [target for target in Catalog().select(["all"]) if isinstance(target.artifact, Table)]
    sources = Sources(workspace.cache, generated=True)
    once = Resolver(Choices(profile="demo"), sources).jobs(tables)
    runs_of_a_seed = {spec.id for job in once for _, _, spec in job.runs()}
    seeds = math.ceil(RUNS * scale / len(runs_of_a_seed))
    jobs = Resolver(Choices(profile="demo", seeds=seeds), sources).jobs(tables)
    fill(workspace, jobs, lambda *_: random.uniform(60, 70))
    full = ["--workspace", str(workspace.root)]
    runs = f"{len(workspace.runs()):,} runs"
    yield Measure("commands", f"status, {runs}", "s", _command(["status", *full]))
    yield Measure(
        "commands", f"plan all, {runs}", "s", _command(["plan", "all", "--seeds", str(min(seeds, 100)), *full])
    )
    for when in ("first", "again"):
        yield Measure("commands", f"report, {runs}, {when}", "s", _command(["report", *full], 1))


def measure_tools(folder: Path, scale: int) -> Iterator[Measure]:
    """Uses as many images as SYSU-MM01 tests, all in one gallery, with the demo's AGW and 512-wide features."""
    manifest = write_images(folder / "tools", SYSU_TEST_IMAGES * scale, tested_one_in=1)
    workspace = Workspace(folder / "tools-workspace")
    method = AGW()
    sources = Sources(workspace.cache, manifest=manifest)
    dataset = sources.dataset(MANIFEST)
    recipe = under_profile(method.recipe(MANIFEST), "demo")
    workspace.create()
    for seed in range(2):
        spec = RunSpec(method=method, recipe=recipe, dataset=MANIFEST, seed=seed, data=sources.fingerprint(MANIFEST))
        run = workspace.run(spec.id)
        run.create(spec, "", "")
        finish_with(run, spec, 50)
        vectors = features_like(dataset, 512, seed).astype(np.float16)
        write_features(run.features_file, [shot.path for shot in dataset.shots], vectors, dataset.trained_on(1))
    with warnings.catch_warnings(action="ignore"):  # with no one to train on, its classifier is empty
        save_weights(run, build_network(spec, dataset.sizes(1), torch.device("cpu"), None), dataset)
    search = ["search", str(run.weights_file), dataset.files[0], "--gallery", str(manifest)]
    commands = {
        "score": ["score", str(run.features_file), "--protocol", "i2v", "--dataset", str(manifest)],
        "compare": ["compare", *(compared.id for compared in workspace.runs()), "--dataset", str(manifest)],
        "search, first": search,
        "search, again": search,
    }
    for name, words in commands.items():
        seconds = _command([*words, "--workspace", str(workspace.root)], 1)
        yield Measure("tools", f"{name}, {len(dataset.files):,} images", "s", seconds)


def measure_verify(folder: Path, scale: int) -> Iterator[Measure]:
    """The runs have SYSU-MM01's test set and no weights, as in a bundle. `scale` multiplies their number."""
    dataset = index_like("sysu")
    test = np.array(dataset.split(1).test)
    scorers = all_scorers(dataset, 1)
    (target,) = Catalog().select(["ssrl/table3"])
    one_row = Target(target.artifact, frozenset([target.artifact.rows[0].label]))
    for width in VERIFIED_WIDTHS:
        workspace = Workspace(folder / f"verify-{width}")
        workspace.create()
        choices = Choices(seeds=VERIFIED_RUNS * scale)
        (job,) = Resolver(choices, Sources(workspace.cache, generated=True)).jobs([one_row])
        save_request(workspace, job.request())
        for _, label, spec in job.runs():
            run = workspace.run(spec.id)
            run.create(spec, label, "")
            vectors = features_like(dataset, width, spec.seed)[test].astype(np.float16)
            write_result(run, dataset, Features(test, vectors), scorers, history=[])
        runs = len(workspace.runs())
        what = f"{runs} runs, width {width:,}"
        seconds, gib = _time_and_memory(["verify", "--workspace", str(workspace.root)])
        yield Measure("verify", what, "s", seconds / runs, note="a run, with the command's start")
        yield Measure("verify", what, "GiB", gib, note="the whole process")
        if scale == 1:
            seconds, _ = _time_and_memory(["verify", "--every-protocol", "--workspace", str(workspace.root)])
            yield Measure("verify", f"{what}, every protocol", "s", seconds / runs, note="a run")
        shutil.rmtree(workspace.root)


def _time_and_memory(words: list[str]) -> tuple[float, float]:
    """Gives the command's seconds and its peak in GiB. A small process starts it, or the peak would be this one's."""
    starter = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", starter, sys.executable, "-m", "harness", *words]
    started = time.perf_counter()
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - started, peak / (2**30 if sys.platform == "darwin" else 2**20)


def _command(words: list[str], repeats: int = 3) -> float:
    return timed(
        lambda: subprocess.run([sys.executable, "-m", "harness", *words], check=True, capture_output=True), repeats
    )
