"""A picture travels without its page, so each is saved with a stamp that says what it shows."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from harness.base.files import replacing
from harness.figures.print_form import fit_to_print, save_pdf, set_maths
from harness.spec.dataset import MANIFEST, Dataset, dataset_title
from harness.spec.run import RunSpec, StoredSpec


def data_title(dataset: str, *, generated: bool) -> str:
    if dataset == MANIFEST:  # it is named by its folder, which may be a home
        return "Own data"
    title = dataset_title(dataset)
    return f"Generated stand-in for {title}" if generated else title


def run_line(label: str, run_id: str, spec: RunSpec | StoredSpec) -> str:
    data = data_title(spec.dataset, generated=spec.data.startswith("generated"))
    line = f"{label}: run {run_id}, {spec.profile} profile, {data}"
    declared = Dataset.known.get(spec.dataset)  # `compare` can do without the plugin that declares it
    if spec.trial > 1 or (declared and declared.trials > 1):
        line += f", trial {spec.trial}"
    return line


def plain_text() -> AbstractContextManager[None]:
    """Draw and save within this: labels are users' text, in which a dollar starts no formula."""
    return rc_context({"text.parse_math": False})


def save_stamped(figure: Figure, stamp: Sequence[str], file: Path) -> None:
    """The file also has the stamp as its title, where programs can read it."""
    text = "\n".join(stamp)
    _write_below(figure, text)
    set_maths(figure)
    with replacing(file) as temporary:
        figure.savefig(temporary, dpi=130, bbox_inches="tight", metadata={"Title": text})


def save_picture(figure: Figure, stamp: Sequence[str], for_pages: Path, for_print: Path) -> None:
    """A paper has no room for the stamp, so there it is only the file's title."""
    layout = figure.get_layout_engine()
    unpinned = _unpinned_legends(figure)
    save_stamped(figure, stamp, for_pages)
    figure.texts[-1].remove()
    for legend in unpinned:  # or the layout would leave it no room
        legend.set_bbox_to_anchor(None)
    if layout:
        figure.set_layout_engine(layout)
        fit_to_print(figure)
    save_pdf(figure, for_print, {"Title": "\n".join(stamp)}, crop=not layout)


def _unpinned_legends(figure: Figure) -> list[Legend]:
    return [legend for legend in figure.legends if legend.get_bbox_to_anchor() is figure.bbox]


def _write_below(figure: Figure, text: str) -> None:
    """A legend is pinned first, or it would follow the figure's lower edge down onto the text."""
    if figure.legends:
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    for legend in _unpinned_legends(figure):
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    figure.text(0, 0, text, va="top", fontsize=7, color="0.35")
