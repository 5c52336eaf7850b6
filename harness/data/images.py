"""Decoding images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from harness.base.errors import InputError
from harness.data.index import DatasetIndex

PALETTE_SAMPLE = 16
LARGEST_PIXELS = 50_000_000
Size = tuple[int, int]  # height, width


@contextmanager
def opened(file: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            if image.width * image.height > LARGEST_PIXELS:
                raise ValueError(f"it is over the limit of {LARGEST_PIXELS // 10**6} million pixels")
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file} ({error}). Replace it with a good copy.") from error


def read_image(file: Path | str, size: Size, *, infrared: bool, resize_filter: str = "lanczos") -> np.ndarray:
    """Returns (H, W, 3) uint8. An infrared image gets three equal channels."""
    with opened(file) as image:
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


def refuse_rainbow(dataset: DatasetIndex) -> None:
    """In a blue-to-red palette a hot person is about as bright as a cold background, and infrared is read as gray."""
    infrared = dataset.by_modality(range(len(dataset.shots)))["infrared"]
    sample = [dataset.files[index] for index in infrared[:: len(infrared) // PALETTE_SAMPLE + 1]]
    thumbnails = np.stack([read_image(file, (32, 16), infrared=False) for file in sample]).astype(int)
    red, green, blue = thumbnails.transpose(3, 0, 1, 2)
    cold = np.maximum(green, blue)
    hot_share = (red > cold + 100).mean(axis=(1, 2))
    cold_share = ((cold > red + 100) & (cold > 180)).mean(axis=(1, 2))
    has_both = np.minimum(hot_share, cold_share) > 0.02
    if has_both.mean() > 0.5:
        raise InputError(
            f"The infrared images of {dataset.title}, such as {sample[0]}, are in a blue-to-red palette, in which "
            "brightness does not follow temperature. Export them as grayscale (white-hot) or as raw 16-bit counts."
        )


def image_problem(file: Path | str) -> str | None:
    """Says why the image cannot be decoded, if it cannot."""
    try:
        with opened(file) as image:
            image.load()
    except InputError as error:
        return str(error)
    return None
