"""The report's charts. Each is named by its content, so an unchanged chart is never drawn twice."""

import hashlib
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy import seaborn as sns
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from harness.base.files import replacing
from harness.base.processes import SPAWN, cpu_count, follow_parent
from harness.scores.runs import LOSS, TEST_MAP
from harness.spec.artifacts import Column, Table
from harness.spec.maths import has_maths
from reports.cells import Cell
from reports.pages import Page
from reports.sweeps import crosses_two, point_of
lazy from harness.figures import print_form

Curves = Sequence[Sequence[Mapping[int, float]]]  # by row and run
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#8c8c8c", "#56b4e9", "#e69f00")
MOST_CURVES = 16
CHARTS_WORTH_A_PROCESS = 20  # it takes as long to start as to draw these
STYLE = {
    "text.parse_math": False,  # labels are users' text
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "svg.hashsalt": "harness",
    "svg.fonttype": "none",
}
PRINT_STYLE = {"font.size": 8, "lines.linewidth": 1.1, "legend.columnspacing": 1, "legend.handlelength": 1.5}


@dataclass(frozen=True, eq=False)
class Chart:
    kind: Literal["dots", "lines", "curves", "grid"]
    title: str
    measure: str
    rows: tuple[str, ...]  # all of the table's, so that each keeps its place and colour
    points: np.ndarray  # the lines of `data`
    x_label: str = ""
    published: tuple[float, ...] = ()
    notice: str = ""
    across: tuple[str, ...] = ()  # a grid's labels along its x axis
    column: Column = field(kw_only=True)  # that it shows, or whose dataset and protocol a curve is on

    @property
    def data(self) -> pd.DataFrame:
        """`row` is the place of a point's row. A curve has its runs' range, and the others have each repeat."""
        columns = {"curves": ["row", "x", "mean", "low", "high"], "grid": ["row", "x", "value"]}
        return pd.DataFrame(self.points, columns=columns.get(self.kind, ["row", "value"])).astype({"row": int})

    @property
    def name(self) -> str:
        shown = [value for name, value in vars(self).items() if name != "points"]
        labels = repr([*shown, COLOURS]).encode(errors="replace")  # a page's key is in today's colours
        return f"{self.kind}-{hashlib.sha256(labels + self.points.tobytes()).hexdigest()[:16]}"


def comparisons(page: Page) -> list[Chart]:
    """Charts each row's score beside the published one."""
    columns = _scored_columns(page)
    metrics = ("rank1", "map") if len(page.headings) <= 2 else ("rank1",)
    wanted = [cells for cells in columns if cells[0].column.metric in metrics]
    chart = _grid if crosses_two(page) else _comparison
    return [chart(page, cells) for cells in wanted or columns[:1]]


def _scored_columns(page: Page) -> list[list[Cell]]:
    columns = zip(*(line.cells for line in page.rerun_lines), strict=True)
    return [list(cells) for cells in columns if any(cell.ours.seeds for cell in cells)]


def _notice(page: Page) -> str:
    return "Not a reproduction" if page.request.setting.departures else ""


def _comparison(page: Page, cells: list[Cell]) -> Chart:
    table, column = page.artifact, cells[0].column
    assert isinstance(table, Table)
    origin = cells[0].mean if table.kind == "readings" else None
    repeats = [_repeats(cell) for cell in cells]
    points = [(row, value - (origin or 0)) for row, values in enumerate(repeats) for value in values]
    published: tuple[float, ...] = ()
    if page.request.setting.is_on_published_data and origin is None and any(cell.published for cell in cells):
        published = tuple(cell.published.value if cell.published else np.nan for cell in cells)
    return Chart(
        table.plot,
        title=page.heading(column),
        measure=f"{column.title}, %" if origin is None else f"Change in {column.title}, points",
        rows=tuple(map(_label, cells)),
        points=np.array(points, float).reshape(-1, 2),
        published=published,
        notice=_notice(page),
        column=column,
    )


def _grid(page: Page, cells: list[Cell]) -> Chart:
    """A value that is short of a run is left blank, or it could pass for the best."""
    column = cells[0].column
    down, across = zip(*(point_of(page.request, cell.row).typed for cell in cells), strict=True)
    rows, places = tuple(dict.fromkeys(down)), tuple(dict.fromkeys(across))
    points = [
        (rows.index(row), places.index(place), value)
        for cell, row, place in zip(cells, down, across, strict=True)
        for value in _repeats(cell)
        if cell.ours.is_whole
    ]
    return Chart(
        "grid",
        title=page.heading(column),
        measure=f"{column.title}, %",
        rows=rows,
        points=np.array(points, float).reshape(-1, 3),
        notice=_notice(page),
        across=places,
        column=column,
    )


