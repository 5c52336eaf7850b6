"""Tables as LaTeX: the audit of ours beside the published numbers, and the form that a paper prints."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.spec.artifacts import Row, Table, label_key, label_parts
from harness.spec.maths import typeset
from harness.spec.setting import Setting
from reports.cells import Cell
from reports.pages import Line, Page
from reports.render.bibliography import BIBLIOGRAPHY, citation_of
from reports.render.explain import Grid
from reports.render.layout import Layout

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "$": r"$\mathdollar$",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
    "†": r"$\dagger$",  # the text symbols of some installations are Type 3
    "✓": r"$\surd$",
}
SHORT_OF_RUNS = "$^*$"
COLUMN_GAP = 3  # characters
WIDEST_IN_A_COLUMN = 62  # characters, of which a column holds that many at about 7.5 points


def latex_text(text: str) -> str:
    return typeset(text, _escaped, lambda formula: f"${formula.tex}$")


def _escaped(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in text)


def latex_label(page: Page) -> str:
    """It depends on no other page. The latest results under the usual setting have the shortest."""
    is_usual = page.request.setting == Setting() and page.version.is_latest
    return f"{page.artifact.paper}-{page.artifact.number}" if is_usual else page.name


def closing_sentences(page: Page) -> list[str]:
    """Every caption ends with what sets its results apart from a plain run of the recipe."""
    setting = page.request.setting
    sentences = [*page.edits, page.request.notice]
    if setting.reading:
        sentences.append(f"Under the reading {setting.reading}.")
    if not page.version.is_latest:
        sentences.append(f"Not the latest results ({page.inputs}).")
    return list(filter(None, sentences))


def _braced(text: str) -> str:
    """The braces keep a leading [ or * from the line break before it."""
    return f"{{{latex_text(text)}}}"


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def as_latex(grid: Grid) -> str:
    header, *lines = (_line(map(_braced, cells)) for cells in (grid.header, *grid.lines))
    return "\n".join([
        r"\begin{table}[htbp]\centering\small",
        rf"\caption{{{latex_text(f'{grid.title}. {grid.note}'.strip())}}}\smallskip",
        rf"\begin{{tabular}}{{ll{'r' * (len(grid.header) - 2)}}}",
        r"\toprule", header, r"\midrule", *lines, r"\bottomrule",
        r"\end{tabular}", r"\end{table}", "",
    ])  # fmt: skip


def latex_document(names: list[str], *, cites: bool) -> str:
    body = "".join(f"\\input{{{name}}}\\clearpage\n" for name in names) or "Nothing has been run.\n"
    if cites:
        body += f"\\bibliographystyle{{plain}}\\bibliography{{{BIBLIOGRAPHY}}}\n"
    packages = "\\usepackage[margin=15mm]{geometry}\n\\usepackage{amssymb,booktabs,graphicx}\n"
    return f"\\documentclass{{article}}\n{packages}\\begin{{document}}\n{body}\\end{{document}}\n"


class Number(NamedTuple):
    value: float
    text: str
    after: str = ""  # what follows the text, and is never bold


class Entry(NamedTuple):
    """A line of a paper's table."""

    row: Row
    source: str  # ours, rerun, quoted, or where else its model was trained
    numbers: list[Number | None]


def for_a_paper(page: Page) -> str:
    table = page.artifact
    assert isinstance(table, Table)
    headings = {**block.headings for block in Layout(page).blocks}
    shown = [*positions for positions in headings.values()]
    entries = [*_entries(page, line, shown) for line in page.lines]
    if not entries:
        return "% No row has a number yet.\n"

    left = _left_columns(table, entries)
    ticks = [_braced(tick) for tick in table.ticks]
    header = [*map(_braced, left), *ticks, *(_braced(table.columns[position].title) for position in shown)]
    lines = []
    for number, entry in enumerate(entries):
        cells = [texts[number] for texts in left.values()]
        cells += [r"$\checkmark$" if is_ticked else "" for is_ticked in table.ticks_of(entry.row)]
        for index, position in enumerate(shown):
            rivals = [] if table.columns[position].is_cost else [other.numbers[index] for other in entries]
            cells.append(_ranked(entry.numbers[index], rivals))
        lines.append(cells)

    spans, rules = [""] * (len(left) + len(ticks)), []
    start = len(spans) + 1
    for heading, positions in headings.items():
        stacked = r"\\".join(map(_braced, heading.strip().split(", ")))
        spans.append(rf"\multicolumn{{{len(positions)}}}{{c}}{{\shortstack{{{stacked}}}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + len(positions) - 1}}}")
        start += len(positions)
    float_name = "table*" if _characters_across([header, *lines], headings) > WIDEST_IN_A_COLUMN else "table"
    return "\n".join([
        r"% Needs \usepackage{amssymb,booktabs,graphicx}",
        rf"\begin{{{float_name}}}[t]\centering\small",
        rf"\caption{{{latex_text(_caption(page, entries))}}}",
        rf"\label{{tab:{latex_label(page)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(left)}{'c' * (len(ticks) + len(shown))}}}",
        r"\toprule", _line(spans), "".join(rules),
        _line(header), r"\midrule", *map(_line, lines), r"\bottomrule", r"\end{tabular}}", rf"\end{{{float_name}}}", "",
    ])  # fmt: skip


def _characters_across(lines: list[list[str]], headings: Mapping[str, Sequence[int]]) -> int:
    """Estimates a table's width. Its last columns are under the headings, which may be wider than they are."""

    def printed(latex: str) -> int:
        return len(re.sub(r"\\cite\{.*?\}|\\[A-Za-z]+|[{}$_^]", "", latex)) + COLUMN_GAP

    widths = [max(map(printed, column)) for column in zip(*lines, strict=True)]
    total = 0
    for heading, positions in reversed(list(headings.items())):
        under = sum(widths.pop() for _ in positions)
        total += max(under, *map(printed, heading.split(", ")))
    return total + sum(widths)


def _entries(page: Page, line: Line, shown: list[int]) -> list[Entry]:
    """In a comparison, a row that is rerun keeps its quoted line too."""
    row, cells = line.row, [line.cells[position] for position in shown]
    is_comparison = page.artifact.kind == "comparison"
    entries = []
    if page.request.setting.is_on_published_data and (is_comparison or row.is_quoted):
        printed = [Number(cell.published.value, cell.published.printed) if cell.published else None for cell in cells]
        entries.append(Entry(row, "quoted", printed))
    if not row.is_quoted:
        is_rerun = row.role in ("control", "rival") or (is_comparison and any(cell.published for cell in line.cells))
        entries.append(Entry(row, row.origin() or ("rerun" if is_rerun else "ours"), list(map(_ours, cells))))
    return [entry for entry in entries if any(entry.numbers)]


def _ours(cell: Cell) -> Number | None:
    ours = cell.ours
    if cell.mean is None:
        return None
    is_short = ours.is_spoiled or any(len(trials) < ours.trials for trials in ours.seeds)
    mark = SHORT_OF_RUNS if is_short else ""
    if ours.standard_deviation is None:
        return Number(round(cell.mean, 2), f"{cell.mean:.2f}{mark}")
    after = rf"{{\scriptsize$\,\pm${ours.standard_deviation:.2f}}}{mark}"
    return Number(round(cell.mean, 2), f"{cell.mean:.2f}", after)


def _left_columns(table: Table, entries: list[Entry]) -> dict[str, list[str]]:
    """Gives, by heading, the LaTeX of the columns that a reader needs to tell the entries apart."""
    columns = {}
    ticks = {tuple(table.ticks_of(entry.row)) for entry in entries}
    unticked_parts = {label_parts(entry.row.label) - set(map(label_key, table.ticks)) for entry in entries}
    citations = [citation_of(entry.row) for entry in entries]
    if not table.ticks or len(ticks) < len(entries) or len(unticked_parts) > 1 or any(each.key for each in citations):
        columns["Method"] = [
            _braced(entry.row.label) + (rf"~\cite{{{citation.key}}}" if citation.key else "")
            for entry, citation in zip(entries, citations, strict=True)
        ]
    if table.kind == "comparison" and any(citation.venue for citation in citations):
        columns["Venue"] = [_braced(citation.venue or "--") for citation in citations]
    sources = [entry.source for entry in entries]
    is_all_trained_here = set(sources) <= {"ours", "rerun"}
    if not is_all_trained_here or (table.kind == "comparison" and len(set(sources)) > 1):
        columns["Source"] = list(map(_braced, sources))
    return columns


def _ranked(number: Number | None, column: list[Number | None]) -> str:
    """The best of the column is bold, and the second underlined."""
    if number is None:
        return "--"
    values = sorted({other.value for other in column if other}, reverse=True)
    if len(values) < 2 or number.value not in values[:2]:
        return number.text + number.after
    style = "textbf" if number.value == values[0] else "underline"
    return rf"\{style}{{{number.text}}}{number.after}"


def _caption(page: Page, entries: list[Entry]) -> str:
    scored = [cell for cell in page.cells if cell.ours.seeds]
    sentences = [f"{page.artifact.title}."]
    if scored:
        sentences.append(_on_the_scores(scored))
    with_trials = [cell for cell in scored if cell.ours.trials > 1]
    sentences += dict.fromkeys(
        f"A seed on {cell.column.dataset_title} is a mean of {cell.ours.trials} trials." for cell in with_trials
    )
    if page.artifact.datasets:
        sentences.append("The best score is bold, and the second underlined.")
    if any(number and SHORT_OF_RUNS in number.text + number.after for entry in entries for number in entry.numbers):
        sentences.append("* Some trials or seeds are missing.")
    if any(cell.is_adjusted for cell in scored):
        sentences.append("Such a row is adjusted by the difficulty of its trials, as the other rows show it.")
    if page.record:
        sentences += _on_the_costs(page, page.record.caption)
    return " ".join([*sentences, *closing_sentences(page)])


def _on_the_costs(page: Page, how_timed: str) -> list[str]:
    sentences = ["Costs are those of the full-size models."]
    if any(column.metric == "gmacs" for column in page.artifact.columns):
        sentences.append("Multiply-adds are for one visible and one infrared image together.")
    return [*sentences, how_timed] if how_timed else sentences


def _on_the_scores(cells: list[Cell]) -> str:
    labels: dict[int, dict[str, None]] = defaultdict(dict)  # by their number of seeds
    for cell in cells:
        labels[len(cell.ours.seeds)][cell.row.label] = None
    usual, *others = sorted(labels, key=lambda seeds: -len(labels[seeds]))
    seeds = f"mean ± standard deviation over {usual} seeds" if usual > 1 else "from one seed"
    if others:
        exceptions = "; ".join(f"{count} for {', '.join(labels[count])}" for count in others)
        seeds += f" ({exceptions})"
    is_imported = {cell.row.source == "imported" for cell in cells}  # we do not know which epoch such a row's is
    if is_imported == {True}:
        return f"Scores are in %, {seeds}."
    if is_imported == {False}:
        return f"Scores are the last epoch's, in %, {seeds}."
    return f"Scores are in %, {seeds}. Those of the rows trained here are the last epoch's."
