"""How a table and a list of claims are laid out on a page."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.spec.artifacts import Column
from reports.cells import Cell, on_untried
from reports.claims import ShownClaim
from reports.pages import Line, Page

WIDEST_TABLE = 8  # columns


@dataclass(frozen=True)
class Block:
    """A table that fits the page."""

    headings: dict[str, list[int]]  # the positions of the columns under each
    all_lines: Sequence[Line]

    @cached_property
    def positions(self) -> list[int]:
        return [*positions for positions in self.headings.values()]

    @cached_property
    def lines(self) -> list[Line]:
        return [line for line in self.all_lines if any(_is_known(line.cells[position]) for position in self.positions)]


def _is_known(cell: Cell) -> bool:
    return bool(cell.published) or cell.state not in ("quoted", "not run") or bool(cell.all_runs)


@dataclass(frozen=True)
class Layout:
    page: Page

    @cached_property
    def blocks(self) -> list[Block]:
        """They leave out the rows and columns of which nothing is known."""
        lines = self.page.lines
        cut: list[dict[str, list[int]]] = []
        for heading, positions in self.page.headings.items():
            if known := [position for position in positions if any(_is_known(line.cells[position]) for line in lines)]:
                if not cut or sum(map(len, cut[-1].values())) + len(known) > WIDEST_TABLE:
                    cut.append({})
                cut[-1][heading] = known
        return [Block(headings, lines) for headings in cut]

    @property
    def left_out(self) -> list[str]:
        """Names the rows and the columns that no block has."""
        page = self.page
        labels = {line.row.label for block in self.blocks for line in block.lines}
        shown = {*block.positions for block in self.blocks}
        names = []
        if rows := [line.row.label for line in page.lines if line.row.label not in labels]:
            names.append(", ".join(rows))
        for heading, positions in page.headings.items():
            titles = [page.artifact.columns[position].title for position in positions if position not in shown]
            if shown and titles:
                names.append(f"{', '.join(titles)} on {heading.strip()}")
        return names

    @cached_property
    def sources(self) -> dict[tuple[str, str], dict[str, list[str]]]:
        """Gives, by source and provenance, each note on its numbers, with the cells that the note is about."""
        sources: dict[tuple[str, str], dict[str, list[str]]] = {}
        for line in self.page.lines:
            numbers = {cell.published: cell for cell in line.cells if cell.published}
            for number, cell in numbers.items():
                notes = sources.setdefault((number.source, number.provenance), {})
                is_of_the_row = {other.note for other in numbers} == {number.note}
                about = line.row.label if is_of_the_row else f"{line.row.label} {cell.column.title}"
                if number.note and about not in notes.setdefault(number.note, []):
                    notes[number.note].append(about)
        return sources

    def letters(self, line: Line) -> str:
        """Gives the letters of the line's sources, where the table has several."""
        if len(self.sources) < 2:
            return ""
        cited = {(cell.published.source, cell.published.provenance) for cell in line.cells if cell.published}
        return ",".join(letter(number) for number, source in enumerate(self.sources, 1) if source in cited)

    @cached_property
    def shown_cells(self) -> list[Cell]:
        return [line.cells[position] for block in self.blocks for line in block.lines for position in block.positions]

    @cached_property
    def shows_best_epochs(self) -> bool:
        is_reproduction = self.page.request.setting.is_reproduction
        return is_reproduction and any(cell.best_epoch_mean is not None for cell in self.shown_cells)

    @cached_property
    def leading(self) -> dict[Column, list[float]]:
        """Gives the two best published numbers of each column of a comparison."""
        if self.page.artifact.kind != "comparison":
            return {}
        printed = defaultdict(set)
        for cell in self.page.cells:
            if cell.published and not cell.column.published_as:
                printed[cell.column].add(cell.published.value)
        return {column: sorted(values, reverse=True)[:2] for column, values in printed.items() if len(values) > 1}

    @cached_property
    def caveats(self) -> dict[str, str]:
        """Gives each caveat with the rows, or else the claims, whose verdicts it weakens."""
        request = self.page.request
        untried = list(dict.fromkeys([*cell.readings_to_try for cell in self.page.cells]))

        def remarks(cell: Cell) -> list[str]:
            """Rows differ in their untried readings, and one note names them all."""
            if not cell.readings_to_try:
                return cell.caveats
            of_its_row = on_untried(request, cell.readings_to_try)
            return [caveat for caveat in cell.caveats if caveat not in of_its_row] + on_untried(request, untried)

        caveats = self._with_rows(remarks)
        of_claims = defaultdict(list)
        for claim in self.page.claims:
            for caveat in claim.caveats:
                of_claims[caveat].append(f"“{claim.text}”")
        for caveat, claims in of_claims.items():
            is_of_all = 1 < len(claims) == len(self.page.claims)
            caveats.setdefault(caveat, "Every claim" if is_of_all else ", ".join(claims))
        return caveats

    @property
    def evidence(self) -> dict[str, str]:
        """Says how many runs stand behind the numbers."""

        def remarks(cell: Cell) -> list[str]:
            if not cell.evidence:
                return []
            has_several = len(self.page.artifact.datasets) > 1
            return [f"{cell.evidence} on {cell.column.dataset_title}" if has_several else cell.evidence]

        return self._with_rows(remarks)

    def _with_rows(self, remarks: Callable[[Cell], list[str]]) -> dict[str, str]:
        """Gives each remark with the rows that it is about."""
        rows: dict[str, dict[str, None]] = defaultdict(dict)
        for cell in self.page.cells:
            for remark in remarks(cell):
                rows[remark][cell.row.label] = None
        every = len(self.page.rerun_lines)
        return {
            remark: "Every row that we run" if len(labels) == every else ", ".join(labels)
            for remark, labels in rows.items()
        }


def letter(number: int) -> str:
    """Counts a, b, ... z, aa, because a raised digit after a label would read as a part of it."""
    return letter((number - 1) // 26) + chr(ord("a") + (number - 1) % 26) if number else ""


class Forest:
    """The axis that some claims' effects share."""

    def __init__(self, claims: Sequence[ShownClaim]) -> None:
        plotted = [claim for claim in claims if claim.metric != "figure"]
        effects = [claim.effect for claim in plotted if claim.effect]
        marks = [-0.5, 0.5, *filter(None, map(self.published, plotted)), *(effect.mean for effect in effects)]
        ends = [*marks, *(end for effect in effects for end in (effect.low, effect.high) if end is not None)]
        room = max(3, (max(marks) - min(marks)) / 4)  # an interval from two runs can be wide enough to hide all else
        low, high = max(min(ends), min(marks) - room), min(max(ends), max(marks) + room)
        self.low, self.high = low - 0.06 * (high - low), high + 0.06 * (high - low)
        step = next((step for step in (0.5, 1, 2, 5, 10, 20, 50) if self.high - self.low <= 5 * step), 100)
        self.ticks = [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]

    def x(self, value: float) -> str:
        return f"{min(1, max(0, (value - self.low) / (self.high - self.low))):.2%}"

    @staticmethod
    def published(claim: ShownClaim) -> float | None:
        return claim.judged.published_effect if claim.request.setting.is_on_published_data else None
