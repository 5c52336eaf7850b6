"""Each method's training step, embedding, start-up, checkpoint and peak memory."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch

from harness.base.errors import RunFailed
from harness.bench import Measure, Times
from harness.bench.baseline import plain_step
from harness.bench.models import NIGHT_PARTS, spec_of
from harness.bench.stand_ins import index_like
from harness.data.augment import normalise
from harness.data.index import DatasetIndex
from harness.data.masks.sources import training_masks
from harness.data.sampler import Sampler
from harness.data.sources import Sources
from harness.evaluation.cost import embedding_speed
from harness.evaluation.embedding import embed_pixels, embed_shots
from harness.evaluation.scoring import Scorer
from harness.methods.build import build_network
from harness.runtime.devices import is_small
from harness.runtime.timing import seconds_per_call
from harness.spec.run import Precision, RunSpec
from harness.training.assemble import Assembly, assemble
from harness.training.fallback import ChosenRung, choose_on_first_batch, may_compile
from harness.training.ladder import inductor, ladder
from harness.training.rungs import EAGER

SECONDS = 5.0
FIELD_TEST_BATCH = 64


def noise_for(spec: RunSpec) -> tuple[DatasetIndex, np.ndarray, np.ndarray | None]:
    """Makes a dataset, its images and its masks. The images are coarse, so their features differ as real ones do."""
    dataset = index_like(spec.dataset)
    height, width = spec.recipe.image_height, spec.recipe.image_width
    coarse = np.random.default_rng(0).integers(192, size=(len(dataset.split(1).train), 8, 4, 3), dtype=np.uint8)
    grain = np.random.default_rng(1).integers(64, size=(height, width, 3), dtype=np.uint8)
    images = coarse.repeat(height // 8, axis=1).repeat(width // 4, axis=2) + grain
    masks = (images[..., :1] > 127) * np.uint8(255) if spec.method.needs_masks else None
    return dataset, images, masks


def _step_and_memory(advance: Callable[[], object], device: torch.device) -> tuple[float, float | None]:
    """Memory is what stays reserved: a graph's pool does not count as allocated, and warming up briefly holds more."""
    advance()
    on_gpu = device.type == "cuda"
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    seconds = seconds_per_call(advance, device, at_least=SECONDS)
    reserved_gib = torch.cuda.max_memory_reserved(device) / 2**30 if on_gpu else None
    return seconds, reserved_gib


def time_rung(spec: RunSpec, device: torch.device, name: str, switches: tuple[str, ...] = ()) -> Times | None:
    """Returns None if that rung can take nothing of this model. It raises if the rung fails."""
    spec = replace(spec, recipe=replace(spec.recipe, steps_per_epoch=100))
    inputs = noise_for(spec)
    torch.backends.cudnn.benchmark = True

    def start() -> tuple[Assembly, ChosenRung, float]:
        started = time.perf_counter()
        assembly = assemble(spec, *inputs, device)
        feed, step = assembly
        rungs = []
        if name != EAGER:
            rungs = [rung for rung in ladder(step, inductor, {name: switches}) if rung.name == name]
        chosen = choose_on_first_batch(feed, step, 0, rungs)
        if chosen.rung != name and chosen.fallback:
            raise RunFailed(chosen.fallback.removeprefix(f"{name}: "))
        return assembly, chosen, time.perf_counter() - started

    start_up = start()[-1]
    gc.collect()
    (feed, step), chosen, next_start_up = start()
    if chosen.rung != name:
        return None
    steps = (index for epoch in count() for index in feed.epoch(0, epoch))

    def feed_and_advance() -> None:
        next(steps)
        chosen.advance()

    seconds, memory = _step_and_memory(feed_and_advance, device)
    in_fp32 = partial(embed_pixels, step.network.eval())
    return Times(
        step=seconds,
        embedding=1 / embedding_speed(chosen.embed or partial(in_fp32, dtype=step.dtype), spec.recipe, device),
        reserved_gib=memory,
        last_embedding=1 / embedding_speed(in_fp32, spec.recipe, device),
        start_up=start_up,
        next_start_up=next_start_up,
        checkpoint=seconds_per_call(step.snapshot, device),
        fallback=chosen.fallback,
    )


def time_plain(spec: RunSpec, device: torch.device) -> Times:
    dataset, images, masks = noise_for(spec)
    sampler = Sampler(dataset, 1, replace(spec.recipe, steps_per_epoch=100))
    network = build_network(spec, sampler.sizes, device, None)
    seconds, memory = _step_and_memory(plain_step(spec, network, sampler, images, masks), device)
    batch_size = FIELD_TEST_BATCH if device.type == "cuda" or is_small(spec.recipe) else 4
    pixels = torch.from_numpy(images[:batch_size])
    with torch.no_grad():
        loaded = normalise(pixels).contiguous()
        embedding = seconds_per_call(lambda: network.eval().embed(loaded.to(device), False).cpu(), device)
    return Times(seconds, embedding / len(pixels), memory)


def trained_map(spec: RunSpec, sources: Sources, device: torch.device) -> float:
    """Returns the test mAP after a whole training on the generated pedestrians."""
    dataset = sources.dataset(spec.dataset)
    masks = training_masks(sources, spec.dataset, spec.recipe) if spec.method.needs_masks else None
    feed, step = assemble(spec, dataset, sources.images(spec.dataset, spec.recipe), masks, device)
    rungs = ladder(step, inductor, {}) if may_compile(spec, device) else []
    chosen = choose_on_first_batch(feed, step, spec.seed, rungs)
    for epoch in range(spec.recipe.epochs):
        step.set_epoch(epoch)
        for index in feed.epoch(spec.seed, epoch):
            step.set_learning_rates(epoch, index, feed.sampler.steps)
            chosen.advance()
    scorer = Scorer(dataset, 1, dataset.declared.headline)
    return scorer(embed_shots(step.network, dataset, feed.images, dataset.split(1).test)).map


def measure_training(folder: Path, device: torch.device) -> Iterator[Measure]:
    """Shows whether the compiled step trains as well as the plain one."""
    sources = Sources(folder, generated=True)

    def maps_by_seed(part: str, precision: Precision) -> list[float]:
        spec = replace(spec_of(part, "demo"), precision=precision)
        return [trained_map(replace(spec, seed=seed), sources, device) for seed in range(3)]

    for part in NIGHT_PARTS:
        compiled = maps_by_seed(part, "mixed")
        plain = maps_by_seed(part, "fp32")
        note = f"mean of 3 seeds of the demo model; standard deviations {stdev(compiled):.1f} and {stdev(plain):.1f}"
        yield Measure("training", f"{part} test score", "mAP", fmean(compiled), fmean(plain), note)
