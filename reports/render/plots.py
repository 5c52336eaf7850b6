"""The report's charts. Each is plain data, named by its content, so an unchanged chart is never drawn twice."""

import textwrap
import warnings
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Literal, NamedTuple

from harness.base.files import digest, replacing
from harness.spec.artifacts import Table
from reports.pages import Page, Section
from reports.verdicts.cells import Cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#777777")
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", ":", "-.")
MOST_CURVES = 16
STYLE = {
    "text.parse_math": False,  # labels are users' text
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "svg.hashsalt": "harness",
}


class Series(NamedTuple):
    label: str
    x: list[float]
    y: list[float]


@dataclass(frozen=True)
class Chart:
    kind: Literal["dots", "lines", "curves", "agreement"]
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    categories: tuple[str, ...] = ()  # for dots and lines, whose x counts these
    notice: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind}-{digest(astuple(self))}"


def charts_of(page: Page) -> list[Chart]:
    table = page.artifact
    if not isinstance(table, Table) or table.counts_cost or not any(cell.values for cell in page.cells):
        return []
    by_column = [list(cells) for cells in zip(*(line.cells for line in page.rerun_lines), strict=True)]
    by_column = [cells for cells in by_column if any(cell.values for cell in cells)]
    wanted = ("rank1", "map") if len(page.headings) <= 2 else ("rank1",)
    compared = [cells for cells in by_column if cells[0].column.metric in wanted] or by_column[:1]
    charts = [*(_comparison(page, table, cells) for cells in compared), *_curves(page, by_column[0])]
    return [chart for chart in charts if chart.series]


def _notice(page: Page) -> str:
    return "Not a reproduction" if page.request.setting.departures else ""


def _comparison(page: Page, table: Table, cells: list[Cell]) -> Chart:
    column = cells[0].column
    relative = table.against_first_row and cells[0].mean is not None
    origin = (cells[0].mean or 0) if relative else 0
    points = {
        "Published": [(n, cell.published.value) for n, cell in enumerate(cells) if cell.published and not relative],
        "Ours": [(n, cell.mean - origin) for n, cell in enumerate(cells) if cell.mean is not None],
        "Single seeds": [(n, v - origin) for n, cell in enumerate(cells) if len(cell.values) > 1 for v in cell.values],
    }
    series = [Series(label, [x for x, _ in found], [y for _, y in found]) for label, found in points.items() if found]
    labels = tuple(cell.row.label + ("" if cell.state == "finished" else f" ({cell.state})") for cell in cells)
    measure = f"Change in {column.title}, points" if relative else f"{column.title}, %"
    return Chart(table.plot, page.heading(column), "", measure, series, labels, _notice(page))


def _curves(page: Page, cells: list[Cell]) -> list[Chart]:
    protocol, heading = cells[0].column.protocol, page.heading(cells[0].column)
    cmc, losses, scores = [], [], []
    for cell in [cell for cell in cells if cell.runs][:MOST_CURVES]:
        label, history = cell.row.label, (cell.counted or cell.runs)[0].history
        if cell.counted:
            curve = [fmean(ranks) for ranks in zip(*(run.scores[protocol].cmc for run in cell.counted), strict=True)]
            cmc.append(Series(label, list(range(1, len(curve) + 1)), curve))
        if trained := [entry for entry in history if entry.losses]:
            losses.append(Series(label, [e.epoch for e in trained], [e.losses["total"] for e in trained]))
        if scored := [entry for entry in history if protocol in entry.scores]:
            scores.append(Series(label, [e.epoch for e in scored], [e.scores[protocol].map for e in scored]))
    return [
        Chart("curves", f"CMC. {heading}", "Rank", "Matched, %", cmc, notice=_notice(page)),
        Chart("curves", "Training loss of each row's first run", "Epoch", "Total loss", losses, notice=_notice(page)),
        Chart("curves", "Test mAP of each row's first run", "Epoch", "mAP, %", scores, notice=_notice(page)),
    ]


