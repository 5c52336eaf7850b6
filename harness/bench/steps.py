"""Each method's training step, embedding, start-up, checkpoint and peak memory."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import torch

from harness.bench import Measure
from harness.bench.baseline import plain_step
from harness.bench.stand_ins import index_like
from harness.data.augment import normalise
from harness.data.index import DatasetIndex
from harness.data.masks.sources import training_masks
from harness.data.sampler import Sampler
from harness.data.sources import Sources
from harness.evaluation.cost import embedding_speed
from harness.evaluation.embedding import embed_shots
from harness.evaluation.scoring import Scorer
from harness.methods.agw import AGW
from harness.methods.build import build_network
from harness.methods.caj import CAJ
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.hct import HCT
from harness.methods.hiw import HIW
from harness.methods.network import Compiler
from harness.methods.pmt import PMT
from harness.methods.ssrl import SSRL
from harness.runtime.devices import is_small
from harness.runtime.timing import seconds_per_call
from harness.spec.method import Method
from harness.spec.profiles import recipe_for
from harness.spec.run import Precision, RunSpec
from harness.training.assemble import assemble
from harness.training.tuning import EAGER, inductor, step_for

MODELS: dict[str, tuple[Method, str]] = {
    "ssrl": (SSRL(), "sysu"),
    "hiw-regdb": (HIW(), "regdb"),
    "hiw-sysu": (HIW(), "sysu"),
    "deen": (DEEN(), "sysu"),
    **{kind.name: (kind(), "sysu") for kind in (AGW, HCT, CAJ, DNS, PMT)},
}
SECONDS = 5.0
FIELD_TEST_BATCH = 64
CANDIDATES = ("combo_kernels", "coordinate_descent_tuning", "conv_1x1_as_mm")  # switches of Inductor


def spec_of(part: str, profile: str) -> RunSpec:
    method, dataset = MODELS[part]
    return RunSpec(method=method, recipe=recipe_for(method, dataset, profile), dataset=dataset, data="")


class Times(NamedTuple):
    """In seconds."""

    step: float
    embedding: float  # an image
    reserved_gib: float | None  # on a GPU, once the step is warm
    start_up: float = 0
    checkpoint: float = 0  # the pause; the write is in the background
    rung: str = EAGER
    fallback: str = ""


def noise_for(spec: RunSpec) -> tuple[DatasetIndex, np.ndarray, np.ndarray | None]:
    """A dataset, its images and its masks. The images are coarse, so that their features differ as real ones do."""
    dataset, height, width = index_like(spec.dataset), spec.recipe.image_height, spec.recipe.image_width
    coarse = np.random.default_rng(0).integers(192, size=(len(dataset.split(1).train), 8, 4, 3), dtype=np.uint8)
    grain = np.random.default_rng(1).integers(64, size=(height, width, 3), dtype=np.uint8)
    images = coarse.repeat(height // 8, axis=1).repeat(width // 4, axis=2) + grain
    return dataset, images, (images[..., :1] > 127) * np.uint8(255) if spec.method.needs_masks else None


def _step_and_memory(advance: Callable[[], object], device: torch.device) -> tuple[float, float | None]:
    """Memory is what stays reserved: a graph's pool does not count as allocated, and warming up briefly holds more."""
    advance()
    if on_gpu := device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    seconds = seconds_per_call(advance, device, at_least=SECONDS)
    return seconds, torch.cuda.max_memory_reserved(device) / 2**30 if on_gpu else None


def time_tuned(
    spec: RunSpec, device: torch.device, compiler: Compiler = inductor, known_faults: Mapping[str, str] | None = None
) -> Times:
    spec = replace(spec, recipe=replace(spec.recipe, steps_per_epoch=100))
    inputs, started = noise_for(spec), time.perf_counter()
    torch.backends.cudnn.benchmark = True
    feed, step = assemble(spec, *inputs, device)
    tuned = step_for(spec, feed, step, compiler=compiler, known_faults=known_faults)
    start_up = time.perf_counter() - started
    steps = (index for epoch in count() for index in feed.epoch(0, epoch))
    seconds, memory = _step_and_memory(lambda: (next(steps), tuned.advance()), device)
    checkpoint, embedding = (
        seconds_per_call(step.snapshot, device),
        1 / embedding_speed(step.network, spec.recipe, device),
    )
    return Times(seconds, embedding, memory, start_up, checkpoint, tuned.rung, tuned.fallback)


