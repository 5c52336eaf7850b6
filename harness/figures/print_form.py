"""Figures as a paper prints them: their maths, their size, and the fonts that a publisher's check accepts."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text

from harness.base.files import replacing
from harness.spec.maths import has_maths, typeset

COLUMN_INCHES = 3.25
PAGE_INCHES = 6.875
TYPE_POINTS = 7
MOST_PANELS_IN_A_COLUMN = 2  # side by side
MOST_PANELS_IN_FULL_TYPE = 10


def set_maths(figure: Figure) -> None:
    """Turns what is marked as maths into matplotlib's own."""
    for axis in [*(axes.xaxis, axes.yaxis) for axes in figure.axes]:
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if any(map(has_maths, labels)):  # or drawing would write the ticks' texts again
            axis.set_ticks(axis.get_ticklocs(), list(map(_mathtext, labels)), parse_math=True)
    for text in figure.findobj(Text):
        if has_maths(text.get_text()):
            text.set(text=_mathtext(text.get_text()), parse_math=True)


def _mathtext(text: str) -> str:
    def plain(part: str) -> str:
        return part.replace("$", r"\$") + " " * part.endswith("\\")  # which would escape a formula's dollar

    return typeset(text, plain, lambda formula: f"${formula.tex}$")


def fit_to_print(figure: Figure) -> None:
    """Shrinks a figure to a column, or to the page if it has many panels. It needs a layout engine."""
    across = max((grid.ncols for axes in figure.axes if (grid := axes.get_gridspec())), default=1)
    width, height = figure.get_size_inches()
    scale = (COLUMN_INCHES if across <= MOST_PANELS_IN_A_COLUMN else PAGE_INCHES) / width
    if scale >= 1:
        return
    figure.set_size_inches(width * scale, height * scale**0.75)  # its text shrinks less, and needs the height
    points = TYPE_POINTS if across <= MOST_PANELS_IN_FULL_TYPE else TYPE_POINTS - 1
    for axes in figure.axes:
        axes.tick_params(labelsize=points)
        for dots in axes.findobj(PathCollection):
            dots.set_sizes(dots.get_sizes() * scale)
            dots.set_linewidth(0.3)
    for text in figure.findobj(Text):
        text.set_fontsize(min(float(text.get_fontsize()), points))


def save_pdf(figure: Figure, file: Path, metadata: Mapping[str, str], *, crop: bool = False) -> None:
    """Its fonts are TrueType, since matplotlib's usual Type 3 is refused."""
    box = "tight" if crop else None
    with rc_context({"pdf.fonttype": 42}), replacing(file) as temporary:
        figure.savefig(temporary, dpi=300, bbox_inches=box, metadata={**metadata, "CreationDate": None})
