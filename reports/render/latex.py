"""Tables as LaTeX: the audit of ours beside the published numbers, and the form that a paper prints."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from harness.spec.artifacts import Table
from reports.pages import Line, Page
from reports.render.explain import Grid
from reports.render.layout import Layout
from reports.verdicts.cells import Cell

LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
    "†": r"\dag{}",
    "✓": r"$\surd$",
}


def latex_text(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in text)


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


def latex_document(names: list[str]) -> str:
    body = "".join(f"\\input{{{name}}}\\clearpage\n" for name in names) or "Nothing has been run.\n"
    packages = "\\usepackage[margin=15mm]{geometry}\n\\usepackage{amssymb,booktabs,graphicx}\n"
    return f"\\documentclass{{article}}\n{packages}\\begin{{document}}\n{body}\\end{{document}}\n"


class Entry(NamedTuple):
    """A line of a paper's table."""

    label: str
    source: str  # quoted, rerun, or how else its numbers came about
    ticks: list[bool]
    numbers: list[tuple[float, str] | None]  # each value, and its text


def _entries(page: Page, table: Table, line: Line, cells: list[Cell]) -> list[Entry]:
    """A rival that is rerun keeps its quoted line too."""
    ticks, row = [tick in line.row.label.split("+") for tick in table.ticks], line.row
    is_anothers = any(cell.is_control or cell.published for cell in line.cells)
    source = row.origin("") or "rerun" * is_anothers
    found = [Entry(row.label, source, ticks, [_ours(cell) for cell in cells])] if row.rerun else []
    if page.request.setting.is_on_published_data and (table.compares_methods or not row.rerun):
        printed = [(cell.published.value, cell.published.printed) if cell.published else None for cell in cells]
        found.insert(0, Entry(row.label, "quoted", ticks, printed))
    return [entry for entry in found if any(entry.numbers)]


def _ours(cell: Cell) -> tuple[float, str] | None:
    if cell.mean is None:
        return None
    spread = "" if cell.deviation is None else rf"{{\scriptsize$\,\pm${cell.deviation:.2f}}}"
    is_short = bool(cell.lost) or any(len(trials) < cell.trials for trials in cell.seeds)
    return round(cell.mean, 2), f"{cell.mean:.2f}{spread}" + "$^*$" * is_short


def for_a_paper(page: Page) -> str:
    table = page.artifact
    assert isinstance(table, Table)
    headings = {heading: own for block in Layout(page).blocks for heading, own in block.headings.items()}
    shown = [position for own in headings.values() for position in own]
    entries = [entry for line in page.lines for entry in _entries(page, table, line, [line.cells[n] for n in shown])]
    if not entries:
        return "% No row has a number yet.\n"
    has_labels = len({tuple(entry.ticks) for entry in entries}) < len(entries) or not table.ticks
    has_sources = len({entry.source for entry in entries}) > 1
    left = ["Method"] * has_labels + ["Source"] * has_sources + list(table.ticks)

    def styled(number: tuple[float, str] | None, position: int) -> str:
        best = sorted({own[0] for entry in entries if (own := entry.numbers[position])}, reverse=True)
        if number is None or not table.columns[shown[position]].dataset or len(best) < 2 or number[0] not in best[:2]:
            return number[1] if number else "--"
        value, brace, rest = number[1].partition("{")
        return rf"\{'textbf' if number[0] == best[0] else 'underline'}{{{value}}}{brace}{rest}"

    lines = [
        _line(
            [_braced(entry.label)] * has_labels
            + [_braced(entry.source or "ours")] * has_sources
            + [r"$\checkmark$" * tick for tick in entry.ticks]
            + [styled(number, n) for n, number in enumerate(entry.numbers)]
        )
        for entry in entries
    ]
    spans, rules, start = [], [], len(left) + 1
    for heading, own in headings.items():
        stacked = r"\\".join(map(_braced, heading.strip().split(", ")))
        spans.append(rf"\multicolumn{{{len(own)}}}{{c}}{{\shortstack{{{stacked}}}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + len(own) - 1}}}")
        start += len(own)
    float_name = "table*" if len(shown) > 4 else "table"
    return "\n".join([
        r"% Needs \usepackage{amssymb,booktabs,graphicx}",
        rf"\begin{{{float_name}}}[t]\centering\small",
        rf"\caption{{{latex_text(_caption(page, table, entries))}}}",
        rf"\label{{tab:{table.paper}-{table.number}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * (has_labels + has_sources)}{'c' * (len(table.ticks) + len(shown))}}}",
        r"\toprule", _line([""] * len(left) + spans), "".join(rules),
        _line([*map(_braced, left), *(_braced(table.columns[n].title) for n in shown)]),
        r"\midrule", *lines, r"\bottomrule", r"\end{tabular}}", rf"\end{{{float_name}}}", "",
    ])  # fmt: skip


def _caption(page: Page, table: Table, entries: list[Entry]) -> str:
    rows: dict[int, dict[str, None]] = defaultdict(dict)
    for cell in (cell for cell in page.cells if cell.seeds):
        rows[len(cell.seeds)][cell.row.label] = None
    usual, *others = sorted(rows, key=lambda seeds: -len(rows[seeds])) or [0]
    exceptions = "; ".join(f"{seeds} for {', '.join(rows[seeds])}" for seeds in others)
    seeds = f"mean ± standard deviation over {usual} seeds" if usual > 1 else "from one seed"
    sentences = [
        f"{table.title}.",
        f"Scores are the last epoch's, in %, {seeds}{f' ({exceptions})' * bool(others)}." * bool(usual),
        *dict.fromkeys(
            f"A seed on {c.column.dataset_title} is a mean of {c.trials} trials."
            for c in page.cells
            if c.seeds and c.trials > 1
        ),
        "The best is bold, and the second underlined." * bool(table.datasets),
        "* Some trials or seeds are missing." * any(n and "$^*$" in n[1] for entry in entries for n in entry.numbers),
        page.request.notice,
    ]
    return " ".join(filter(None, sentences))
