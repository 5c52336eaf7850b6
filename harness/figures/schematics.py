"""Architecture diagrams, traced from the built full-size model: boxes are its modules, and arrows its data flow."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor, nn

from harness.data.datasets import SYSU
from harness.evaluation.cost import full_size, parameter_count
from harness.figures.scene import Drawing, Scene
from harness.methods.blocks import TwoStreamResNet
from harness.methods.network import Batch, Head, blank_batch

COLOURS = frozendict(plain="#eef1f5", own="#cfe6f7", head="#fde9c8")
COLUMN_INCHES, ROW_INCHES = 2.5, 1.0
HALF_BOX = (0.45, 0.28)  # in columns and rows
LANE = 0.06  # in columns


@dataclass
class Box:
    title: str
    colour: str = "plain"
    shape: tuple[int, ...] = ()
    parameters: int = 0
    sources: set[str] = field(default_factory=set)


def trace(network: nn.Module, batch: Batch, boxes: dict[str, Box]) -> None:
    """Fills in each module's box. Its sources are found by walking autograd's graph back from its output."""
    made_by: dict[Any, str] = {}

    def record(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if boxes[name].shape or not isinstance(output, Tensor):  # a second call would make the arrows a loop
            return
        box = boxes[name]
        seen = set()
        inner = [network.get_submodule(other) for other in boxes if other.startswith(f"{name}.")]
        box.shape = tuple(output.shape)
        box.parameters = parameter_count(module) - sum(map(parameter_count, inner))
        pending = [output.grad_fn]
        while pending:
            node = pending.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            if node in made_by:
                box.sources.add(made_by[node])
            else:
                pending += [parent for parent, _ in node.next_functions]
        made_by[output.grad_fn] = name

    with ExitStack() as hooks:
        for name in boxes:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(record, name)))
        network.loss_terms(batch)  # type: ignore[operator]


def _layers(boxes: dict[str, Box]) -> list[list[str]]:
    """Each box goes one row below the lowest of its sources."""

    def depth(name: str) -> int:
        return 1 + max(map(depth, boxes[name].sources), default=-1)

    rows = defaultdict(list)
    for name in boxes:
        rows[depth(name)].append(name)
    return [rows[level] for level in sorted(rows)]


def _draw(boxes: dict[str, Box]) -> Figure:
    """Rows run downwards, one unit apart. An arrow that skips rows goes round them, in its source's own lane."""
    layers = _layers(boxes)
    places = {}
    for level, row in enumerate(layers):
        for column, name in enumerate(row):
            places[name] = (column - (len(row) - 1) / 2, level)
    edges = [(source, name) for name, box in boxes.items() for source in sorted(box.sources)]
    skips = [(source, name) for source, name in edges if places[name][1] - places[source][1] > 1]
    lanes = list(dict.fromkeys(source for source, _ in skips))
    edge = max(map(len, layers)) / 2
    half_width = edge + LANE * (len(lanes) + 1)
    figure = Figure(figsize=(2 * half_width * COLUMN_INCHES, len(layers) * ROW_INCHES))
    cell = figure.add_axes((0, 0, 1, 1), xlim=(-half_width, half_width), ylim=(len(layers) - 0.5, -0.5))
    cell.axis("off")

    for name, box in boxes.items():
        x, y = places[name]
        lines = [box.title, " × ".join(map(str, box.shape))]
        if box.parameters:
            count = f"{box.parameters / 1e6:.2f}M" if box.parameters >= 1e5 else f"{box.parameters:,}"
            lines.append(f"{count} parameters")
        corner = (x - HALF_BOX[0], y - HALF_BOX[1])
        colour = COLOURS[box.colour]
        cell.add_patch(
            Rectangle(corner, 2 * HALF_BOX[0], 2 * HALF_BOX[1], facecolor=colour, edgecolor="0.35", zorder=2)
        )
        cell.text(x, y, "\n".join(lines), ha="center", va="center", fontsize=8.5)

    def comes_from(source: str, name: str) -> float:
        """Gives the x from which an arrow nears its box: its source's, or its lane's."""
        x = places[source][0]
        if (source, name) not in skips:
            return x
        lane = lanes.index(source)
        side = 1 if x > 0 or (x == 0 and lane % 2) else -1
        return side * (edge + LANE * lane)

    for name, box in boxes.items():
        to_x, to_y = places[name]
        arrivals = sorted((comes_from(source, name), source) for source in box.sources)
        for number, (from_x, source) in enumerate(arrivals, start=1):  # spread evenly along the top of the box
            x, y = places[source]
            start = (x, y + HALF_BOX[1])
            end = (to_x + HALF_BOX[0] * (2 * number / (len(arrivals) + 1) - 1), to_y - HALF_BOX[1])
            colour = "0.2"
            if (source, name) in skips:
                lane = lanes.index(source)
                colour = f"C{lane}"
                start = (end[0], end[1] - 0.12 - 0.27 * lane / len(lanes))
                cell.plot(
                    [x, from_x, from_x, start[0]], [y, y, start[1], start[1]], color=colour, linewidth=1, zorder=1
                )
            cell.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0})
    return figure


def _boxed_parts(name: str, module: nn.Module) -> list[str]:
    """The names that get a box: the module's, or its parts' if it only holds other modules."""
    is_container = isinstance(module, nn.ModuleList | nn.ModuleDict | TwoStreamResNet) or name.endswith("stages")
    if not is_container:
        return [name]
    parts = []
    for child_name, child in module.named_children():
        parts += _boxed_parts(f"{name}.{child_name}", child)
    return parts


def architecture(scene: Scene) -> Drawing:
    """Draws any method: a box for each of its network's own modules, and for the stems and stages of its ResNets."""
    row = scene.picture.rows[0]
    assert row.method is not None
    with torch.device("meta"):
        network, _ = full_size(row.method, row.dataset or SYSU.name)

    boxes = {}
    module_titles = {}
    for name, module in network.named_children():
        if any(parameter.requires_grad for parameter in module.parameters()):
            module_titles[name] = name
            for part in _boxed_parts(name, module):
                boxes[part] = Box(part, "head" if isinstance(module, Head) else "plain")
    return diagram(scene, boxes, f"{row.label}'s modules, by their names in its code.", module_titles)


def diagram(scene: Scene, boxes: dict[str, Box], caption: str, module_titles: Mapping[str, str]) -> Drawing:
    """The modules in `module_titles` have their parameters counted, under those titles."""
    row = scene.picture.rows[0]
    assert row.method is not None
    with torch.device("meta"):
        network, recipe = full_size(row.method, row.dataset or SYSU.name)
    trace(network, blank_batch(recipe, "meta", masks=True, draw=network.draw), boxes)
    boxes = {name: box for name, box in boxes.items() if box.shape}
    titles = {"": "Whole model", **module_titles}
    counts = {title: parameter_count(network.get_submodule(name)) / 1e6 for name, title in titles.items()}
    return Drawing(
        _draw(boxes),
        f"{caption} Each box gives its output's shape, for a training batch of {recipe.batch_size} images of "
        f"{recipe.image_height} × {recipe.image_width}. Traced from the full-size model under every profile.",
        {"Parameters, M": counts},
    )
