"""Each method's training step, embedding, start-up, checkpoint and peak memory."""

import gc
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch

from harness.bench import Measure
from harness.bench.baseline import plain_step
from harness.bench.stand_ins import index_like
from harness.data.augment import normalise
from harness.data.masks.sources import training_masks
from harness.data.sampler import Sampler
from harness.data.sources import Sources
from harness.evaluation.cost import embedding_speed
from harness.evaluation.embedding import embed_shots
from harness.evaluation.scoring import Scorer
from harness.methods.agw import AGW
from harness.methods.build import build_network
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.runtime.timing import seconds_per_call
from harness.spec.method import Method
from harness.spec.profiles import under_profile
from harness.spec.protocol import main_protocols, protocol_named
from harness.spec.run import Precision, RunSpec
from harness.training.assemble import assemble
from harness.training.tuning import step_for

MODELS: dict[str, tuple[Method, str]] = {
    "ssrl": (SSRL(), "sysu"),
    "hiw-regdb": (HIW(), "regdb"),
    "hiw-sysu": (HIW(), "sysu"),
    "deen": (DEEN(), "sysu"),
    "agw": (AGW(), "sysu"),
}
SECONDS = 5.0
FIELD_TEST_BATCH = 64


def spec_of(part: str, profile: str) -> RunSpec:
    method, dataset = MODELS[part]
    return RunSpec(method=method, recipe=under_profile(method.recipe(dataset), profile), dataset=dataset, data="")


def _peak_gib(device: torch.device) -> float:
    """Since the last call."""
    peak = torch.cuda.max_memory_allocated(device) / 2**30
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return peak


def measure_model(part: str, profile: str, device: torch.device) -> list[Measure]:
    spec = spec_of(part, profile)
    spec = replace(spec, recipe=replace(spec.recipe, steps_per_epoch=100))
    dataset = index_like(spec.dataset)
    size = len(dataset.split(1).train), spec.recipe.image_height, spec.recipe.image_width
    images = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    masks = (images[..., :1] > 127).astype(np.uint8) * 255 if spec.method.needs_masks else None
    torch.backends.cudnn.benchmark = True
    on_gpu = device.type == "cuda"

    def ours() -> dict[str, float]:
        started = time.perf_counter()
        feed, step = assemble(spec, dataset, images, masks, device)
        tuned = step_for(spec, feed, step)
        start_up = time.perf_counter() - started
        notes.append(tuned.rung)
        steps = (index for epoch in count() for index in feed.epoch(0, epoch))
        return {
            "step": 1000 * seconds_per_call(lambda: (next(steps), tuned.advance()), device, at_least=SECONDS),
            "start-up": start_up,
            "checkpoint": 1000 * seconds_per_call(step.snapshot, device),
            "embedding": 1000 / embedding_speed(step.network, spec.recipe, device),
        }

    def baseline() -> dict[str, float]:
        sampler = Sampler(dataset, 1, spec.recipe)
        network = build_network(spec, len(sampler.people), device, None)
        step = 1000 * seconds_per_call(plain_step(spec, network, sampler, images, masks), device, at_least=SECONDS)
        pixels = torch.from_numpy(images[: FIELD_TEST_BATCH if on_gpu or profile == "demo" else 4])
        with torch.no_grad():
            loaded = normalise(pixels).contiguous()
            embedding = seconds_per_call(lambda: network.eval().embed(loaded.to(device), False).cpu(), device)
        return {"step": step, "embedding": 1000 * embedding / len(pixels)}

    notes: list[str] = []
    sides = []
    for side in (ours, baseline):
        if on_gpu:
            _peak_gib(device)
        sides.append(side() | ({"peak memory": _peak_gib(device)} if on_gpu else {}))
    units = {"step": "ms", "start-up": "s", "checkpoint": "ms", "embedding": "ms", "peak memory": "GiB"}
    details = {"step": notes[0], "embedding": "an image", "checkpoint": "the pause; the write is in the background"}
    return [
        Measure(part, what, units[what], v, sides[1].get(what), details.get(what, "")) for what, v in sides[0].items()
    ]


def trained_map(spec: RunSpec, sources: Sources, device: torch.device) -> float:
    """The test mAP after a whole training on the generated pedestrians."""
    dataset = sources.dataset(spec.dataset)
    masks = training_masks(sources, spec.dataset, spec.recipe) if spec.method.needs_masks else None
    feed, step = assemble(spec, dataset, sources.images(spec.dataset, spec.recipe), masks, device)
    tuned = step_for(spec, feed, step)
    for epoch in range(spec.recipe.epochs):
        step.set_epoch(epoch)
        for _ in feed.epoch(spec.seed, epoch):
            tuned.advance()
    scorer = Scorer(dataset, 1, protocol_named(dataset.name, main_protocols(dataset.name)[0]))
    return scorer(embed_shots(step.network, dataset, feed.images, dataset.split(1).test))["map"]


def measure_training(folder: Path, device: torch.device) -> Iterator[Measure]:
    """Whether the tuned step trains as well as the plain one."""
    sources = Sources(folder, generated=True)
    precisions: tuple[Precision, ...] = ("mixed", "fp32")
    for part in ("ssrl", "hiw-regdb"):
        specs = [[replace(spec_of(part, "demo"), precision=p, seed=seed) for seed in range(3)] for p in precisions]
        tuned, plain = ([trained_map(spec, sources, device) for spec in seeds] for seeds in specs)
        note = f"mean of 3 seeds of the demo model; deviations {stdev(tuned):.1f} and {stdev(plain):.1f}"
        yield Measure("training", f"{part} test score", "mAP", fmean(tuned), fmean(plain), note)