def time_plain(spec: RunSpec, device: torch.device) -> Times:
    dataset, images, masks = noise_for(spec)
    sampler = Sampler(dataset, 1, replace(spec.recipe, steps_per_epoch=100))
    network = build_network(spec, sampler.sizes, device, None)
    seconds, memory = _step_and_memory(plain_step(spec, network, sampler, images, masks), device)
    pixels = torch.from_numpy(images[: FIELD_TEST_BATCH if device.type == "cuda" or is_small(spec.recipe) else 4])
    with torch.no_grad():
        loaded = normalise(pixels).contiguous()
        embedding = seconds_per_call(lambda: network.eval().embed(loaded.to(device), False).cpu(), device)
    return Times(seconds, embedding / len(pixels), memory)


def measure_model(part: str, profile: str, device: torch.device) -> Iterator[Measure]:
    ours, plain = (timer(spec_of(part, profile), device) for timer in (time_tuned, time_plain))
    yield Measure(part, "step", "ms", 1000 * ours.step, 1000 * plain.step, _how(ours))
    yield Measure(part, "start-up", "s", ours.start_up)
    yield Measure(part, "checkpoint", "ms", 1000 * ours.checkpoint, note="the pause; the write is in the background")
    yield Measure(part, "embedding", "ms", 1000 * ours.embedding, 1000 * plain.embedding, "an image")
    if ours.reserved_gib:
        yield Measure(part, "peak memory", "GiB", ours.reserved_gib, plain.reserved_gib, "reserved after warm-up")


def measure_candidates(profile: str, device: torch.device) -> Iterator[Measure]:
    """Each switch beside the default step. One becomes a default only once a GPU has shown that it gains."""
    for part in ("ssrl", "hiw-regdb"):
        default = time_tuned(spec_of(part, profile), device)
        for switch in CANDIDATES:
            torch._dynamo.reset()
            times = time_tuned(spec_of(part, profile), device, partial(inductor, options={switch: True}))
            note = f"{_how(times)}; {times.start_up:.0f} s to start"
            yield Measure("candidates", f"{part}, {switch}", "ms", 1000 * times.step, 1000 * default.step, note)


def _how(times: Times) -> str:
    return f"{times.rung}. What failed: {times.fallback}" if times.fallback else times.rung


def trained_map(spec: RunSpec, sources: Sources, device: torch.device) -> float:
    """The test mAP after a whole training on the generated pedestrians."""
    dataset = sources.dataset(spec.dataset)
    masks = training_masks(sources, spec.dataset, spec.recipe) if spec.method.needs_masks else None
    feed, step = assemble(spec, dataset, sources.images(spec.dataset, spec.recipe), masks, device)
    tuned = step_for(spec, feed, step)
    for epoch in range(spec.recipe.epochs):
        step.set_epoch(epoch)
        for index in feed.epoch(spec.seed, epoch):
            step.set_rates(epoch, index, feed.sampler.steps)
            tuned.advance()
    scorer = Scorer(dataset, 1, dataset.declared.headline)
    return scorer(embed_shots(step.network, dataset, feed.images, dataset.split(1).test)).map


def measure_training(folder: Path, device: torch.device) -> Iterator[Measure]:
    """Whether the tuned step trains as well as the plain one."""
    sources = Sources(folder, generated=True)
    precisions: tuple[Precision, ...] = ("mixed", "fp32")
    for part in ("ssrl", "hiw-regdb"):
        specs = [[replace(spec_of(part, "demo"), precision=p, seed=seed) for seed in range(3)] for p in precisions]
        tuned, plain = ([trained_map(spec, sources, device) for spec in seeds] for seeds in specs)
        note = f"mean of 3 seeds of the demo model; deviations {stdev(tuned):.1f} and {stdev(plain):.1f}"
        yield Measure("training", f"{part} test score", "mAP", fmean(tuned), fmean(plain), note)
