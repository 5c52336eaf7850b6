"""Which pixels of a mask file are the person: in a cut-out, a parser's label map, or a soft map of probabilities."""

from pathlib import Path

import numpy as np
from PIL import Image

from harness.data.images import Size, opened

MOST_LABELS = 32
FAINT = 32  # of 255: JPEG's ringing and a parser's doubt stay below it


def read_mask(file: Path | str, size: Size) -> np.ndarray:
    """Returns (H, W) uint8, with 255 on the person."""
    with opened(file) as image:
        person = _person(image)
    resized = Image.fromarray(person.astype(np.uint8) * 255).resize(size[::-1], Image.Resampling.BILINEAR)
    return (np.asarray(resized) > 127).astype(np.uint8) * 255


def _person(image: Image.Image) -> np.ndarray:
    is_jpeg = image.format == "JPEG"
    if image.has_transparency_data:
        opacity = np.asarray(image.convert("RGBA"))[..., 3]
        if opacity.min() < 128:
            return opacity > 127
    is_deep = image.mode.startswith(("I", "F"))
    colours = np.atleast_3d(np.asarray(image if is_deep else image.convert("RGB"), np.float32))
    values = colours.max(axis=2)
    if values.min() < 0 or values.min() == values.max():  # logits, or a blank
        return values > 0
    if is_jpeg and np.ptp(colours, axis=2).max() > 2 * FAINT:  # parts in colours, some of them dark
        return values > FAINT
    if not is_jpeg and _is_label_map(values):
        return values > values.min()
    return values > max(float(values.max()) / 2, 0 if is_deep else FAINT)


def _is_label_map(values: np.ndarray) -> bool:
    """A label map has few values, which fill regions. In a soft mask those between the ends lie in thin bands."""
    if len(np.unique(values)) > MOST_LABELS:
        return False
    is_between = ((values > values.min()) & (values < values.max()))[:-1, :-1]
    if not is_between.any():
        return True
    corner = values[:-1, :-1]
    is_flat = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
    return is_flat[is_between].mean() > 0.5 and (values == values.min()).mean() > 0.1


def is_read_as_in_format_1(file: Path | str) -> bool:
    """Runs of format 1 trained on wrong shapes where it misread a mask, and must not be taken for runs on this one."""
    with opened(file) as image:
        if "A" in image.getbands() and np.asarray(image.getchannel("A")).min() < 128:
            return True
        values = np.atleast_3d(np.asarray(image))[..., :3].max(axis=2)
        was_halved = image.format == "JPEG" or (image.mode == "L" and values.max() == 255)
        person_in_format_1 = values > (127 if was_halved else 0)
        return bool((person_in_format_1 != _person(image)).mean() < 0.01)
