"""Masks from SAM, prompted with each crop's box and points on the body's axis.

SAM's encoder costs the same for a small crop as for its whole canvas, so many crops share one.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
lazy import transformers

from harness.base.console import say, with_progress
from harness.base.errors import require
from harness.base.files import replacing
from harness.data.augment import normalise
from harness.data.images import read_image
from harness.data.index import DatasetIndex
from harness.data.masks.sources import NEEDS_SAM
from harness.runtime.hub import hub_weights

MODEL = "facebook/sam-vit-base"
REVISION = "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f"
CANVAS = 1024
CELL = (256, 128)
BORDER = 8  # keeps neighbours apart
CROP = (CELL[0] - 2 * BORDER, CELL[1] - 2 * BORDER)
CELLS = [(top, left) for top in range(0, CANVAS, CELL[0]) for left in range(0, CANVAS, CELL[1])]
AXIS_POINTS = (0.12, 0.3, 0.5)  # head, chest and hips, as shares of the height


def ensure_masks(dataset: DatasetIndex, files: dict[int, Path], device: str) -> None:
    """Makes the missing masks. Canvases are always filled alike, so a resumed job ends as a whole one does."""
    shots = list(files)
    canvases = [shots[start : start + len(CELLS)] for start in range(0, len(shots), len(CELLS))]
    pending = [canvas for canvas in canvases if not all(files[index].exists() for index in canvas)]
    if not pending:
        return
    say(f"Making {sum(map(len, pending)):,} shape masks for {dataset.title} with SAM on {device}.")
    model = load_sam(device)
    for canvas in with_progress(pending, "Making masks"):
        crops = [read_image(dataset.files[i], CROP, infrared=dataset.shots[i].infrared) for i in canvas]
        for index, mask in zip(canvas, segment(model, crops), strict=True):
            with replacing(files[index], durable=False) as temporary:
                Image.fromarray(mask).save(temporary)


def fetch_sam() -> str:
    """Returns SAM's folder in the hub's cache. It is downloaded only if it is not there."""
    require(find_spec("transformers") is not None, NEEDS_SAM)
    return str(hub_weights(MODEL, REVISION, "Or give your own masks with --masks.", ("config.json",)).parent)


def load_sam(device: str) -> Any:
    folder = fetch_sam()
    transformers.logging.disable_progress_bar()
    return transformers.SamModel.from_pretrained(folder).to(device).eval()


@torch.inference_mode()
def segment(model: Any, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns a boolean mask for each crop, of the same size."""
    height, width = CROP
    canvas = np.zeros((CANVAS, CANVAS, 3), np.uint8)
    for (y, x), crop in zip(CELLS, crops, strict=False):
        canvas[y : y + CELL[0], x : x + CELL[1]] = np.pad(crop, [(BORDER, BORDER)] * 2 + [(0, 0)], mode="edge")
    corners = [(y + BORDER, x + BORDER) for y, x in CELLS[: len(crops)]]
    boxes = [[left, top, left + width, top + height] for top, left in corners]
    points = [[[left + width / 2, top + share * height] for share in AXIS_POINTS] for top, left in corners]

    device = model.device
    with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
        output = model(
            pixel_values=normalise(torch.from_numpy(canvas)[None].to(device)),
            input_boxes=torch.tensor([boxes], dtype=torch.float32, device=device),
            input_points=torch.tensor([points], dtype=torch.float32, device=device),
            multimask_output=False,
        )
    logits = torch.nn.functional.interpolate(output.pred_masks[0].float(), (CANVAS, CANVAS), mode="bilinear")
    masks = [
        mask[0, top : top + height, left : left + width] for mask, (top, left) in zip(logits, corners, strict=True)
    ]
    return [without_specks(mask) for mask in (torch.stack(masks) > 0).cpu().numpy()]


def without_specks(mask: np.ndarray) -> np.ndarray:
    """Keeps the regions that cross the body's axis, once thin bridges to the background are cut."""
    regions, _ = ndimage.label(ndimage.binary_opening(mask, iterations=2))
    on_axis = regions[:, mask.shape[1] // 3 : -mask.shape[1] // 3]
    return np.isin(regions, on_axis[on_axis > 0])
