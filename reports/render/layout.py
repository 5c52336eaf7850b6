"""How a table and a list of claims are laid out on a page."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.spec.artifacts import Column
from reports.pages import Line, Page
from reports.verdicts.cells import Cell
from reports.verdicts.claims import Judgement

WIDEST_TABLE = 8  # columns


@dataclass
class Block:
    """A table that fits the page."""

    headings: dict[str, list[int]]  # the positions of the columns under each
    lines: list[Line]

    @property
    def positions(self) -> list[int]:
        return [position for positions in self.headings.values() for position in positions]


def _is_known(cell: Cell) -> bool:
    return bool(cell.published) or cell.state not in ("quoted", "not run") or bool(cell.runs)


@dataclass
class Layout:
    page: Page

    @cached_property
    def blocks(self) -> list[Block]:
        """Without the rows and columns of which nothing is known."""
        lines, cut = self.page.lines, list[dict[str, list[int]]]()
        for heading, positions in self.page.headings.items():
            if known := [n for n in positions if any(_is_known(line.cells[n]) for line in lines)]:
                if not cut or sum(map(len, cut[-1].values())) + len(known) > WIDEST_TABLE:
                    cut.append({})
                cut[-1][heading] = known
        return [
            Block(own, [line for line in lines if any(_is_known(line.cells[n]) for ns in own.values() for n in ns)])
            for own in cut
        ]

    @property
    def folded(self) -> list[str]:
        rows = {line.row.label for block in self.blocks for line in block.lines}
        shown = {position for block in self.blocks for position in block.positions}
        found = [", ".join(line.row.label for line in self.page.lines if line.row.label not in rows)]
        for heading, positions in self.page.headings.items() if shown else []:
            titles = [self.page.lines[0].cells[n].column.title for n in positions if n not in shown]
            found += [f"{', '.join(titles)} on {heading.strip()}"] if titles else []
        return list(filter(None, found))

    @cached_property
    def sources(self) -> dict[tuple[str, str], dict[str, list[str]]]:
        """By source and provenance: each note on its numbers, with the cells that it is about."""
        found: dict[tuple[str, str], dict[str, list[str]]] = {}
        for line in self.page.lines:
            numbers = {cell.published: cell for cell in line.cells if cell.published}
            for number, cell in numbers.items():
                notes = found.setdefault((number.source, number.provenance), {})
                is_of_the_row = {other.note for other in numbers} == {number.note}
                about = line.row.label + ("" if is_of_the_row else f" {cell.column.title}")
                if number.note and about not in notes.setdefault(number.note, []):
                    notes[number.note].append(about)
        return found

    def letters(self, line: Line) -> str:
        """Of its sources, where the table has several."""
        own = {(cell.published.source, cell.published.provenance) for cell in line.cells if cell.published}
        return ",".join(
            letter(n) for n, source in enumerate(self.sources, 1) if source in own and len(self.sources) > 1
        )

    @cached_property
    def leading(self) -> dict[Column, list[float]]:
        """In a comparison, the two best published numbers of each column."""
        found = defaultdict(set)
        for cell in self.page.cells if getattr(self.page.artifact, "compares_methods", False) else []:
            if cell.published and not cell.column.published_as:
                found[cell.column].add(cell.published.value)
        return {column: sorted(values, reverse=True)[:2] for column, values in found.items() if len(values) > 1}

    @property
    def caveats(self) -> dict[str, str]:
        """Each with the rows, or else the claims, whose verdicts it weakens."""
        of_rows, of_claims = self._with_rows(lambda cell: cell.caveats), defaultdict(list)
        for judged in self.page.judgements:
            for caveat in (caveat for caveat in judged.caveats if caveat not in of_rows):
                of_claims[caveat].append(f"“{judged.text}”")
        every = max(2, len(self.page.judgements))
        return of_rows | {c: "Every claim" if len(own) == every else ", ".join(own) for c, own in of_claims.items()}

    @property
    def evidence(self) -> dict[str, str]:
        """How many runs stand behind the numbers."""
        several = len(self.page.artifact.datasets) > 1
        return self._with_rows(lambda c: [c.evidence + f" on {c.column.dataset_title}" * several] if c.seeds else [])

    def _with_rows(self, remarks: Callable[[Cell], list[str]]) -> dict[str, str]:
        """Each remark, with the rows that it is about."""
        rows: dict[str, dict[str, None]] = defaultdict(dict)
        for cell in self.page.cells:
            for remark in remarks(cell):
                rows[remark][cell.row.label] = None
        every = len(self.page.rerun_lines)
        return {
            remark: "Every row that we run" if len(own) == every else ", ".join(own) for remark, own in rows.items()
        }


def letter(number: int) -> str:
    """a, b, ... z, aa: a raised digit after a label would read as a part of it."""
    return letter((number - 1) // 26) + chr(ord("a") + (number - 1) % 26) if number else ""


class Forest:
    """The axis that some claims' effects share."""

    def __init__(self, claims: Sequence[tuple[Page, Judgement]]) -> None:
        plotted = [judged for _, judged in claims if judged.metric != "figure"]
        marks = [-0.5, 0.5, *filter(None, (v for j in plotted for v in (self.published(j), j.effect and j.effect[0])))]
        ends = [*marks, *filter(None, (end for j in plotted for end in j.effect or ()))]
        room = max(3, (max(marks) - min(marks)) / 4)  # an interval from two runs can be wide enough to hide all else
        low, high = max(min(ends), min(marks) - room), min(max(ends), max(marks) + room)
        self.low, self.high = low - 0.06 * (high - low), high + 0.06 * (high - low)
        step = next(step for step in (0.5, 1, 2, 5, 10, 20, 50, math.inf) if self.high - self.low <= 5 * step)
        self.ticks = [n * step or 0 for n in range(math.ceil(low / step), math.floor(high / step) + 1) if step < 100]

    def x(self, value: float) -> str:
        return f"{min(1, max(0, (value - self.low) / (self.high - self.low))):.2%}"

    @staticmethod
    def published(judged: Judgement) -> float | None:
        return judged.published_effect if judged.request.setting.is_on_published_data else None
