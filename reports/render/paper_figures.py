"""A page's figures for a paper. Their PDFs are bare, so each one's caption says what it shows, and on what."""

import re
from pathlib import Path
from typing import NamedTuple

from harness.base.files import digest
from reports.pages import Page
from reports.render.latex import closing_sentences, latex_label, latex_text
from reports.render.plots import Chart
lazy from harness.figures.print_form import COLUMN_INCHES

POINTS_AN_INCH = 72


class PaperFigure(NamedTuple):
    name: str  # of its files, with no suffix
    latex: str


def of_chart(page: Page, chart: Chart) -> PaperFigure:
    """It is named by what it shows, so that no other chart's coming or going renames it."""
    column = chart.column
    if chart.kind == "curves":
        subject = _slug(chart.title)
        shown = f"{chart.title}, on {page.heading(column)}. A line is the mean of its runs, and a band their range."
    else:
        subject = column.metric
        shown = f"{column.title} on {chart.title}."
    part = f"--{_slug(column.dataset)}-{_slug(column.protocol)}-{subject}"
    sentences = [shown]
    if page.short_rows:
        sentences.append(f"Some runs are missing for {', '.join(page.short_rows)}.")
    return _figure(page, part, sentences, "figure")


def of_picture(page: Page, pdf: Path) -> PaperFigure:
    assert page.record
    box = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf.read_bytes())
    is_wide = box is not None and float(box[1]) / POINTS_AN_INCH > 1.2 * COLUMN_INCHES
    return _figure(page, "", [page.record.caption], "figure*" if is_wide else "figure")


def _slug(text: str) -> str:
    """Where more than letter case and spaces are lost, a digest keeps two texts apart."""
    slug = "-".join(re.findall(r"[a-z0-9_]+", text.lower()))
    return slug if re.fullmatch(r"[\w :-]*", text, re.ASCII) else f"{slug}-{digest(text)[:6]}"


def _figure(page: Page, part: str, sentences: list[str], float_name: str) -> PaperFigure:
    name = page.name + part
    caption = " ".join(filter(None, [f"{page.artifact.title}.", *sentences, *closing_sentences(page)]))
    return PaperFigure(name, "\n".join([
        r"% Needs \usepackage{graphicx}",
        rf"\begin{{{float_name}}}[tp]\centering",
        rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{name}.pdf}}",
        rf"\caption{{{latex_text(caption)}}}",
        rf"\label{{fig:{latex_label(page)}{part}}}",
        rf"\end{{{float_name}}}", "",
    ]))  # fmt: skip