def agreement(section: Section) -> Chart | None:
    series = []
    for metric in ("rank1", "map"):
        cells = [c for page in section.pages for c in page.cells if c.column.metric == metric and c.state == "finished"]
        if pairs := [(c.published.value, fmean(c.values), c.column.title) for c in cells if c.published]:
            series.append(Series(pairs[0][2], [pair[0] for pair in pairs], [pair[1] for pair in pairs]))
    notice = _notice(section.pages[0])
    return (
        Chart("agreement", "Published against reproduced", "Published, %", "Ours, %", series, notice=notice)
        if series
        else None
    )


def save(chart: Chart, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]  # of missing glyphs
        legend_lines = (len(chart.series) + 1) // 2
        height = {"dots": 1.7 + 0.32 * len(chart.categories), "curves": 3.1 + 0.18 * legend_lines}.get(chart.kind, 3.8)
        figure = Figure(figsize=(5.2, height), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        {"curves": _draw_curves, "agreement": _draw_agreement}.get(chart.kind, _draw_categories)(axes, chart)
        figure.suptitle("\n".join([*textwrap.wrap(chart.title, 64), *filter(None, [chart.notice])]), fontsize=10)
        labels = [textwrap.shorten(series.label, 36, placeholder="…") for series in chart.series]
        columns = 2 if chart.kind == "curves" else 3
        figure.legend(
            axes.lines[: len(labels)], labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8.5
        )
        with replacing(file, durable=False) as temporary:
            figure.savefig(temporary)


def _draw_categories(axes: "Axes", chart: Chart) -> None:
    joined = "-" if chart.kind == "lines" else "none"
    styles: dict[str, dict] = {
        "Published": {
            "marker": "s",
            "color": COLOURS[1],
            "markerfacecolor": "white",
            "linestyle": joined,
            "markersize": 7,
        },
        "Ours": {"marker": "o", "color": COLOURS[0], "linestyle": joined, "markersize": 7},
        "Single seeds": {"marker": "x", "color": "#444444", "linestyle": "none", "markersize": 4},
    }
    for series in chart.series:
        axes.plot(*((series.x, series.y) if chart.kind == "lines" else (series.y, series.x)), **styles[series.label])
    positions, last = range(len(chart.categories)), len(chart.categories) - 0.5
    if chart.kind == "lines":
        crowded = sum(max(map(len, label.split() or [""])) for label in chart.categories) > 58
        labels = [label.replace(" ", "\n") for label in chart.categories]
        axes.set_xticks(
            positions, labels, fontsize=8, rotation=40 if crowded else 0, ha="right" if crowded else "center"
        )
        axes.set_xlim(-0.5, last)
    else:
        axes.set_yticks(positions, [textwrap.fill(label, 32) for label in chart.categories], fontsize=8.5)
        axes.set(xlabel=chart.y_label, ylabel="", ylim=(last, -0.5))


def _draw_curves(axes: "Axes", chart: Chart) -> None:
    for n, series in enumerate(chart.series):
        style = {"color": COLOURS[n % 8], "marker": MARKERS[n % 8], "linestyle": DASHES[(n + n // 8) % 4]}
        axes.plot(series.x, series.y, markersize=3.5, markevery=max(1, len(series.x) // 10), linewidth=1.3, **style)  # type: ignore[arg-type]
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def _draw_agreement(axes: "Axes", chart: Chart) -> None:
    for n, series in enumerate(chart.series):
        axes.plot(series.x, series.y, MARKERS[n], color=COLOURS[n], alpha=0.7, markersize=5)
    values = [value for series in chart.series for value in (*series.x, *series.y)]
    ends = (min(values) - 2, max(values) + 2)
    axes.plot(ends, ends, color="#777777", linewidth=1, zorder=0)
    axes.set(xlim=ends, ylim=ends)
