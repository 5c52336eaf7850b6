"""Calls a network's `before_epoch` with the training set."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness.base.errors import require, some
from harness.data.augment import normalise
from harness.evaluation.embedding import batch_size
from harness.methods.network import Network, TrainingSet
from harness.runtime.precision import computing_in, without_tf32
from harness.training.feed import Feed
from harness.training.step import Step

FEW = 32  # images of each modality, whose features stand for all in a trial


def before_epoch(feed: Feed, step: Step, seed: int, epoch: int, *, is_brief: bool = False) -> None:
    network = step.network
    if type(network).before_epoch is Network.before_epoch:
        return
    sampler = feed.sampler
    labels, cameras, infrared = (
        torch.tensor(values, device=step.device) for values in (sampler.labels, sampler.cameras, sampler.infrared)
    )
    training_set = TrainingSet(labels, cameras, infrared, partial(_embed, feed, step, is_brief))
    feed.seeded(seed, epoch)
    network.eval()
    before = _members(network)
    with torch.no_grad():
        network.before_epoch(epoch, training_set)
    after = _members(network)
    step.enter_training_mode()
    replaced = [name for name in before | after if before.get(name) is not after.get(name)]
    require(
        not replaced,
        f"{type(network).__name__}.before_epoch gave {some(replaced)} a new value, which a captured step would never "
        "see. Register a buffer, and write into it, as with copy_.",
    )


def _members(network: nn.Module) -> dict[str, object]:
    members = {}
    for prefix, module in network.named_modules():
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            if name != "training":
                members[f"{prefix}.{name}".removeprefix(".")] = value
    return members


def _embed(feed: Feed, step: Step, is_brief: bool, function: Callable[[Tensor, bool], Tensor]) -> Tensor:
    images, sampler = feed.images, feed.sampler
    count = batch_size(step.device, step.recipe.image_height, step.recipe.image_width)
    by_modality = []
    for infrared in (False, True):
        shots = sampler.train[sampler.infrared == infrared]
        rows = images.rows(shots[:FEW] if is_brief else shots)
        with computing_in(step.dtype, step.device), without_tf32(step.dtype):
            blocks = [function(normalise(images.take(part)), infrared).float() for part in rows.split(count)]
        by_modality.append(torch.cat(blocks)[torch.arange(len(shots), device=step.device) % len(rows)])
    return torch.cat(by_modality)[np.argsort(np.argsort(sampler.infrared, kind="stable"))]
