"""Laying out panels and rows of images. It needs no torch."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SHOWN_SIZE = (192, 72)
RIGHT = "#009e73"
WRONG = "#d5002b"


def image_grid(rows: int, columns: int, *, margin: float = 1.2) -> tuple[Figure, np.ndarray]:
    """Axes for images of people, with room at the left for labels."""
    figure = Figure(figsize=(0.72 * columns + margin, 1.85 * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for cell in axes.flat:
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set_visible(False)
    return figure, axes


def panels(titles: Sequence[str], height: float = 4.2) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.6 * len(titles), height), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for cell, title in zip(axes, titles, strict=True):
        cell.set_title(title)
    return figure, axes


def marker_legend(figure: Figure, markers: dict[str, str]) -> None:
    handles = [figure.axes[0].scatter([], [], marker=marker, color="0.4") for marker in markers.values()]
    figure.legend(handles, list(markers), loc="outside lower center", ncols=len(markers), frameon=False)


def show_ranking(cells: Sequence[Axes], images: Iterable[np.ndarray], hits: Sequence[bool | None]) -> None:
    """Shows a query and its nearest images. Where it is known, a frame says whether each has the query's identity."""
    cells[0].set_xlabel("query", fontsize=9)
    for cell, image in zip(cells, images, strict=False):
        cell.imshow(image)
    for rank, (cell, hit) in enumerate(zip(cells[1:], hits, strict=False), start=1):
        colour, mark = {True: (RIGHT, " ✓"), False: (WRONG, " ✗"), None: ("0.2", "")}[hit]
        cell.spines[:].set(visible=hit is not None, color=colour, linewidth=3)
        cell.set_xlabel(f"{rank}{mark}", fontsize=9, color=colour)
