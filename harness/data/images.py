"""Decoding one image or mask."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from harness.base.errors import InputError

LARGEST_PIXELS = 50_000_000
Size = tuple[int, int]  # height, width


@contextmanager
def _opened(file: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            if image.width * image.height > LARGEST_PIXELS:
                raise ValueError(f"it is over the limit of {LARGEST_PIXELS // 10**6} million pixels")
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file} ({error}). Replace it with a good copy.") from error


def read_image(file: Path | str, size: Size, *, infrared: bool, resize_filter: str = "lanczos") -> np.ndarray:
    """(H, W, 3) uint8. An infrared image gets three equal channels."""
    with _opened(file) as image:
        if image.mode.startswith(("I", "F")):
            image = _stretched_to_8_bits(image)
        elif image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        image = image.convert("L" if infrared else "RGB")
        return np.asarray(image.resize(size[::-1], Image.Resampling[resize_filter.upper()]).convert("RGB"))


def _stretched_to_8_bits(image: Image.Image) -> Image.Image:
    """Raw thermal counts fill a narrow band far above 255, which a plain conversion would clip to white."""
    counts = np.asarray(image, dtype=np.float64)
    if not np.isfinite(counts).all():
        raise ValueError("it has pixels that are not finite")
    return Image.fromarray(np.rint(255 * (counts - counts.min()) / (np.ptp(counts) or 1)).astype(np.uint8))


def read_mask(file: Path | str, size: Size) -> np.ndarray:
    """(H, W) uint8: 255 on the person. A human parser's part labels and colours all count as the person."""
    with _opened(file) as image:
        if "A" in image.getbands() and np.asarray(image.getchannel("A")).min() < 128:
            person = np.asarray(image.getchannel("A")) > 127
        else:
            values = np.atleast_3d(np.asarray(image))[..., :3].max(axis=2)
            soft_edged = image.format == "JPEG" or (image.mode == "L" and values.max() == 255)
            person = values > (127 if soft_edged else 0)
    resized = Image.fromarray(person.astype(np.uint8) * 255).resize(size[::-1], Image.Resampling.BILINEAR)
    return (np.asarray(resized) > 127).astype(np.uint8) * 255


def image_problem(file: Path | str) -> str | None:
    """Why it cannot be decoded, if it cannot."""
    try:
        with _opened(file) as image:
            image.load()
    except InputError as error:
        return str(error)
    return None
