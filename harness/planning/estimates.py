"""The time and disk space that runs will take."""

from pathlib import Path

from harness.data.sources import Sources
from harness.spec.run import RunSpec

# Of the largest built-in method, so that estimates err on the safe side.
FULL_SIZE_WEIGHT_BYTES = 360e6
FULL_SIZE_FEATURE_BYTES = 2 * 12_288
CHECKPOINT_COPIES = 6  # weights and momentum: two checkpoints kept, and one being written
TIMING_FIELDS = (
    "image_height",
    "image_width",
    "people_per_batch",
    "images_per_person",
    "backbone_width",
    "backbone_blocks",
)


def disk_bytes_for(specs: list[RunSpec], sources: Sources, lanes: int) -> float:
    weights, features = [0.0], 0.0
    caches: dict[Path, int] = {}
    for spec in specs:
        scale = spec.recipe.backbone_width / 64
        weights.append(FULL_SIZE_WEIGHT_BYTES * scale**2)
        if sources.is_generated(spec.dataset):
            continue
        dataset = sources.dataset(spec.dataset)
        features += len(dataset.split(spec.trial).test) * FULL_SIZE_FEATURE_BYTES * scale
        pixels = len(dataset.shots) * spec.recipe.image_height * spec.recipe.image_width
        if not (file := sources.images_file(spec.dataset, spec.recipe)).exists():
            caches[file] = max(caches.get(file, 0), pixels * (4 if spec.masks else 3))
    return sum(weights) + features + sum(caches.values()) + CHECKPOINT_COPIES * max(weights) * min(lanes, len(specs))
