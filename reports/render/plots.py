"""The report's charts. Each is named by its content, so an unchanged chart is never drawn twice."""

import hashlib
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from harness.base.files import replacing
from harness.base.processes import SPAWN, cpu_count, follow_parent
from harness.spec.artifacts import Table
from reports.pages import Page
from reports.stored import LOSS, TEST_MAP
from reports.verdicts.cells import Cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


@dataclass(frozen=True, eq=False)
class Chart:
    kind: Literal["dots", "lines", "curves"]
    title: str
    measure: str
    rows: tuple[str, ...]  # all of the table's, so that each keeps its place and colour
    data: pd.DataFrame  # `row` counts them. Curves have x, mean, low and high; the others a value for each repeat.
    x_label: str = ""
    published: tuple[float, ...] = ()
    notice: str = ""

    @property
    def name(self) -> str:
        shown = [value for name, value in vars(self).items() if name != "data"]
        labels = repr([*shown, COLOURS]).encode(errors="replace")  # a page's key is in today's colours
        return f"{self.kind}-{hashlib.sha256(labels + self.data.to_numpy(float).tobytes()).hexdigest()[:16]}"


def comparisons(page: Page) -> list[Chart]:
    """Each row's score beside the published one."""
    by_column = _columns(page)
    wanted = ("rank1", "map") if len(page.headings) <= 2 else ("rank1",)
    return [_comparison(page, c) for c in [c for c in by_column if c[0].column.metric in wanted] or by_column[:1]]


def _columns(page: Page) -> list[list[Cell]]:
    by_column = zip(*(line.cells for line in page.rerun_lines), strict=True)
    return [list(cells) for cells in by_column if any(cell.seeds for cell in cells)]


def _notice(page: Page) -> str:
    return "Not a reproduction" if page.request.setting.departures else ""


def _comparison(page: Page, cells: list[Cell]) -> Chart:
    table, column = page.artifact, cells[0].column
    assert isinstance(table, Table)
    origin = cells[0].mean if table.against_first_row else None
    repeats = [map(cell.score, cell.counted) if table.repeats_are_trials else cell.values for cell in cells]
    points = [(row, value - (origin or 0)) for row, values in enumerate(repeats) for value in values]
    data = pd.DataFrame(points, columns=["row", "value"])
    labels = tuple(c.row.label + ("" if c.is_whole else " (partly)" if c.values else f" ({c.state})") for c in cells)
    is_shown = page.request.setting.is_on_published_data and origin is None and any(cell.published for cell in cells)
    published = tuple(cell.published.value if cell.published else np.nan for cell in cells if is_shown)
    measure = f"{column.title}, %" if origin is None else f"Change in {column.title}, points"
    return Chart(table.plot, page.heading(column), measure, labels, data, "", published, _notice(page))


def curves(page: Page) -> list[Chart]:
    """On the first column's dataset: the test score, each loss term that rows share, and the CMC."""
    by_column = _columns(page) or [[line.cells[0] for line in page.rerun_lines]]
    if not (cells := by_column[0][:MOST_CURVES]):
        return []
    protocol, labels = cells[0].column.protocol, tuple(cell.row.label for cell in cells)
    runs = [cell.counted or [run for run in cell.runs if run.history] for cell in cells]
    terms = Counter(name for own in runs for run in own[:1] for kind, name in run.curves if kind == LOSS)
    shared = [term for term, count in terms.items() if term != "total" and count >= min(2, sum(map(bool, runs)))]

    def chart(title: str, measure: str, x_label: str, by_row: list[list[Mapping[int, float]]]) -> Chart:
        return Chart("curves", title, measure, labels, _spread(by_row), x_label, notice=_notice(page))

    def of(kind: str, name: str) -> list[list[Mapping[int, float]]]:
        return [[run.curves[kind, name] for run in own if (kind, name) in run.curves] for own in runs]

    cmc: list[list[Mapping[int, float]]] = [
        [dict(enumerate(r.scores[protocol].cmc, 1)) for r in c.counted] for c in cells
    ]
    charts = [
        chart("Test mAP during training", "mAP, %", "Epoch", of(TEST_MAP, protocol)),
        *(chart(f"Loss term: {term}", "Unweighted loss", "Epoch", of(LOSS, term)) for term in shared),
        chart("CMC", "Matched, %", "Rank", cmc),
    ]
    return [chart for chart in charts if len(chart.data)]


