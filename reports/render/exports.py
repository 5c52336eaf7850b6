"""The report for sharing: LaTeX, Markdown, CSV, JSON, figures as PDF, and one HTML file."""

import json
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict
from pandas import DataFrame

from harness.base.errors import InputError, require
from harness.base.files import write_text
from harness.base.serialisation import encode
from harness.scores.frame import tidy
from harness.spec.artifacts import Picture
from harness.workspace.problems import Problems, write_record
from reports.pages import Line, Page, Report
from reports.render import paper_figures, plots
from reports.render.anonymous import refuse_home
from reports.render.bibliography import BIBLIOGRAPHY, bibtex_of
from reports.render.explain import Grid
from reports.render.latex import as_latex, for_a_paper, latex_document
from reports.render.site import OneFile
from reports.results_file import FORMAT, results_of

LISTING = "export.json"


class Listing(Struct, forbid_unknown_fields=True):
    format: int
    files: list[str]


def _earlier_export(folder: Path) -> list[str]:
    """Lists its files. A folder with anything else, somebody's own export.json included, is refused."""
    listing = Problems().read(folder / LISTING, Listing) if folder.is_dir() else None
    if listing and listing.files[:2] == ["report.html", "results.json"]:
        return [Path(name).name for name in listing.files]
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Give --export a new or empty folder.")
    return []


def export(report: Report, folder: Path, *, with_people: bool, with_paths: bool = False) -> Path:
    """Replaces an earlier export there, so that a picture of people never lingers from one that allowed it."""
    pages = [page for page in report.exported_pages if page.runs or page.record]
    earlier = _earlier_export(folder)
    require(bool(pages) or not earlier, f"This workspace has no results, so the export in {folder} is kept.")

    results = results_of(report)
    with tempfile.TemporaryDirectory() as images:
        site = OneFile(report, Path(images), with_people=with_people, with_paths=with_paths)
        html = site.html()
    tables = {page.name: page for page in pages if page.lines}
    drawn = {
        page: report.drawing_folder(page) / "picture.pdf"
        for page in pages
        if isinstance(page.artifact, Picture) and site.shows(page)
    }
    pictures = [(paper_figures.of_picture(page, pdf), pdf) for page, pdf in drawn.items()]
    charts = [
        (paper_figures.of_chart(page, chart), chart)
        for page in pages
        for chart in site.comparisons[page.name] + site.curves[page.name]
    ]
    figures = [figure for figure, _ in (*pictures, *charts)]
    _refuse_namesakes([
        *(f"{page.name}{kind}" for page in pages if page.lines for kind in ("-paper", "")),
        *(figure.name for figure in figures),
    ])  # fmt: skip
    bibtex = bibtex_of(line.row for page in tables.values() for line in page.lines)
    texts = {
        "report.html": html,
        "results.json": json.dumps(encode(results), indent=1),
        "results.csv": as_csv(DataFrame(map(asdict, results.cells), dtype=object)),
        "scores.csv": as_csv(tidy([page.version for page in report.pages])),
        "tables.md": "\n".join(as_markdown(grid) for page in tables.values() for grid in grids(page)),
        "tables.tex": latex_document(
            [f"{name}{kind}" for name in tables for kind in ("-paper", "")], cites=bool(bibtex)
        ),
        f"{BIBLIOGRAPHY}.bib": bibtex,
        **{f"{figure.name}.tex": figure.latex for figure in figures},
        **{f"{name}-paper.tex": for_a_paper(page) for name, page in tables.items()},
        **{f"{name}.tex": "\n".join(map(as_latex, grids(page))) for name, page in tables.items()},
    }
    if not with_paths:
        refuse_home(texts)
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    write_record(folder / LISTING, Listing(FORMAT, [*texts, *(f"{figure.name}.pdf" for figure in figures)]))
    for name, text in texts.items():
        write_text(folder / name, text)
    plots.save_all({folder / f"{figure.name}.pdf": chart for figure, chart in charts})
    for figure, pdf in pictures:
        shutil.copyfile(pdf, folder / f"{figure.name}.pdf")
    return folder / "report.html"


def _refuse_namesakes(names: list[str]) -> None:
    """Ids such as a-b/c and a/b-c give one name, and a paper would then print the wrong one."""
    for name, count in Counter(names).items():
        require(count == 1, f"Two tables or figures would be exported as {name}. Give one another id or name.")


def grids(page: Page, *, with_quoted: bool = True) -> list[Grid]:
    """Gives a table as text, with a grid for each dataset and protocol."""
    notes = [page.request.notice]
    if page.artifact.guess:
        notes.append(f"Note: {page.artifact.guess}.")
    if page.record:
        notes.append(page.record.caption)
    shown = page.lines if with_quoted else page.rerun_lines
    return [
        Grid(
            f"{page.title}. {heading.strip()}",
            ["Row", "", *(page.artifact.columns[position].title for position in positions)],
            [*_text_lines(page, line, positions) for line in shown],
            " ".join(filter(None, notes)),
        )
        for heading, positions in page.headings.items()
    ]


def _text_lines(page: Page, line: Line, positions: list[int]) -> list[list[str]]:
    cells = [line.cells[position] for position in positions]
    printed = [cell.published_text for cell in cells]
    if line.row.is_quoted:
        return [[line.row.label, "quoted", *printed]]
    ours = f"ours ({cells[0].evidence})" if cells[0].evidence else "ours"
    lines = [[line.row.label, ours, *(cell.text for cell in cells)]]
    if any(cell.verdict and cell.best_epoch_text for cell in cells):
        lines.append(["", "best epoch", *(cell.best_epoch_text for cell in cells)])
    if numbers := [cell.published for cell in cells if cell.published]:
        is_comparable = page.request.setting.is_on_published_data or page.artifact.kind == "cost"
        title = "published" if is_comparable else "published, on real data"
        if any(number.provenance == "derived" for number in numbers):
            title += " (derived)"
        lines.append(["", title, *printed])
    if any(cell.gap_text for cell in cells):
        lines.append(["", "gap", *(f"{cell.gap_text} {cell.verdict_text}".strip() for cell in cells)])
    return lines


def as_markdown(grid: Grid) -> str:
    def text(raw: str) -> str:
        return re.sub(r"([\\`*_\[\]|$~#&])", r"\\\1", " ".join(raw.split())).replace("<", "&lt;").replace(">", "&gt;")

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    rule = "| --- | --- |" + " ---: |" * (len(grid.header) - 2)
    return "\n".join(
        [f"## {text(grid.title)}", "", line(grid.header), rule, *map(line, grid.lines), "", text(grid.note), ""]
    )


def as_csv(frame: DataFrame) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        if isinstance(value, list):
            value = "; ".join(map(str, value))
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return frame.astype(object).map(inert).to_csv(index=False, lineterminator="\r\n")
