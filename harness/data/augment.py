"""Per-image augmentation, applied to a whole batch on the device.

Augmentations are drawn beforehand on the host. A step is then a pure function of its inputs, the same on every
device, and resuming needs no random state.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from harness.spec.recipe import Recipe

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)  # SSRL, Eq. 3
ERASE_ASPECT = (0.3, 1 / 0.3)
ERASE_ATTEMPTS = 100
AUGMENTATIONS = ("down", "right", "flip", "gray", "erase_top", "erase_left", "erase_height", "erase_width")


def draw_augmentations(
    recipe: Recipe, count: int, random: np.random.Generator, *, as_torchvision: bool = False
) -> np.ndarray:
    """Draws (count, len(AUGMENTATIONS)) integers for whole batches.

    With channel exchange, one more column holds the channel, or -1.
    torchvision draws the logarithm of an erased box's aspect ratio, and the field the ratio itself.
    """
    size = np.array([recipe.image_height, recipe.image_width])
    box = np.zeros((count, 2), np.int64)
    pending = np.flatnonzero(random.random(count) < recipe.erase_probability)
    for _ in range(ERASE_ATTEMPTS):
        area = random.uniform(*recipe.erase_area, len(pending)) * size.prod()
        if as_torchvision:
            aspect = np.exp(random.uniform(np.log(0.3), np.log(3.3), len(pending)))
        else:
            aspect = random.uniform(*ERASE_ASPECT, len(pending))
        drawn = np.rint(np.sqrt(np.stack([area * aspect, area / aspect], axis=1)))
        fits = (drawn < size).all(axis=1)
        box[pending[fits]] = drawn[fits]
        pending = pending[~fits]
    shift = random.integers(-recipe.padding, recipe.padding + 1, (count, 2))
    flip = random.random(count) < 0.5
    gray = random.random(count) < recipe.gray_probability
    box_corner = random.integers(size - box + 1)
    columns = [shift, flip, gray, box_corner, box]
    if recipe.channel_exchange_probability:
        is_visible = np.arange(count) % recipe.batch_size < recipe.batch_size // 2
        is_exchanged = is_visible & (random.random(count) < recipe.channel_exchange_probability)
        columns.append(np.where(is_exchanged, random.integers(3, size=count), -1))
    return np.column_stack(columns)


def augment(pixels: Tensor, augmentations: Tensor, *, erasing: bool = True) -> Tensor:
    """Turns uint8 (N, H, W, 3 or 1) into (N, 3, H, W): pad with black, crop, flip, gray, normalise, erase, exchange."""
    count, height, width, _ = pixels.shape
    down, right, flip, gray = augmentations[:, None, None, :4].unbind(-1)
    image = torch.arange(count, device=pixels.device)[:, None, None]
    y = torch.arange(height, device=pixels.device)[:, None]
    x = torch.arange(width, device=pixels.device)
    from_y = y + down
    from_x = torch.where(flip > 0, width - 1 - x, x) + right
    inside = (from_y >= 0) & (from_y < height) & (from_x >= 0) & (from_x < width)

    source = (image * height + from_y.clamp(0, height - 1)) * width + from_x.clamp(0, width - 1)
    cropped = pixels.flatten(0, 2).index_select(0, source.flatten()).view(pixels.shape)
    channels = [channel * inside / 255 for channel in cropped.expand(-1, -1, -1, 3).unbind(-1)]
    luma = _luma(channels)
    planes = _normalised([torch.where(gray > 0, luma, channel) for channel in channels])
    if erasing:
        # The field writes the ImageNet mean after normalising, so an erased box is not neutral gray.
        planes = _erased(planes, augmentations, IMAGENET_MEAN)
    has_exchange = augmentations.shape[1] > len(AUGMENTATIONS)
    if has_exchange:
        planes = _exchanged(planes, augmentations[:, -1])
    return _stacked(planes)


def erase(images: Tensor, augmentations: Tensor, fill: Sequence[float]) -> Tensor:
    return _stacked(_erased(images.unbind(1), augmentations, fill))


def exchange_channels(images: Tensor, choice: Tensor) -> Tensor:
    """Ye et al. 2021: one channel stands for all three. For each image, 0 to 2 name it, 3 is luma, and -1 is none."""
    return _stacked(_exchanged(images.unbind(1), choice))


def grayed(augmentations: Tensor) -> Tensor:
    """Returns the same augmentations, with every image turned gray."""
    is_gray = torch.arange(len(AUGMENTATIONS), device=augmentations.device) == AUGMENTATIONS.index("gray")
    return torch.where(is_gray, 1, augmentations[:, : len(AUGMENTATIONS)])


def normalise(pixels: Tensor) -> Tensor:
    """Turns uint8 (N, H, W, 3) into (N, 3, H, W), as at test time."""
    return _stacked(_normalised(list((pixels / 255).unbind(-1))))


def retouch(images: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Undoes the normalisation, applies `change` to the values from 0 to 1, and normalises again."""
    stats = zip(images.unbind(1), IMAGENET_MEAN, IMAGENET_STD, strict=True)
    changed = change(_stacked([channel * std + mean for channel, mean, std in stats]))
    return _stacked(_normalised(changed.expand_as(images).unbind(1)))


def to_gray(images: Tensor) -> Tensor:
    return retouch(images, lambda plain: _luma(plain.unbind(1))[:, None])


# Channels are handled one by one because a tensor of constants cannot be made inside a CUDA graph.
def _erased(planes: Sequence[Tensor], augmentations: Tensor, fill: Sequence[float]) -> list[Tensor]:
    top, left, height, width = augmentations[:, None, None, 4:8].unbind(-1)
    y, x = (torch.arange(side, device=top.device) for side in planes[0].shape[1:])
    box = (y[:, None] >= top) & (y[:, None] < top + height) & (x >= left) & (x < left + width)
    return [plane.masked_fill(box, value) for plane, value in zip(planes, fill, strict=True)]


def _exchanged(planes: Sequence[Tensor], choice: Tensor) -> list[Tensor]:
    choice = choice[:, None, None]
    chosen = _luma(planes)
    for channel, plane in enumerate(planes):
        chosen = torch.where(choice == channel, plane, chosen)
    return [torch.where(choice < 0, plane, chosen) for plane in planes]


def _luma(channels: Sequence[Tensor]) -> Tensor:
    return LUMA[0] * channels[0] + LUMA[1] * channels[1] + LUMA[2] * channels[2]


def _normalised(channels: Sequence[Tensor]) -> list[Tensor]:
    stats = zip(channels, IMAGENET_MEAN, IMAGENET_STD, strict=True)
    return [(channel - mean) / std for channel, mean, std in stats]


def _stacked(channels: list[Tensor]) -> Tensor:
    return torch.stack(channels, dim=-1).permute(0, 3, 1, 2)  # channels-last in memory
