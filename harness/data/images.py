"""Decoding images. Training, `check-data`, `embed` and `search` all read them here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import numpy as np
lazy from PIL import Image, ImageOps

from harness.base.errors import InputError

SAMPLE_SIZE = 16  # images, for what holds of a whole camera
LARGEST_PIXELS = 50_000_000
TAIL_PERCENT = 2  # of the pixels at each end, which a stretch clips, since dead and hot pixels lie there
FEWEST_LEVELS = 32  # of 256
Size = tuple[int, int]  # height, width


@contextmanager
def opened(file: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            if image.width * image.height > LARGEST_PIXELS:
                raise ValueError(f"it is over the limit of {LARGEST_PIXELS // 10**6} million pixels")
            # Pillow keeps only the high byte of 16-bit colour, and forgets that once the image is loaded.
            image.info["is_cut_to_8_bits"] = any(re.search(";16[BLN]", str(tile.args)) for tile in image.tile)
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file} ({error}). Replace it with a good copy.") from error


def read_image(file: Path | str, size: Size, *, infrared: bool, resize_filter: str = "lanczos") -> np.ndarray:
    """Returns (H, W, 3) uint8. An infrared image gets three equal channels."""
    with opened(file) as image:
        image = _in_8_bits(image).convert("L" if infrared else "RGB")
        return np.asarray(image.resize(size[::-1], Image.Resampling[resize_filter.upper()]).convert("RGB"))


def image_problem(file: Path | str) -> str | None:
    """Says why the image cannot be read, if it cannot."""
    try:
        with opened(file) as image:
            _in_8_bits(image).load()
    except InputError as error:
        return str(error)
    return None


def has_raw_counts(file: str) -> bool:
    """It reads only the header. An unreadable file is reported when it is decoded."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), Image.open(file) as image:
        return _is_raw(image)
    return False


def _is_raw(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _in_8_bits(image: Image.Image) -> Image.Image:
    if _is_raw(image):
        return _stretched(image)
    if image.info["is_cut_to_8_bits"]:
        low, high = _without_tails(np.asarray(image.convert("L")))
        if high - low < FEWEST_LEVELS:
            raise ValueError("it has 16-bit counts in several channels, which lose their contrast; save only one")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image


def _stretched(image: Image.Image) -> Image.Image:
    """Raw thermal counts fill a narrow band far above 255, which a plain conversion would clip to white."""
    counts = np.asarray(image, dtype=np.float64)
    finite = counts[np.isfinite(counts)]
    if finite.size < counts.size * (1 - TAIL_PERCENT / 100):
        raise ValueError(f"over {TAIL_PERCENT}% of its pixels are not finite")
    low, high = _without_tails(finite)
    counts = np.nan_to_num(counts, nan=low).clip(low, high)
    return Image.fromarray(np.rint(255 * (counts - low) / (high - low or 1)).astype(np.uint8))


def _without_tails(values: np.ndarray) -> list[float]:
    return np.percentile(values, [TAIL_PERCENT, 100 - TAIL_PERCENT], method="nearest").tolist()


def _sample_in_colour(files: Sequence[Path | str]) -> np.ndarray:
    """Returns (3, images, H, W)."""
    sample = files[:: len(files) // SAMPLE_SIZE + 1]
    return np.stack([read_image(file, (32, 16), infrared=False) for file in sample]).astype(int).transpose(3, 0, 1, 2)


def tint(infrared_files: Sequence[Path | str]) -> float:
    """Gives the mean difference between a pixel's brightest and darkest channel, which is 0 in gray images."""
    return float(np.ptp(_sample_in_colour(infrared_files), axis=0).mean())


def refuse_rainbow(infrared_files: Sequence[Path | str]) -> None:
    """In a blue-to-red palette a hot person is about as bright as a cold background, and infrared is read as gray."""
    red, green, blue = _sample_in_colour(infrared_files)
    cold = np.maximum(green, blue)
    hot_share = (red > cold + 100).mean(axis=(1, 2))
    cold_share = ((cold > red + 100) & (cold > 180)).mean(axis=(1, 2))
    has_both = np.minimum(hot_share, cold_share) > 0.02
    if has_both.mean() > 0.5:
        raise InputError(
            f"The infrared images, such as {infrared_files[0]}, are in a blue-to-red palette, in which brightness "
            "does not follow temperature. Export them as grayscale (white-hot) or as raw 16-bit counts."
        )
