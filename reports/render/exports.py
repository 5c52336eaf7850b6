"""The report for sharing: LaTeX, Markdown, CSV, JSON, figures as PDF, and one HTML file."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict
from pandas import DataFrame

from harness.base.errors import InputError, require
from harness.base.files import write_text
from harness.base.serialisation import encode
from harness.spec.artifacts import Picture
from harness.workspace.problems import Problems, write_record
from harness.workspace.records import FORMAT
from reports.pages import Page, Report
from reports.render import plots
from reports.render.explain import Grid
from reports.render.latex import as_latex, for_a_paper, latex_document
from reports.render.site import OneFile

LISTING = "export.json"


class Listing(Struct, forbid_unknown_fields=True):
    format: int
    files: list[str]


def _earlier_export(folder: Path) -> list[str]:
    """Its files. A folder with anything else, somebody's own export.json included, is refused."""
    listing = Problems().read(folder / LISTING, Listing) if folder.is_dir() else None
    if listing and listing.files[:2] == ["report.html", "results.json"]:
        return [Path(name).name for name in listing.files]
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Give --export a new or empty folder.")
    return []


def export(report: Report, folder: Path, *, with_people: bool) -> Path:
    """Replaces an earlier export there, so that a picture of people never lingers from one that allowed it."""
    pages = [page for page in report.exported_pages if page.runs or page.record]
    earlier = _earlier_export(folder)
    require(bool(pages) or not earlier, f"This workspace has no results, so the export in {folder} is kept.")
    for name in earlier:
        (folder / name).unlink(missing_ok=True)

    results = report.results()
    with tempfile.TemporaryDirectory() as images:
        html = (site := OneFile(report, Path(images), with_people=with_people)).html()
    tables = {page.name: page for page in pages if page.lines}
    texts = {
        "report.html": html,
        "results.json": json.dumps(encode(results), indent=1),
        "results.csv": as_csv(DataFrame(map(asdict, results.cells), dtype=object)),
        "scores.csv": as_csv(report.frame),
        "tables.md": "\n".join(as_markdown(grid) for page in tables.values() for grid in grids(page)),
        "tables.tex": latex_document([f"{name}{kind}" for name in tables for kind in ("-paper", "")]),
        **{f"{name}-paper.tex": for_a_paper(page) for name, page in tables.items()},
        **{f"{name}.tex": "\n".join(map(as_latex, grids(page))) for name, page in tables.items()},
    }
    drawn = {page.name: site.comparisons[page.name] + site.curves[page.name] for page in pages}
    charts = {f"{name}-{n}.pdf": chart for name, own in drawn.items() for n, chart in enumerate(own, 1)}
    pictures = {
        f"{page.name}.pdf": page.folder / "picture.pdf"
        for page in pages
        if isinstance(page.artifact, Picture) and page.record and page.folder
        if with_people or not page.artifact.shows_people
    }
    write_record(folder / LISTING, Listing(FORMAT, [*texts, *charts, *pictures]))
    for name, text in texts.items():
        write_text(folder / name, text)
    plots.save_all({folder / name: chart for name, chart in charts.items()})
    for name, source in pictures.items():
        shutil.copyfile(source, folder / name)
    return folder / "report.html"


def grids(page: Page, *, with_quoted: bool = True) -> list[Grid]:
    """A table as text, one grid for each dataset and protocol."""
    found, is_comparable = [], page.request.setting.is_on_published_data or not page.artifact.datasets
    printed = "published" if is_comparable else "published, on real data"
    for heading, positions in page.headings.items():
        lines = []
        for line in page.lines if with_quoted else page.rerun_lines:
            cells = [line.cells[position] for position in positions]
            if line.is_quoted:
                lines.append([line.row.label, "quoted", *(cell.published_text for cell in cells)])
                continue
            evidence = f" ({cells[0].evidence})" if cells[0].evidence else ""
            lines.append([line.row.label, f"ours{evidence}", *(cell.text for cell in cells)])
            if any(cell.published for cell in cells):
                derived = any(cell.published and cell.published.provenance == "derived" for cell in cells)
                lines.append(["", printed + " (derived)" * derived, *(cell.published_text for cell in cells)])
            if any(cell.gap_text for cell in cells):
                lines.append(["", "gap", *(f"{cell.gap_text} {cell.verdict_text}".strip() for cell in cells)])
        header = ["Row", "", *(page.lines[0].cells[position].column.title for position in positions)]
        guess = getattr(page.artifact, "guess", "")
        notes = [
            page.request.notice,
            guess and f"Note: {guess}.",
            page.record.caption if page.record else "",
        ]
        found.append(Grid(f"{page.title}. {heading.strip()}", header, lines, " ".join(filter(None, notes))))
    return found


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
