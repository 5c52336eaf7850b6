"""The figures of `compare`."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from harness.data.images import read_image
from harness.evaluation.comparison import Comparison
from harness.figures.grids import SHOWN_SIZE, image_grid, show_ranking

QUERIES = 3
RANKS = 5
PANELS_ACROSS = 3
Curves = Mapping[tuple[str, str], Mapping[int, float]]  # by kind and name, then by epoch


def curves(runs: Mapping[str, Curves]) -> Figure:
    names = list(dict.fromkeys(name for run_curves in runs.values() for name in run_curves))
    rows = math.ceil(len(names) / PANELS_ACROSS)
    figure = Figure(figsize=(3.6 * PANELS_ACROSS, 2.6 * rows + 0.6), layout="constrained")
    for number, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, PANELS_ACROSS, number, title=": ".join(name), xlabel="Epoch")
        for run_curves, colour in zip(runs.values(), ("#0072b2", "#d55e00"), strict=True):
            by_epoch = run_curves.get(name, {})
            axes.plot(list(by_epoch), list(by_epoch.values()), ".-", color=colour, markersize=3)
        axes.locator_params("x", integer=True)
    figure.legend(figure.axes[0].lines, list(runs), loc="outside lower center", frameon=False)
    return figure


def disagreements(comparison: Comparison, seed: int) -> Figure:
    """A line for each of some queries that only one run gets right, with what A and then B finds for it."""
    dataset = comparison.scorer.dataset
    random = np.random.default_rng(seed)
    picked = [random.permutation(queries)[:QUERIES] for queries in comparison.only_right]
    queries = np.concatenate(picked)
    figure, axes = image_grid(len(queries), 2 * (RANKS + 1), margin=0.5)
    for name, features, block in zip("AB", comparison.features, np.split(axes, 2, axis=1), strict=True):
        block[0, 0].set_title(f"Run {name}", loc="left", fontweight="bold", fontsize=10)
        rankings = comparison.scorer.nearest(features, queries, RANKS)
        for cells, query, nearest in zip(block, queries, rankings, strict=True):
            images = [
                read_image(dataset.files[i], SHOWN_SIZE, infrared=dataset.shots[i].infrared) for i in (query, *nearest)
            ]
            hits = [dataset.shots[i].person == dataset.shots[query].person for i in nearest]
            show_ranking(cells, images, hits)
    only_a, only_b = picked
    winners = ["A"] * len(only_a) + ["B"] * len(only_b)
    for cells, winner in zip(axes, winners, strict=True):
        cells[0].set_ylabel(f"Only {winner} is right", fontsize=9)
    return figure
