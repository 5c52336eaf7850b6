"""Renders a report as static pages: a folder to browse, or one file to send."""

import base64
import re
import shlex
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from harness.base.console import plural
from harness.base.errors import some
from harness.base.files import replacing, write_text
from harness.spec.artifacts import Picture
from harness.spec.dataset import dataset_title
from harness.spec.maths import typeset
from harness.verdicts import statistics
from harness.verdicts.numbers import COST_TOLERANCE, IN_DOUBT
from harness.workspace.problems import write_record
from harness.workspace.records import TROUBLED
from reports.answers import answers, describe_control
from reports.cells import NOT_AVAILABLE, NOT_PUBLISHED, PROVENANCES
from reports.credit import citations
from reports.pages import UNFINISHED_STATES, DeletedRun, Page, Report, RunCount
from reports.render import explain, plots, run_details
from reports.render.layout import Forest, Layout
from reports.results_file import results_of
from reports.sweeps import choices
from reports.tallies import listed
from reports.unfinished import collapses, commands_for, unfinished, unfinished_on

SYMBOLS = dict.fromkeys(("holds", "reproduced", "passed"), "✓") | {
    **dict.fromkeys(("contradicted", "not reproduced", "missed"), "✗"),
    "holds at a fraction": "◔",
    "higher": "▲",
    "lower": "▼",
    "inconclusive": "?",
    "within noise": "≈",
    "not tested": "∅",
    "not run": "–",
}
THUMBNAIL_PIXELS = (360, 240)
OTHER_PAGES = {
    "runs": "Runs",
    "rules": "How verdicts are made",
    "papers": "The papers' inconsistencies",
    "credit": "What to cite",
}


