"""What a section's results say about each paper, in counts and plain sentences. `--check` counts the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.base.console import plural
from harness.spec.artifacts import Table
from harness.workspace.records import TROUBLED
from reports.pages import Page, Report, Section
from reports.verdicts.cells import Cell
from reports.verdicts.claims import Judgement

MISSED = ("lower", "higher")
AMONG_READINGS = ("reproduced", "inconclusive", *MISSED, None)  # one reading that agrees is enough
AMONG_TABLES = (*MISSED, "reproduced", "inconclusive", None)


def distinct_numbers(pages: Iterable[Page]) -> list[tuple[Page, Cell]]:
    """One cell for each published number of a rerun row, however many tables print it and columns read it."""
    found: dict[tuple[str, ...], dict[str, list[tuple[Page, Cell]]]] = defaultdict(lambda: defaultdict(list))
    for page in pages:
        readings = defaultdict(list)
        for cell in page.cells:
            if cell.published and cell.row.rerun:
                readings[cell.published].append(cell)
        for number, cells in readings.items():
            cell = min(cells, key=lambda cell: AMONG_READINGS.index(cell.verdict))
            found[number.dataset, number.protocol, number.metric, number.printed][cell.name].append((page, cell))
    return [
        min(shown, key=lambda pair: AMONG_TABLES.index(pair[1].verdict))
        for by_runs in found.values()
        for name, shown in by_runs.items()
        if name or len(by_runs) == 1
    ]


@dataclass
class Answer:
    """For one paper."""

    pages: list[Page]

    @cached_property
    def numbers(self) -> list[tuple[Page, Cell]]:
        return distinct_numbers(self.pages)

    @property
    def claims(self) -> list[tuple[Page, Judgement]]:
        """A claim counts once, if several versions of its table rest on the same runs."""
        found: dict[tuple, tuple[Page, Judgement]] = {}
        for page, judged in [(own, judged) for own in self.pages for judged in own.judgements]:
            found.setdefault(
                (page.artifact.id, judged.text, judged.measure, judged.effect, judged.verdict), (page, judged)
            )
        return list(found.values())

    @property
    def has_own_numbers(self) -> bool:
        """Else it only compares other papers' methods, which then control nothing."""
        return any(not cell.is_control for _, cell in self.numbers)

    @property
    def sentences(self) -> list[str]:
        own = [cell for _, cell in self.numbers if not cell.is_control]
        claims = [judged for _, judged in self.claims]
        outcomes = [j.qualifier if j.is_final else j.verdict for j in claims]
        failed = dict.fromkeys(
            f"“{j.text}”" + " (by its own numbers too)" * j.is_against_its_own_numbers
            for j in claims
            if j.verdict == "contradicted"
        )
        versions = " Results on different inputs are counted apart." * any(page.inputs for page in self.pages)
        said = [
            self._headline(own),
            _tally("claim", outcomes) + f" Contradicted: {', '.join(failed)}." * bool(failed),
            _tally("number", [cell.verdict for cell in own]) + versions,
        ]
        return list(filter(None, said))

    def _headline(self, own: list[Cell]) -> str:
        paper = self.pages[0].paper
        main = [table.columns[0] for table in paper.headline if isinstance(table, Table)] if paper else []
        printed = [cell for cell in own if cell.column.dataset]
        printed.sort(key=lambda c: (c.column.metric != "rank1", -c.published.value if c.published else 0, not c.values))
        top = next((cell for cell in printed if cell.published_column in main), None)
        if top and top.values:
            return f"Its headline, {_against_ours(top)}"
        lacking = f"Its headline, {_printed(top)}, has no result yet. " if top else ""
        best = next((cell for cell in printed if cell.values), None)
        return lacking + f"Its best number that has one, {_against_ours(best)}" if best else lacking.strip()

    @property
    def controls(self) -> dict[str, tuple[str, str]]:
        """By name: `passed`, `missed`, `inconclusive` or `not run`, and the counts behind that."""
        verdicts: dict[str, list[str]] = defaultdict(list)
        for _, cell in self.numbers:
            if cell.is_control:
                verdicts[cell.row.label] += [cell.verdict] if cell.verdict else []
        found = {}
        for name, own in verdicts.items():
            state = "passed" if set(own) == {"reproduced"} else "inconclusive" if own else "not run"
            counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(own).most_common())
            found[name] = "missed" if set(own) & set(MISSED) else state, counts * (set(own) != {"inconclusive"})
        return found


def _printed(cell: Cell) -> str:
    return f"{cell.published_text} {cell.column.title} on {cell.published_column.heading}"


def _against_ours(cell: Cell) -> str:
    verdict = {"reproduced": "is reproduced", "inconclusive": "is not decided"}.get(
        cell.verdict or "", "is not reproduced"
    )
    details = [cell.interval_text or cell.evidence, cell.qualifier]
    details += [cell.column.protocol_title] if cell.column.published_as else []
    return f"{_printed(cell)}, {verdict}: ours is {cell.mean:.2f} ({'; '.join(filter(None, details))})."


def _tally(noun: str, verdicts: Sequence[str | None]) -> str:
    counts = Counter(verdict or "not run" for verdict in verdicts)
    order = ["holds", "reproduced", "contradicted", *MISSED, *sorted(counts.keys() - {"not run"}), "not run"]
    parts = [
        f"{n} hold{'s' * (n == 1)}" if verdict == "holds" else f"{n} {'is' if n == 1 else 'are'} {verdict}"
        for verdict in dict.fromkeys(order)
        if (n := counts[verdict])
    ]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"Of its {plural(len(verdicts), noun)}, {listed}." if verdicts else ""


def answers(section: Section) -> dict[str, Answer]:
    """By the paper's title."""
    by_paper = defaultdict(list)
    for page in section.pages:
        by_paper[page.paper_title].append(page)
    return {title: Answer(pages) for title, pages in by_paper.items()}


def check(report: Report) -> tuple[list[str], str]:
    """What `report --check` fails on, and what it judged."""
    every = [answer for section in report.sections for answer in answers(section).values()]
    numbers = [(page, cell) for answer in every for page, cell in answer.numbers if cell.verdict]
    claims = [(page, j) for answer in every for page, j in answer.claims if j.verdict not in (None, "not run")]
    found = [
        (page, f"{cell.row.label}, {cell.column.heading}, {cell.column.title} is {cell.verdict} ({cell.gap_text})")
        for page, cell in numbers
        if cell.verdict in MISSED
    ]
    found += [
        (p, f"contradicted: {j.text}")
        for p, j in claims
        if j.verdict == "contradicted" and not j.is_against_its_own_numbers
    ]
    for page in report.pages:
        expected = ("collapsed",) if getattr(page.artifact, "against_first_row", False) else ()
        found += [(page, f"{r.label} {r.state}") for r in page.runs if r.state in TROUBLED and r.state not in expected]
        found += [(page, f"{name} lost") for name in page.missing if page.runs]
    failures = [
        f"{p.artifact.id} ({', '.join(filter(None, [p.request.setting.title, p.inputs]))}): {text}" for p, text in found
    ]
    damaged = [path for path in report.workspace.problems if path.parent.name in ("requests", "published", "papers")]
    failures += [f"{path.parent.name}/{path.name} is damaged" for path in damaged]
    controls = sum(cell.is_control for _, cell in numbers)
    judged = f"{plural(len(numbers) - controls, 'number')}{f', {controls} of controls' * bool(controls)}"
    return failures, f"{judged} and {plural(len(claims), 'claim')} judged: {plural(len(failures), 'failure')}."