def _repeats(cell: Cell) -> list[float]:
    """Their mean is the table's number, so a row that lacks some trials is moved as that is."""
    ours = cell.ours
    if cell.mean is None or ours.mean is None:
        return []
    values = ours.scores if cell.request.artifact.repeats_are_trials else ours.values
    return [value + (cell.mean - ours.mean) for value in values]


def _label(cell: Cell) -> str:
    if cell.ours.is_whole:
        return cell.row.label
    return f"{cell.row.label} ({'partly' if cell.ours.values else cell.state})"


def curves(page: Page) -> list[Chart]:
    """Charts, on the first column's dataset, the test score, each loss term that rows share, and the CMC."""
    columns = _scored_columns(page) or [[line.cells[0] for line in page.rerun_lines]]
    if not (cells := columns[0][:MOST_CURVES]):
        return []
    protocol = cells[0].column.protocol
    labels = tuple(cell.row.label for cell in cells)
    rows = [cell.ours.runs or [run for run in cell.all_runs if run.history] for cell in cells]
    firsts = [runs[0] for runs in rows if runs]
    terms = Counter(term for run in firsts for kind, term in run.curves if kind == LOSS and term != "total")
    shared = [term for term, count in terms.items() if count >= min(2, len(firsts))]

    def chart(title: str, measure: str, x_label: str, by_row: Curves) -> Chart:
        points = _mean_and_range(by_row)
        return Chart("curves", title, measure, labels, points, x_label, notice=_notice(page), column=cells[0].column)

    def of(kind: str, name: str) -> Curves:
        return [[run.curves[kind, name] for run in runs if (kind, name) in run.curves] for runs in rows]

    cmc = [[dict(enumerate(run.scores[protocol].cmc, 1)) for run in cell.ours.runs] for cell in cells]
    charts = [
        chart(
            f"{'Validation' if page.request.setting.validates else 'Test'} mAP during training",
            "mAP, %",
            "Epoch",
            of(TEST_MAP, protocol),
        ),
        *(chart(f"Loss term: {term}", "Unweighted loss", "Epoch", of(LOSS, term)) for term in shared),
        chart("CMC", "Matched, %", "Rank", cmc),
    ]
    return [chart for chart in charts if len(chart.points)]


def _mean_and_range(by_row: Curves) -> np.ndarray:
    """Of each row's runs, it takes those that went furthest."""
    blocks = [np.empty((0, 5))]
    for row, runs in enumerate(by_row):
        if longest := max(runs, key=len, default=None):
            values = np.array([list(curve.values()) for curve in runs if curve.keys() == longest.keys()])
            blocks.append(np.c_[[row] * len(longest), list(longest), values.mean(0), values.min(0), values.max(0)])
    return np.concatenate(blocks)


def save_all(charts: Mapping[Path, Chart]) -> None:
    if (processes := min(cpu_count(), len(charts) // CHARTS_WORTH_A_PROCESS)) < 2:
        for file, chart in charts.items():
            _save(chart, file)
        return
    with ProcessPoolExecutor(processes, SPAWN, follow_parent) as pool:
        list(pool.map(_save, charts.values(), charts))


def _save(chart: Chart, file: Path) -> None:
    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]  # of missing glyphs
        (_save_for_print if file.suffix == ".pdf" else _save_for_a_page)(chart, file)


def _save_for_a_page(chart: Chart, file: Path) -> None:
    if chart.kind == "curves":  # a page has one key for all its curves
        figure = Figure(figsize=(3.9, 2.7))
        _draw(figure.subplots(gridspec_kw={"left": 0.17, "right": 0.97, "bottom": 0.17, "top": 0.85}), chart)
    else:
        height = 1.6 + 0.3 * len(chart.rows) if chart.kind == "dots" else 3.6
        figure = Figure(figsize=(5.2, height), layout="constrained")
        _draw(figure.subplots(), chart)
        _add_key(figure, _key_labels(figure), columns=2, points=8.5)
    figure.suptitle("\n".join([*textwrap.wrap(chart.title, 64), chart.notice]).strip(), fontsize=10)
    print_form.set_maths(figure)
    with replacing(file, durable=False) as temporary:
        figure.savefig(temporary)


def _save_for_print(chart: Chart, file: Path) -> None:
    """A paper gives the title and the notice in its caption, so here they are only the file's metadata."""
    with rc_context(PRINT_STYLE):  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        figure.set_figwidth(print_form.COLUMN_INCHES)
        _draw(figure.subplots(), chart)
        labels = _key_labels(figure)
        if chart.kind != "curves" and labels == ["Ours"]:  # it tells nothing apart, and a row may have that name
            labels = []
        columns = 1 if chart.kind == "curves" and max(map(len, labels), default=0) > 22 else 2
        height = 0.6 + 0.24 * len(chart.rows) if chart.kind == "dots" else 2.1
        figure.set_figheight(height + 0.16 * math.ceil(len(labels) / columns))
        _add_key(figure, labels, columns=columns, points=print_form.TYPE_POINTS)
        print_form.set_maths(figure)
        print_form.save_pdf(figure, file, {"Title": chart.title, "Subject": chart.notice})


def _draw(axes: Axes, chart: Chart) -> None:
    {"curves": _draw_curves, "grid": _draw_grid}.get(chart.kind, _draw_rows)(axes, chart)


def _draw_grid(axes: Axes, chart: Chart) -> None:
    means = chart.data.groupby(["row", "x"])["value"].mean().unstack()
    means = means.reindex(index=range(len(chart.rows)), columns=range(len(chart.across))).astype(float)
    y_label, y_ticks = _name_and_values(chart.rows)
    x_label, x_ticks = _name_and_values(chart.across)
    ticks: dict[str, Any] = {"xticklabels": x_ticks, "yticklabels": y_ticks, "cbar_kws": {"label": chart.measure}}
    sns.heatmap(
        means, annot=len(chart.across) <= 6 and len(chart.rows) <= 10, fmt=".1f", cmap="Blues", ax=axes, **ticks
    )
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.tick_params("y", rotation=0)


def _name_and_values(typed: Sequence[str]) -> tuple[str, list[str]]:
    return typed[0].partition("=")[0], [text.partition("=")[2] for text in typed]


def _keyed_lines(figure: Figure) -> list[Line2D]:
    return [line for line in figure.axes[0].lines if line.get_gid()]


def _key_labels(figure: Figure) -> list[str]:
    labels = [line.get_gid() or "" for line in _keyed_lines(figure)]
    return [label if has_maths(label) else textwrap.shorten(label, 44, placeholder="…") for label in labels]


def _add_key(figure: Figure, labels: list[str], *, columns: int, points: float) -> None:
    if labels:
        lines = _keyed_lines(figure)
        figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=points)