def _with_maths(label: object, plus: str = "+") -> Markup:
    return Markup(typeset(str(label), lambda part: str(escape(part)).replace("+", plus), lambda formula: formula.html))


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
    functions = answers, citations, collapses, commands_for, dataset_title, describe_control, listed, some
    environment.globals |= {
        f.__name__: f for f in (*functions, choices, unfinished, unfinished_on, Forest, Layout, RunCount)
    }
    environment.globals |= {
        "SYMBOLS": SYMBOLS,
        "PROVENANCES": PROVENANCES,
        "TROUBLED": TROUBLED,
        "UNFINISHED_STATES": UNFINISHED_STATES,
        "COST_TOLERANCE": COST_TOLERANCE,
        "IN_DOUBT": IN_DOUBT,
        "NOT_AVAILABLE": NOT_AVAILABLE,
        "NOT_PUBLISHED": NOT_PUBLISHED,
        "OTHER_PAGES": OTHER_PAGES,
    }
    environment.filters["plural"] = plural
    environment.filters["css_class"] = lambda state: state.replace(" ", "-")  # or "not run" would be styled as a run
    environment.filters["breakable"] = lambda label: _with_maths(label, "+<wbr>")
    environment.filters["maths"] = _with_maths
    environment.tests["picture"] = lambda artifact: isinstance(artifact, Picture)
    environment.tests["deleted"] = lambda run: isinstance(run, DeletedRun)
    environment.tests["web_address"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None
    return environment


class Site:
    """Pages lie in one folder, so every link is a bare file name and the folder can move."""

    one_file = False
    with_people = True

    def __init__(self, report: Report, folder: Path) -> None:
        self.report = report
        self.folder = folder
        self.written: set[Path] = set()
        self.comparisons = {page.name: plots.comparisons(page) for page in report.pages}
        self.curves = {page.name: plots.curves(page) for page in report.pages}
        self.workspace = shlex.quote(str(report.workspace.root))

    def link(self, name: str, anchor: str = "") -> str:
        return f"{name}.html#{anchor}" if anchor else f"{name}.html"

    def command(self, text: str) -> Markup:
        """Shows a command as it must be typed to work in this workspace, from any folder."""
        return Markup('<code class="command">{} --workspace {}</code>').format(text, self.workspace)

    def with_commands(self, text: str) -> Markup:
        parts = re.split(r"`(python -m harness [^`]+)`", text)
        return Markup().join(self.command(part) if n % 2 else part for n, part in enumerate(parts))

    def chart(self, chart: plots.Chart) -> str:
        return self._address(self._chart_file(chart))

    def _chart_file(self, chart: plots.Chart) -> Path:
        return self.folder / "images" / f"{chart.name}.svg"

    def draw_charts(self) -> None:
        every = [*charts for charts in (*self.comparisons.values(), *self.curves.values())]
        charts = {self._chart_file(chart): chart for chart in every}
        plots.save_all({file: chart for file, chart in charts.items() if not file.exists()})

    def shows(self, page: Page) -> bool:
        return bool(page.record) and (self.with_people or not page.artifact.shows_people)

    def picture(self, page: Page, *, small: bool = False) -> str:
        drawn = self.report.drawing_folder(page)
        file = self.folder / "images" / f"{drawn.name}.{'jpeg' if small else 'png'}"
        if not file.exists():
            with replacing(file, durable=False) as temporary:
                (_shrink if small else shutil.copyfile)(drawn / "picture.png", temporary)
        return self._address(file)

    def _address(self, image: Path) -> str:
        self.written.add(image)
        return f"images/{image.name}"

    def render(self, body: str, title: str, **values: Any) -> str:
        return (
            _templates()
            .get_template("base.html")
            .render(site=self, report=self.report, body=body, title=title, **values)
        )

    def write(self) -> Path:
        self.draw_charts()
        self._put("style.css", _templates().get_template("style.css").render())
        for name, title in OTHER_PAGES.items():
            self._put(self.link(name), self.render(name, title))
        for page in self.report.pages:
            self._put(self.link(page.name), self.render("artifact", page.title, page=page))
        for run in self.report.runs:
            self._put(self.link(f"run-{run.id}"), self.render("run", run.label, run=run))
        # Last, so that it links to nothing unwritten, and names the damage that the other pages found.
        self._put("index.html", self.render("index", self.report.question))
        write_record(self.folder / "results.json", results_of(self.report), durable=False)
        ours = ("run-*-s*.html", f"*-{'[0-9a-f]' * 8}-*.html", "images/*-????????????????.*")
        for stale in {file for pattern in ours for file in self.folder.glob(pattern)} - self.written:
            stale.unlink()
        return self.folder / "index.html"

    def _put(self, name: str, text: str) -> None:
        self.written.add(file := self.folder / name)
        if not (file.exists() and file.read_bytes() == text.encode(errors="surrogateescape")):
            write_text(file, text, durable=False)


def _shrink(source: Path, target: Path) -> None:
    with suppress(OSError), Image.open(source) as image:  # a damaged picture shows as one on its own page
        image.thumbnail(THUMBNAIL_PIXELS)
        image.convert("RGB").save(target, quality=88)
    target.touch()


class OneFile(Site):
    """The same pages as sections of one document, with their images inside it."""

    one_file = True

    def __init__(self, report: Report, folder: Path, *, with_people: bool, with_paths: bool = False) -> None:
        super().__init__(report, folder)
        self.with_people = with_people
        self.with_paths = with_paths

    def command(self, text: str) -> Markup:
        if self.with_paths:
            return super().command(text)
        return Markup('<span class="soft">(An export leaves out commands.)</span>' if text else "")

    def link(self, name: str, anchor: str = "") -> str:
        return f"#{anchor or name}"

    def html(self) -> str:
        self.draw_charts()
        return self.render("one_file", self.report.question)

    def _address(self, image: Path) -> str:
        kind = image.suffix[1:].replace("svg", "svg+xml")
        return f"data:image/{kind};base64,{base64.b64encode(image.read_bytes()).decode()}"
