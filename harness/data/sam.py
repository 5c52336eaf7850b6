"""Masks from SAM, prompted with each crop's box and points on the body's axis.

SAM's encoder costs the same for a small crop as for its whole canvas, so many crops share one.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from harness.console import counted, say
from harness.data.augment import normalise
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.errors import InputError
from harness.files import replacing

MODEL = "facebook/sam-vit-base"
CANVAS = 1024
CELL = (256, 128)
CROP = (240, 112)  # the rest of a cell is a border that keeps neighbours apart
CELLS = [(top, left) for top in range(0, CANVAS, CELL[0]) for left in range(0, CANVAS, CELL[1])]
AXIS_POINTS = (0.12, 0.3, 0.5)  # head, chest and hips, as shares of the height


def ensure_masks(dataset: Dataset, files: dict[int, Path], device: str) -> None:
    """Makes those that are missing. Canvases are always filled alike, so an interrupted job ends as a whole one does."""
    shots = list(files)
    canvases = [shots[start : start + len(CELLS)] for start in range(0, len(shots), len(CELLS))]
    pending = [canvas for canvas in canvases if not all(files[index].exists() for index in canvas)]
    if not pending:
        return
    say(f"Making {sum(map(len, pending)):,} shape masks for {dataset.title} with SAM on {device}.")
    model = load_sam(device)
    for canvas in counted(pending, "Making masks"):
        crops = [read_image(dataset.files[i], CROP, infrared=dataset.shots[i].infrared) for i in canvas]
        for index, mask in zip(canvas, segment(model, crops), strict=True):
            with replacing(files[index], durable=False) as temporary:
                Image.fromarray(mask).save(temporary)
    load_sam.cache_clear()
    torch.cuda.empty_cache()


@cache
def load_sam(device: str) -> Any:
    try:
        from transformers import SamModel, logging
    except ImportError as error:
        raise InputError(
            'Shape masks need SAM: run pip install ".[sam]" in the project\'s folder, or give your own with --masks.'
        ) from error
    logging.disable_progress_bar()
    try:
        return SamModel.from_pretrained(MODEL).to(device).eval()
    except OSError as error:
        raise InputError(
            f"Cannot download {MODEL}. Run `python -m harness shapes` on a machine with a network and copy the "
            "workspace's cache/masks folder, or give your own masks with --masks."
        ) from error


@torch.inference_mode()
def segment(model: Any, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A boolean mask for each crop, of the same size."""
    height, width = CROP
    corners = [(top + (CELL[0] - height) // 2, left + (CELL[1] - width) // 2) for top, left in CELLS[: len(crops)]]
    canvas = np.zeros((CANVAS, CANVAS, 3), np.uint8)
    for (top, left), crop in zip(corners, crops, strict=True):
        border = [((cell - side) // 2,) * 2 for cell, side in zip(CELL, CROP, strict=True)]
        y, x = top - border[0][0], left - border[1][0]
        canvas[y : y + CELL[0], x : x + CELL[1]] = np.pad(crop, [*border, (0, 0)], mode="edge")
    boxes = [[left, top, left + width, top + height] for top, left in corners]
    points = [[[left + width / 2, top + share * height] for share in AXIS_POINTS] for top, left in corners]

    device = model.device
    with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
        found = model(
            pixel_values=normalise(torch.from_numpy(canvas)[None].to(device)),
            input_boxes=torch.tensor([boxes], dtype=torch.float32, device=device),
            input_points=torch.tensor([points], dtype=torch.float32, device=device),
            multimask_output=False,
        )
    logits = torch.nn.functional.interpolate(found.pred_masks[0].float(), (CANVAS, CANVAS), mode="bilinear")
    masks = [mask[0, top : top + height, left : left + width] for mask, (top, left) in zip(logits, corners, strict=True)]
    return list((torch.stack(masks) > 0).cpu().numpy())