def _spread(by_row: list[list[Mapping[int, float]]]) -> pd.DataFrame:
    """The mean and the range of each row's runs, of those that went furthest."""
    blocks = [np.empty((0, 5))]
    for row, own in enumerate(by_row):
        if longest := max(own, key=len, default=None):
            values = np.array([list(curve.values()) for curve in own if curve.keys() == longest.keys()])
            blocks.append(np.c_[[row] * len(longest), list(longest), values.mean(0), values.min(0), values.max(0)])
    return pd.DataFrame(np.concatenate(blocks), columns=["row", "x", "mean", "low", "high"])


def save_all(charts: Mapping[Path, Chart]) -> None:
    if (processes := min(cpu_count(), len(charts) // CHARTS_WORTH_A_PROCESS)) < 2:
        for file, chart in charts.items():
            _save(chart, file)
        return
    with ProcessPoolExecutor(processes, SPAWN, follow_parent) as pool:
        list(pool.map(_save, charts.values(), charts))


def _save(chart: Chart, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]  # of missing glyphs
        size = {"dots": (5.2, 1.6 + 0.3 * len(chart.rows)), "lines": (5.2, 3.6), "curves": (3.9, 2.7)}[chart.kind]
        is_bare = chart.kind == "curves" and file.suffix == ".svg"  # a page has one key for all its curves
        figure = Figure(
            figsize=size if is_bare or chart.kind != "curves" else (5.2, 4.4), layout=None if is_bare else "constrained"
        )
        axes = figure.subplots(
            gridspec_kw={"left": 0.17, "right": 0.97, "bottom": 0.17, "top": 0.85} if is_bare else None
        )
        (_draw_curves if chart.kind == "curves" else _draw_rows)(axes, chart)
        figure.suptitle("\n".join([*textwrap.wrap(chart.title, 64), *filter(None, [chart.notice])]), fontsize=10)
        if not is_bare:
            keys = [line for line in axes.lines if line.get_gid()]
            labels = [textwrap.shorten(line.get_gid() or "", 36, placeholder="…") for line in keys]
            figure.legend(keys, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=8.5)
        with replacing(file, durable=False) as temporary:
            figure.savefig(temporary)


def _draw_rows(axes: Axes, chart: Chart) -> None:
    import seaborn as sns

    is_sweep, places = chart.kind == "lines", list(range(len(chart.rows)))
    line = "-" if is_sweep else "none"
    on = {"x": "row", "y": "value", "orient": "x"} if is_sweep else {"x": "value", "y": "row", "orient": "y"}
    shown = {"data": chart.data, "order": places, "ax": axes, "color": COLOURS[0], **on}
    sns.pointplot(**shown, errorbar="sd", linestyle=line, linewidth=1.5, markersize=6)
    repeated = chart.data["row"].duplicated().any()
    axes.lines[0].set_gid("Ours: mean, SD and each repeat" if repeated else "Ours")
    if repeated:
        points = chart.data["row"] + 0.14, chart.data["value"]
        axes.plot(*points[:: 1 if is_sweep else -1], ".", color=COLOURS[0], alpha=0.45, markersize=5)
    if chart.published:
        style = {"color": COLOURS[1], "linestyle": line, "markerfacecolor": "none", "markersize": 8, "gid": "Published"}
        axes.plot(*(places, chart.published)[:: 1 if is_sweep else -1], marker="s", **style)  # type: ignore[arg-type]
    axes.grid(visible=True)
    if is_sweep:
        crowded = sum(max(map(len, label.split() or [""])) for label in chart.rows) > 58
        labels = [textwrap.fill(label, 9, break_long_words=False) for label in chart.rows]
        slant = {"rotation": 40, "ha": "right"} if crowded else {}
        axes.set_xticks(places, labels, fontsize=8, **slant)  # type: ignore[arg-type]
        axes.set(xlabel="", ylabel=chart.measure)
    else:
        axes.set_yticks(places, [textwrap.fill(label, 32) for label in chart.rows], fontsize=8.5)
        axes.set(xlabel=chart.measure, ylabel="")


def _draw_curves(axes: Axes, chart: Chart) -> None:
    import seaborn as sns

    by_row = {int(row): own for row, own in chart.data.groupby("row")}
    palette = {row: COLOURS[row % len(COLOURS)] for row in by_row}
    sns.lineplot(chart.data, x="x", y="mean", hue="row", palette=palette, estimator=None, legend=False, ax=axes)
    for line, (row, own) in zip(axes.lines, by_row.items(), strict=False):
        line.set(gid=chart.rows[row], linestyle="-" if row < len(COLOURS) else "--", marker="o" * (len(own) == 1))
        axes.fill_between(own["x"], own["low"], own["high"], color=palette[row], alpha=0.15, linewidth=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.measure)
    axes.grid(visible=True)
    axes.locator_params(nbins=5)
    axes.locator_params("x", integer=True)
