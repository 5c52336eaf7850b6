"""Parameters and multiply-adds, counted from the built full-size models, and their measured speed."""

from functools import partial

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from harness.base.errors import InputError
from harness.data.datasets import SYSU
from harness.evaluation.embedding import Embed, batch_size, embed_pixels
from harness.methods.build import network_for
from harness.methods.network import Network
from harness.runtime.environment import device_name
from harness.runtime.precision import compute_dtype
from harness.runtime.timing import seconds_per_call
from harness.spec.artifacts import Changes, Table
from harness.spec.dataset import Counts, dataset_named
from harness.spec.method import Method, Setup
from harness.spec.overrides import changed
from harness.spec.recipe import Recipe
from harness.workspace.records import DrawingRecord


def full_size(method: Method, dataset: str, changes: Changes = ()) -> tuple[Network, Recipe]:
    method = changed(method, changes)
    recipe = changed(method.recipe(dataset), changes)
    declared = dataset_named(dataset).counts
    if declared is None:
        raise InputError(
            f"A full-size model needs the number of training identities. Declare the counts of {dataset!r}."
        )
    counts = Counts(*declared)
    setup = Setup(recipe, dataset, classes=counts.train_identities, images=counts.train_visible + counts.train_infrared)
    return network_for(method, setup), recipe


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count(method: Method, dataset: str, changes: Changes = ()) -> dict[str, float]:
    """Counts on the meta device, which computes nothing and, unlike the CPU, lets the counter see attention."""
    with torch.device("meta"):
        network, recipe = full_size(method, dataset, changes)
        with FlopCounterMode(display=False) as counter:
            for infrared in (False, True):
                network.eval().embed(torch.empty(1, 3, recipe.image_height, recipe.image_width), infrared)
    total = parameter_count(network)
    of_further_classifiers = sum(map(parameter_count, network.further_classifiers()))
    return {
        "gmacs": counter.get_total_flops() / 2e9,
        "params_m": total / 1e6,
        "params_one_classifier_m": (total - of_further_classifiers) / 1e6,
    }


def embedding_speed(embed: Embed, recipe: Recipe, device: torch.device) -> float:
    """The speed is in images a second."""
    size = recipe.image_height, recipe.image_width
    pixels = torch.randint(256, (batch_size(device, *size), *size, 3), dtype=torch.uint8, device=device)
    return len(pixels) / seconds_per_call(lambda: embed(pixels, False), device)


def _full_size_speed(method: Method, dataset: str, changes: Changes, device: torch.device) -> float:
    network, recipe = full_size(method, dataset, changes)
    network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    embed = partial(embed_pixels, network, dtype=compute_dtype("mixed", device))
    return embedding_speed(embed, recipe, device)


def count_table(table: Table, device: torch.device) -> DrawingRecord:
    numbers = {}
    is_timed = any(column.metric == "images_per_second" for column in table.columns)
    for row in table.rows:
        if row.method is None or row.source == "imported":
            continue
        dataset = row.dataset or SYSU.name  # the field counts parameters with its classes
        numbers[row.label] = count(row.method, dataset, row.changes)
        if is_timed:
            numbers[row.label]["images_per_second"] = _full_size_speed(row.method, dataset, row.changes, device)
    caption = ""
    if is_timed:
        precision = str(compute_dtype("mixed", device)).removeprefix("torch.")
        caption = f"Images a second were measured for embedding, in {precision}, on: {device_name(device)}."
    return DrawingRecord(caption=caption, numbers=numbers)
