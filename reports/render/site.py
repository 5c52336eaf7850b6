"""Renders a report as static pages: a folder to browse, or one file to send."""

import base64
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from harness.base.console import plural
from harness.base.files import replacing, write_text
from harness.spec.artifacts import Picture
from harness.spec.dataset import dataset_title
from harness.workspace.problems import write_record
from harness.workspace.records import TROUBLED
from reports.answers import answers
from reports.pages import Page, Report
from reports.render import explain, plots, run_details
from reports.render.layout import Forest, Layout
from reports.unfinished import commands_for, unfinished
from reports.verdicts import statistics
from reports.verdicts.cells import PROVENANCES

SYMBOLS = dict.fromkeys(("holds", "reproduced", "passed"), "✓") | {
    **dict.fromkeys(("contradicted", "missed"), "✗"),
    "higher": "▲",
    "lower": "▼",
    "inconclusive": "?",
    "within noise": "≈",
    "not tested": "∅",
    "not run": "–",
}
THUMBNAIL_PIXELS = (360, 240)
OTHER_PAGES = {"runs": "Runs", "rules": "How verdicts are made", "papers": "The papers' inconsistencies"}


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
    environment.globals |= {"explain": explain, "details": run_details, "plots": plots, "rules": statistics}
    environment.globals |= {f.__name__: f for f in (answers, commands_for, dataset_title, unfinished, Forest, Layout)}
    environment.globals |= {
        "SYMBOLS": SYMBOLS,
        "PROVENANCES": PROVENANCES,
        "TROUBLED": TROUBLED,
        "OTHER_PAGES": OTHER_PAGES,
    }
    environment.filters["plural"] = plural
    environment.tests["picture"] = lambda artifact: isinstance(artifact, Picture)
    environment.tests["web_address"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None
    return environment


class Site:
    """Pages lie in one folder, so every link is a bare file name and the folder can move."""

    one_file, with_people = False, True

    def __init__(self, report: Report, folder: Path) -> None:
        self.report, self.folder = report, folder
        self.written: set[Path] = set()
        self.workspace = shlex.quote(str(report.workspace.problems.edited(str(report.workspace.root))))

    def link(self, name: str) -> str:
        return f"{name}.html"

    def command(self, text: str) -> Markup:
        """As it must be typed to work in this workspace, from any folder."""
        return Markup('<code class="command">{} --workspace {}</code>').format(text, self.workspace)

    def with_commands(self, text: str) -> Markup:
        parts = re.split(r"`(python -m harness [^`]+)`", text)
        return Markup().join(self.command(part) if n % 2 else part for n, part in enumerate(parts))

    def chart(self, chart: plots.Chart) -> str:
        return self._image(f"{chart.name}.svg", lambda file: plots.save(chart, file))

    def shows(self, page: Page) -> bool:
        return bool(page.record) and (self.with_people or not getattr(page.artifact, "shows_people", False))

    def picture(self, page: Page, *, small: bool = False) -> str:
        def copy(file: Path) -> None:
            with replacing(file, durable=False) as temporary:
                (_shrink if small else shutil.copyfile)(source, temporary)

        assert page.folder is not None
        source = page.folder / "picture.png"
        return self._image(f"{page.folder.name}.{'jpeg' if small else 'png'}", copy)

    def _image(self, name: str, make: Callable[[Path], None]) -> str:
        file = self.folder / "images" / name
        if not file.exists():
            make(file)
        self.written.add(file)
        return f"images/{name}"

    def render(self, body: str, title: str, **values: Any) -> str:
        return (
            _templates()
            .get_template("base.html")
            .render(site=self, report=self.report, body=body, title=title, **values)
        )

    def write(self) -> Path:
        pages = {name: self.render(name, title) for name, title in OTHER_PAGES.items()}
        pages |= {page.name: self.render("artifact", page.title, page=page) for page in self.report.pages}
        pages |= {f"run-{run.id}": self.render("run", run.label, run=run) for run in self.report.runs}
        pages["index"] = self.render("index", self.report.question)  # last, so that it links to nothing unwritten
        for name, html in pages.items():
            self.written.add(self.folder / self.link(name))
            write_text(self.folder / self.link(name), html, durable=False)
        write_record(self.folder / "results.json", self.report.results(), durable=False)
        ours = ("run-*-s*.html", f"*-{'[0-9a-f]' * 8}-*.html", "images/*-????????????????.*")
        for stale in {file for pattern in ours for file in self.folder.glob(pattern)} - self.written:
            stale.unlink()
        return self.folder / "index.html"


def _shrink(source: Path, target: Path) -> None:
    with suppress(OSError), Image.open(source) as image:  # a damaged picture shows as one on its own page
        image.thumbnail(THUMBNAIL_PIXELS)
        image.convert("RGB").save(target, quality=88)
    target.touch()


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
        kind = file.suffix[1:].replace("svg", "svg+xml")
        return f"data:image/{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
