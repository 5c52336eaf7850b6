"""Where a network looks: Grad-CAM and feature maps, with the share that falls on the person."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from matplotlib.cm import ScalarMappable
from torch import Tensor, nn
from torch.nn.functional import affine_grid, cosine_similarity, grid_sample, normalize

from harness.base.errors import InputError, some
from harness.figures.grids import SHOWN_SIZE, image_grid
from harness.figures.scene import Drawing, Scene, example_masks, pick_examples
from harness.methods.network import Network
from harness.spec.artifacts import Row
from harness.spec.dataset import MODALITIES

SHOWN_PER_MODALITY = 3
CENTRE_IMAGES = 4
Heat = Callable[[Network, Row, str, Sequence[int]], Tensor]  # network, row, modality, shots: (N, h, w)


def layer_of(network: nn.Module, row: Row, modality: str) -> nn.Module:
    """Works like `get_submodule`, but -1 names a list's last. A row that names none means its ResNet's last stage."""
    names = [name for name, _ in network.named_modules() if name]
    stages = [f"{name}.-1" for name in names if name.rpartition(".")[2] == "stages"]
    wanted = row.layer.format(modality=modality)
    if not wanted and len(stages) == 1:
        wanted = stages[0]
    try:
        for part in wanted.split("."):
            network = list(network.children())[-1] if part == "-1" else getattr(network, part)
    except AttributeError, IndexError:
        choices = some(stages or (name for name in names if name.count(".") < 2), 6)
        raise InputError(f"The row {row.label!r} needs a layer that its network has, such as {choices}.") from None
    return network


@contextmanager
def outputs_of(layer: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output)):
        yield outputs


def grad_cam(maps: Tensor, score: Tensor, stripes: int) -> Tensor:
    """Selvaraju et al. 2017, with channel weights averaged within each stripe. (N, C, h, w) to (N, h, w)."""
    (gradient,) = torch.autograd.grad(score, maps)
    count = min(stripes, maps.shape[2])
    pairs = zip(maps.tensor_split(count, dim=2), gradient.tensor_split(count, dim=2), strict=True)
    return torch.cat([(band * slope.mean(dim=(2, 3), keepdim=True)).sum(dim=1) for band, slope in pairs], dim=1).relu()


def stripe_attention(scene: Scene) -> Drawing:
    dataset = scene.dataset
    stripes = getattr(scene.specs[scene.picture.rows[-1].label].method, "stripes", 1)

    def heat(network: Network, row: Row, modality: str, shots: Sequence[int]) -> Tensor:
        infrared = modality == "infrared"
        maps = []
        for index in shots:
            identity = dataset.shots[index].person
            others = [
                i for i, shot in enumerate(dataset.shots) if shot.person == identity and shot.infrared != infrared
            ]
            with torch.no_grad():
                picked = scene.random().permutation(others or [index])[:CENTRE_IMAGES].tolist()
                centre = normalize(network.embed(scene.inputs(row, picked), not infrared)).mean(dim=0, keepdim=True)
            with outputs_of(layer_of(network, row, modality)) as outputs:
                similarity = cosine_similarity(network.embed(scene.inputs(row, [index]), infrared), centre)
            maps.append(grad_cam(outputs[0], similarity.sum(), stripes).detach())
        return torch.cat(maps)

    caption = "Grad-CAM for the similarity to the person's centre in the other modality."
    if stripes > 1:
        caption += " Lines mark the stripes."
    return _overlays(scene, heat, caption, stripes)


def feature_maps(scene: Scene) -> Drawing:
    @torch.no_grad()
    def heat(network: Network, row: Row, modality: str, shots: Sequence[int]) -> Tensor:
        with outputs_of(layer_of(network, row, modality)) as outputs:
            network.embed(scene.inputs(row, shots), modality == "infrared")
        return outputs[0].abs().unflatten(0, (-1, len(shots))).mean(dim=(0, 2))  # the first pass is the unflipped one

    caption = (
        "The mean magnitude over channels of each module's output. Where it makes several views, they are averaged."
    )
    return _overlays(scene, heat, caption, 1)


def enlarged(maps: Tensor, input_size: tuple[int, int]) -> Tensor:
    """Enlarges (N, h, w) to the shown size. A padded convolution centres a cell on the first pixel of its stride."""
    grid = affine_grid(torch.eye(2, 3, device=maps.device).expand(len(maps), 2, 3), [len(maps), 1, *SHOWN_SIZE], False)
    shift = [1 / cells - 1 / pixels for cells, pixels in zip(maps.shape[1:], input_size, strict=True)]
    shifted_grid = grid + grid.new_tensor(shift[::-1])
    return grid_sample(maps[:, None], shifted_grid, padding_mode="border", align_corners=False)[:, 0]


def _overlays(scene: Scene, heat: Heat, caption: str, stripes: int) -> Drawing:
    examples = pick_examples(scene.sources, scene.dataset, scene.seed, scene.trial)
    masks = example_masks(scene.sources, scene.dataset, examples, str(scene.device))
    rows = scene.picture.rows
    figure, axes = image_grid(len(MODALITIES), SHOWN_PER_MODALITY * (len(rows) + 1), margin=1.3)
    blocks = axes.reshape(len(MODALITIES), SHOWN_PER_MODALITY, -1)
    shown = {modality: scene.images(shots[:SHOWN_PER_MODALITY]) for modality, shots in examples.items()}
    for line, modality in enumerate(MODALITIES):
        axes[line, 0].set_ylabel(modality.capitalize())
        for block, image in zip(blocks[line], shown[modality], strict=False):
            block[0].imshow(image)

    inside = {"A uniform map": 100 * float(np.mean(list(masks.values())))}
    for column, row in enumerate(rows, start=1):
        network = scene.network(row)
        recipe = scene.specs[row.label].recipe
        input_size = (recipe.image_height, recipe.image_width)
        shares = []
        for line, (modality, shots) in enumerate(examples.items()):
            maps = enlarged(heat(network, row, modality, shots), input_size).cpu().numpy()
            for heat_map, index in zip(maps, shots, strict=True):
                if heat_map.sum() > 0:
                    shares.append(heat_map[masks[index]].sum() / heat_map.sum())
            for block, image, heat_map in zip(blocks[line], shown[modality], maps, strict=False):
                block[column].imshow(image.mean(axis=2), cmap="gray", vmin=0, vmax=255)
                block[column].imshow(heat_map, cmap="turbo", alpha=0.6)
                for stripe in range(1, stripes):
                    block[column].axhline(stripe * SHOWN_SIZE[0] / stripes, color="white", linewidth=0.8)
                if line == 0:
                    block[column].set_title(textwrap.fill(row.label, 11), fontsize=7.5)
        inside[row.label] = 100 * float(np.mean(shares)) if shares else 0.0
    key = figure.colorbar(ScalarMappable(cmap="turbo"), ax=axes, shrink=0.6, aspect=25, pad=0.01)
    key.set_ticks([0, 1], labels=["least", "most"], fontsize=8)
    return Drawing(
        figure,
        f"{caption} Examples are picked by a seed, and each map is scaled to its own range.",
        {f"Share of activation inside the person's mask, %, over {len(masks)} images": inside},
    )
