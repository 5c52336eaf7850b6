"""Embeds each image once, through its own modality's branch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from harness.base.errors import InputError, RunFailed, some
from harness.data.augment import normalise
from harness.data.index import DatasetIndex
from harness.data.pixels import Pixels
from harness.evaluation.scoring import Features
from harness.methods.network import Network
from harness.runtime.precision import computing_in, without_tf32
from harness.runtime.timing import synchronize

BATCH_PIXELS = {"cuda": 64 * 384 * 144, "cpu": 4 * 384 * 144}
Embed = Callable[[torch.Tensor, bool], torch.Tensor]  # `embed_pixels` for one network and precision


@torch.no_grad()
def embed_pixels(
    network: Network, pixels: torch.Tensor, infrared: bool, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """Turns uint8 (N, H, W, 3) into unit-length features, in the half precision that they are stored in."""
    with computing_in(dtype, pixels.device), without_tf32(dtype):
        features = network.embed(normalise(pixels), infrared)
    if not isinstance(features, torch.Tensor) or features.ndim != 2 or len(features) != len(pixels):
        if isinstance(features, torch.Tensor):
            returned = f"the shape {tuple(features.shape)}"
        else:
            returned = f"a {type(features).__name__}"
        raise InputError(
            f"{type(network).__name__}.embed must return a feature for each image, with the shape ({len(pixels)}, D), "
            f"not {returned}."
        )
    return torch.nn.functional.normalize(features.float(), dim=1).half()


def batch_size(device: torch.device, height: int, width: int) -> int:
    return max(1, BATCH_PIXELS[device.type] // (height * width))


def embed_shots(
    network: Network, dataset: DatasetIndex, images: Pixels, shots: Sequence[int], embed: Embed | None = None
) -> Features:
    """Embeds in fp32, unless `embed` is another way to run the network."""
    network.eval()
    embed = embed or partial(embed_pixels, network)
    ordered = np.sort(shots)
    infrared = np.array([dataset.shots[index].infrared for index in ordered])
    images_per_batch = batch_size(images.device, *images.stored.shape[1:3])
    blocks = []
    for modality in np.unique(infrared).tolist():
        for rows in images.rows(ordered[infrared == modality]).split(images_per_batch):
            blocks.append(embed(images.take(rows), modality).to("cpu", non_blocking=True))
    synchronize(images.device)
    by_modality = np.argsort(infrared, kind="stable")
    features = Features(ordered, torch.cat(blocks).numpy()[np.argsort(by_modality)])
    unusable = features.unusable()
    if len(unusable):
        raise RunFailed(
            f"The feature of {some(dataset.shots[index].path for index in unusable)} is zero or not finite."
        )
    return features