def _wrapped(label: str, width: int, *, break_long_words: bool = True) -> str:
    """A formula cannot be broken."""
    return label if has_maths(label) else textwrap.fill(label, width, break_long_words=break_long_words)


def _draw_rows(axes: Axes, chart: Chart) -> None:
    """A sweep's rows lie along the x axis, and any other table's down the y axis."""
    is_sweep = chart.kind == "lines"
    is_narrow = axes.figure.bbox.width / axes.figure.dpi < 4  # inches
    places = list(range(len(chart.rows)))
    line = "-" if is_sweep else "none"

    def plot(rows: ArrayLike, values: ArrayLike, **style: Any) -> None:
        x, y = (rows, values) if is_sweep else (values, rows)
        axes.plot(x, y, **style)

    on = {"x": "row", "y": "value", "orient": "x"} if is_sweep else {"x": "value", "y": "row", "orient": "y"}
    data = chart.data
    shown = {"data": data, "order": places, "ax": axes, "color": COLOURS[0], **on}
    sns.pointplot(**shown, errorbar="sd", linestyle=line, linewidth=1.5, markersize=6)
    has_repeats = data["row"].duplicated().any()
    axes.lines[0].set_gid("Ours: mean, SD and each repeat" if has_repeats else "Ours")
    if has_repeats:
        dots = {"marker": ".", "linestyle": "none", "color": COLOURS[0], "alpha": 0.45, "markersize": 5}
        plot(data["row"] + 0.14, data["value"], **dots)
    if chart.published:
        squares = {"marker": "s", "linestyle": line, "color": COLOURS[1], "markerfacecolor": "none", "markersize": 8}
        plot(places, chart.published, gid="Published", **squares)
    axes.grid(visible=True)
    if is_sweep:
        is_crowded = sum(max(map(len, label.split() or [""])) for label in chart.rows) > (34 if is_narrow else 58)
        labels = [_wrapped(label, 9, break_long_words=False) for label in chart.rows]
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        axes.set_xticks(places, labels, fontsize=8, **slant)
        axes.set(xlabel="", ylabel=chart.measure)
    else:
        axes.set_yticks(places, [_wrapped(label, 20 if is_narrow else 32) for label in chart.rows], fontsize=8)
        axes.set(xlabel=chart.measure, ylabel="", ylim=(len(places) - 0.5, -0.5))


def _draw_curves(axes: Axes, chart: Chart) -> None:
    data = chart.data
    by_row = {int(row): points for row, points in data.groupby("row")}
    palette = {row: COLOURS[row % len(COLOURS)] for row in by_row}
    sns.lineplot(data, x="x", y="mean", hue="row", palette=palette, estimator=None, legend=False, ax=axes)
    for line, (row, points) in zip(axes.lines, by_row.items(), strict=False):
        line.set(gid=chart.rows[row], linestyle="-" if row < len(COLOURS) else "--")
        if len(points) == 1:
            line.set(marker="o")
        axes.fill_between(points["x"], points["low"], points["high"], color=palette[row], alpha=0.15, linewidth=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.measure)
    axes.grid(visible=True)
    axes.locator_params(nbins=5)
    axes.locator_params("x", integer=True)
