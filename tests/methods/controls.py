"""The weights and batches on which the controls are compared with their released code."""

import zlib
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import harness
from harness.data.images import read_image
from harness.spec.method import Setup
from harness.training.step import Step
from tests.helpers import random_batch

METHODS = {
    kind.name: kind() for kind in (harness.AGW, harness.DEEN, harness.HCT, harness.CAJ, harness.DNS, harness.PMT)
}
CLASSES = 5
EPOCH = 7  # PMT is past its gray phase, and no warm-up is at its first, tiny learning rate


def small_batches(method, dataset):
    """Returns the method's recipe, with smaller batches and images."""
    return replace(method.recipe(dataset), image_height=96, image_width=32, people_per_batch=3, images_per_person=2)


def drawn_from(name, shape):
    return torch.from_numpy(np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)) * 2 - 1


def usual_value(name):
    if name.endswith("running_var"):
        return 1
    if name.endswith("weight"):
        return 0.6
    return 0


def fixed_network(method, dataset, recipe):
    """Builds it at full size, with every weight drawn from its own name, none left at zero, and no dropout."""
    with torch.device("meta"):
        network = method.build(Setup(recipe, dataset, CLASSES))
    for name, tensor in network.to_empty(device="cpu").state_dict().items():
        draw = drawn_from(name.replace("averaged.", "classifiers."), tensor.shape) if tensor.ndim else 0
        if tensor.ndim > 1:
            tensor.copy_(draw * (2 / tensor[0].numel()) ** 0.5)
        else:  # weak residual branches keep a deep network from amplifying rounding
            scale = 0.2 if name.endswith("bn3.weight") else 1
            tensor.copy_(torch.as_tensor((usual_value(name) + 0.1 * draw) * scale))
    return without_chance(network)


def without_chance(network):
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1  # the training batch gives the statistics for the test that follows
    return network


def batch_for(network, recipe, epoch, real=None):
    """Makes a batch of coarse noise, or of the first identities in a folder of real images."""
    batch = random_batch(recipe, draw=network.draw)
    size = (recipe.image_height, recipe.image_width)
    pixels = batch.pixels[:, ::8, ::8].repeat_interleave(8, 1).repeat_interleave(8, 2)
    pixels[len(pixels) // 2 :] = pixels[len(pixels) // 2 :, :, :, :1].clone()
    if real:
        images = []
        for modality in ("visible", "infrared"):
            for folder in sorted((real / modality).iterdir())[: recipe.people_per_batch]:
                files = sorted(folder.iterdir())[: recipe.images_per_person]
                images += [read_image(file, size, infrared=modality == "infrared") for file in files]
        pixels = torch.from_numpy(np.stack(images))
    return batch._replace(pixels=pixels, epoch=torch.tensor(epoch))


def first_step(method, network, recipe, batch):
    """Returns the step's weighted loss terms, and the change of each parameter, which is then undone."""
    step = Step(network, recipe, method.loss_weights(), [batch], torch.float32)
    before = {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
    network.train()
    step.set_learning_rates(int(batch.epoch), 0, steps=11)
    losses = step().tolist()[1:]
    weighted = {name: method.loss_weights().get(name, 1) * v for name, v in zip(step.names[1:], losses, strict=True)}
    update = {name: value.detach() - before[name] for name, value in network.named_parameters() if value.requires_grad}
    network.load_state_dict(before, strict=False)
    return weighted, update


def digest_of(update):
    """An update's length, and four random projections of it as shares of that."""
    length = sum(float(change.double().square().sum()) for change in update.values()) ** 0.5
    signs = {name: drawn_from(f"sign {name}", change.numel()).sign() for name, change in update.items()}
    parts = [(change.flatten() * signs[name]).double() for name, change in update.items()]
    return [length, *(sum(float(part[n::4].sum()) for part in parts) / length for n in range(4))]


@torch.no_grad()
def similarities(network, batch):
    """Returns the cosines of three visible images to three infrared ones."""
    visible, infrared = (half[::2] for half in batch.images().chunk(2))
    return torch.cosine_similarity(network.eval().embed(visible, False), network.embed(infrared, True)).tolist()


def probe_image(height, width):
    """It is coloured and lopsided, with fine stripes, so that every augmentation shows in `traits`."""
    y, x = np.mgrid[:height, :width]
    return np.stack([40 + 150 * x / width, 220 - 160 * y / height, 90 + 60 * (y % 4 < 2)], axis=-1).astype(np.uint8)


def traits(images):
    """Measures in each normalised image what a crop, flip, erasure, exchange, jitter or blur changes."""
    left, right = images.chunk(2, dim=3)
    measures = {
        **{f"mean {n}": images[:, n].mean(dim=(1, 2)) for n in range(3)},
        "standard deviation": images.std(dim=(1, 2, 3)),
        "colour": images.std(dim=1).mean(dim=(1, 2)),
        "lean": (left - right).mean(dim=(1, 2, 3)),
        "stripes": images.diff(dim=2).abs().mean(dim=(1, 2, 3)),
        "middle": images[:, :, 32:64, 16:32].mean(dim=(1, 2, 3)),
    }
    return torch.stack(list(measures.values()), dim=1).numpy()


def augmented_traits(method, dataset, count, epoch=EPOCH):
    """Measures `count` images of each kind that the network is given: visible, perhaps a copy, and infrared."""
    recipe = replace(method.recipe(dataset), image_height=96, image_width=48)
    recipe = replace(recipe, people_per_batch=count // 2, images_per_person=2)
    with torch.device("meta"):
        network = method.build(Setup(recipe, dataset, CLASSES))
    visible = probe_image(96, 48)
    pair = np.stack([visible, np.asarray(Image.fromarray(visible).convert("L").convert("RGB"))])
    batch = random_batch(recipe, draw=network.draw)
    batch = batch._replace(pixels=torch.from_numpy(pair.repeat(count, axis=0)), epoch=torch.tensor(epoch))
    images = network.augmented(batch) if hasattr(network, "augmented") else batch.images()
    if isinstance(images, tuple):
        images = torch.cat(images)
    return [traits(kind) for kind in images.split(count)]
