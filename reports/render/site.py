"""Renders a report as static pages: a folder to browse, or one file to send."""

import base64
import re
import shutil
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.base.files import replacing, write_text
from harness.spec.artifacts import Picture
from harness.workspace.problems import write_record
from harness.workspace.records import TROUBLED
from reports.pages import Page, Report, Section
from reports.render import explain, plots, run_details
from reports.verdicts import statistics
from reports.verdicts.cells import PROVENANCES

SYMBOLS = {
    "holds": "✓",
    "reproduced": "✓",
    "contradicted": "✗",
    "higher": "▲",
    "lower": "▼",
    "inconclusive": "?",
    "not run": "–",
}
CLAIM_VERDICTS = ("holds", "contradicted", "inconclusive", "not run")
CELL_VERDICTS = ("reproduced", "higher", "lower", "inconclusive")


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "explain": explain,
        "details": run_details,
        "rules": statistics,
        "charts_of": plots.charts_of,
        "agreement": plots.agreement,
        "tallies": tallies,
        "SYMBOLS": SYMBOLS,
        "PROVENANCES": PROVENANCES,
        "TROUBLED": TROUBLED,
    }
    environment.filters["letter"] = _letter
    environment.filters["mark"] = lambda number: "*†‡§¶"[number % 5] * (number // 5 + 1)
    environment.tests["picture"] = lambda artifact: isinstance(artifact, Picture)
    environment.tests["web_address"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None
    return environment


def _letter(number: int) -> str:
    """a, b, ... z, aa: a raised digit after a score would read as one more decimal."""
    return _letter((number - 1) // 26) + chr(ord("a") + (number - 1) % 26) if number else ""


def tallies(section: Section) -> dict[str, dict[str, dict[str, int]]]:
    """For each paper, how many claims and numbers got each verdict."""
    found = {}
    for paper in dict.fromkeys(page.artifact.paper for page in section.pages):
        pages = [page for page in section.pages if page.artifact.paper == paper]
        claims = Counter(judged.verdict for page in pages for judged in page.judgements)
        cells = Counter(cell.verdict for page in pages for cell in page.cells)
        found[pages[0].paper_title] = {
            "Claims": {verdict: claims[verdict] for verdict in CLAIM_VERDICTS if claims[verdict]},
            "Numbers": {verdict: cells[verdict] for verdict in CELL_VERDICTS if cells[verdict]},
        }
    return found


class Site:
    """Pages lie in one folder, so every link is a bare file name and the folder can move."""

    one_file, with_people = False, True

    def __init__(self, report: Report, folder: Path) -> None:
        self.report, self.folder = report, folder
        self.written: set[Path] = set()

    def link(self, name: str) -> str:
        return f"{name}.html"

    def chart(self, chart: plots.Chart) -> str:
        return self._image(f"{chart.name}.svg", lambda file: plots.save(chart, file))

    def picture(self, page: Page) -> str:
        def copy(file: Path) -> None:
            with replacing(file, durable=False) as temporary:
                shutil.copyfile(source, temporary)

        assert page.folder is not None
        source = page.folder / "picture.png"
        return self._image(f"{page.folder.name}.png", copy)

    def _image(self, name: str, make: Callable[[Path], None]) -> str:
        file = self.folder / "images" / name
        if not file.exists():
            make(file)
        self.written.add(file)
        return f"images/{name}"

    def render(self, template: str, **values: Any) -> str:
        return _templates().get_template(template).render(site=self, report=self.report, **values)

    def write(self) -> Path:
        pages = {
            "runs": self.render("runs.html"),
            "papers": self.render("papers.html"),
            "rules": self.render("rules.html"),
        }
        pages |= {page.name: self.render("artifact.html", page=page) for page in self.report.pages}
        pages |= {f"run-{run.id}": self.render("run.html", run=run) for run in self.report.runs}
        pages["index"] = self.render("index.html")  # last, so that it links to nothing that is yet to be written
        for name, html in pages.items():
            self.written.add(self.folder / self.link(name))
            write_text(self.folder / self.link(name), html, durable=False)
        write_record(self.folder / "results.json", self.report.results(), durable=False)
        for stale in {
            *self.folder.glob("run-*-s*.html"),
            *self.folder.glob(f"*-{'[0-9a-f]' * 8}-*.html"),
            *self.folder.glob("images/*-????????????????.*"),
        } - self.written:
            stale.unlink()
        return self.folder / "index.html"


class OneFile(Site):
    """The same pages as sections of one document, with their images inside it."""

    one_file = True

    def __init__(self, report: Report, folder: Path, *, with_people: bool) -> None:
        super().__init__(report, folder)
        self.with_people = with_people

    def link(self, name: str) -> str:
        return f"#{name}"

    def _image(self, name: str, make: Callable[[Path], None]) -> str:
        file = self.folder / super()._image(name, make)
        kind = "svg+xml" if file.suffix == ".svg" else "png"
        return f"data:image/{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
