"""What a section's results say about each paper, in counts and plain sentences. `--check` counts the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.base.console import plural
from harness.scores.versions import Version
from harness.spec.artifacts import Table
from harness.workspace.records import TROUBLED
from reports.cells import Cell
from reports.claims import ShownClaim
from reports.pages import Page, Report, Section

MISSED = ("lower", "higher")
AMONG_COLUMNS = ("reproduced", "inconclusive", *MISSED, None)  # of those that read one number, one that agrees will do
AMONG_TABLES = (*MISSED, "reproduced", "inconclusive", None)
HEADLINE_VERDICTS = frozendict(reproduced="is reproduced", inconclusive="is not decided")


def distinct_numbers(pages: Iterable[Page]) -> list[Cell]:
    """Picks one cell for each published number of a rerun row, however many tables print it and columns read it."""
    by_number: dict[tuple[str, ...], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))  # then by group
    for page in pages:
        columns = defaultdict(list)
        for cell in page.cells:
            if cell.published and not cell.row.is_quoted:
                columns[cell.published].append(cell)
        for number, cells in columns.items():
            cell = min(cells, key=lambda cell: AMONG_COLUMNS.index(cell.verdict))
            by_number[number.dataset, number.protocol, number.metric, number.printed][cell.ours.group].append(cell)
    return [
        min(cells, key=lambda cell: AMONG_TABLES.index(cell.verdict))
        for by_group in by_number.values()
        for group, cells in by_group.items()
        if group or len(by_group) == 1  # a table that was never asked for counts only if no other has the number
    ]


@dataclass(frozen=True)
class Answer:
    """The answer for one paper."""

    pages: list[Page]

    @cached_property
    def numbers(self) -> list[Cell]:
        return distinct_numbers(self.pages)

    @property
    def own_numbers(self) -> list[Cell]:
        """A paper with none only compares other papers' methods, which then control nothing."""
        return [cell for cell in self.numbers if cell.row.role == "own"]

    @cached_property
    def claims(self) -> list[ShownClaim]:
        """A claim counts once, if several versions of its table rest on the same runs."""
        distinct: dict[tuple, ShownClaim] = {}
        for page in self.pages:
            for claim in page.claims:
                distinct.setdefault((page.artifact.id, claim.text, claim.measure, claim.effect, claim.verdict), claim)
        return list(distinct.values())

    @property
    def sentences(self) -> list[str]:
        on_claims = _tally("claim", [claim.outcome for claim in self.claims])
        contradicted = dict.fromkeys(_quotation(claim) for claim in self.claims if claim.verdict == "contradicted")
        if contradicted:
            on_claims += f" Contradicted: {', '.join(contradicted)}."
        on_numbers = _tally("number", [cell.verdict for cell in self.own_numbers])
        if any(page.inputs for page in self.pages):
            on_numbers += " Results on different inputs are counted apart."
        return [sentence for sentence in (self._on_the_headline(), on_claims, on_numbers) if sentence]

    def _on_the_headline(self) -> str:
        def best_first(cell: Cell) -> tuple[bool, float, bool]:
            return cell.column.metric != "rank1", -cell.published.value if cell.published else 0, not cell.ours.values

        paper = self.pages[0].version.paper
        main_columns = [table.columns[0] for table in paper.headline if isinstance(table, Table)] if paper else []
        scores = sorted((cell for cell in self.own_numbers if not cell.column.is_cost), key=best_first)
        headline = next((cell for cell in scores if cell.published_column in main_columns), None)
        if headline and headline.ours.values:
            return f"Its headline, {_against_ours(headline)}"
        sentences = [f"Its headline, {_printed(headline)}, has no result yet."] if headline else []
        if best := next((cell for cell in scores if cell.ours.values), None):
            sentences.append(f"Its best number that has one, {_against_ours(best)}")
        return " ".join(sentences)

    @property
    def controls(self) -> dict[str, tuple[str, str]]:
        """Gives, by name, `passed`, `missed`, `inconclusive` or `not run`, and the counts behind that."""
        by_label: dict[str, list[str | None]] = defaultdict(list)
        for cell in self.numbers:
            if cell.row.role != "own":
                by_label[cell.row.label].append(cell.verdict)
        return {label: _control_state(Counter(filter(None, verdicts))) for label, verdicts in by_label.items()}


def _control_state(verdicts: Counter[str]) -> tuple[str, str]:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    if not verdicts:
        return "not run", ""
    if verdicts.keys() & MISSED:
        return "missed", counts
    if "inconclusive" not in verdicts:
        return "passed", counts
    return "inconclusive", counts if "reproduced" in verdicts else ""


def _quotation(claim: ShownClaim) -> str:
    return f"“{claim.text}” (by its own numbers too)" if claim.judged.is_against_its_own_numbers else f"“{claim.text}”"


def _printed(cell: Cell) -> str:
    return f"{cell.published_text} {cell.column.title} on {cell.published_column.heading}"


def _against_ours(cell: Cell) -> str:
    verdict = HEADLINE_VERDICTS.get(cell.verdict or "", "is not reproduced")
    details = [cell.interval_text or cell.evidence]
    if cell.judged.qualifier:
        details.append(cell.judged.qualifier)
    if cell.column.published_as:
        details.append(cell.column.protocol_title)
    return f"{_printed(cell)}, {verdict}: ours is {cell.ours.mean:.2f} ({'; '.join(details)})."


def _tally(noun: str, verdicts: Sequence[str | None]) -> str:
    if not verdicts:
        return ""
    counts = Counter(verdict or "not run" for verdict in verdicts)
    order = ["holds", "reproduced", "contradicted", *MISSED, *sorted(counts.keys() - {"not run"}), "not run"]
    *others, last = [_count_of(verdict, counts[verdict]) for verdict in dict.fromkeys(order) if counts[verdict]]
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"Of its {plural(len(verdicts), noun)}, {listed}."


def _count_of(verdict: str, count: int) -> str:
    if verdict == "holds":
        return "1 holds" if count == 1 else f"{count} hold"
    return f"1 is {verdict}" if count == 1 else f"{count} are {verdict}"


def answers(section: Section) -> dict[str, Answer]:
    """Gives each paper's answer, by its title."""
    by_paper = defaultdict(list)
    for page in section.pages:
        by_paper[page.paper_title].append(page)
    return {title: Answer(pages) for title, pages in by_paper.items()}


def check(report: Report) -> tuple[list[str], str]:
    """Lists what `report --check` fails on, and says what it judged."""
    every_answer = [*answers(section).values() for section in report.sections]
    numbers = [cell for answer in every_answer for cell in answer.numbers if cell.verdict]
    claims = [claim for answer in every_answer for claim in answer.claims if claim.verdict not in (None, "not run")]

    failures = []
    for cell in numbers:
        if cell.verdict in MISSED:
            number = f"{cell.row.label}, {cell.column.heading}, {cell.column.title}"
            failures.append(f"{_place(cell.version)}: {number} is {cell.verdict} ({cell.gap_text})")
    for claim in claims:
        if claim.verdict == "contradicted" and not claim.judged.is_against_its_own_numbers:
            failures.append(f"{_place(claim.version)}: contradicted: {claim.text}")
    for page in report.pages:
        failures += [f"{_place(page.version)}: {trouble}" for trouble in _troubled_runs(page)]
    for path in report.workspace.problems:
        if path.parent.name in ("requests", "published", "papers"):
            failures.append(f"{path.parent.name}/{path.name} is damaged")

    controls = sum(cell.row.role != "own" for cell in numbers)
    judged = plural(len(numbers) - controls, "number")
    if controls:
        judged += f", {controls} of controls"
    return failures, f"{judged} and {plural(len(claims), 'claim')} judged: {plural(len(failures), 'failure')}."


def _troubled_runs(page: Page) -> Iterator[str]:
    for run in page.runs:
        is_expected = run.state == "collapsed" and page.artifact.kind == "readings"
        if run.state in TROUBLED and not is_expected:
            yield f"{run.label} {run.state}"
    if page.runs:
        yield from (f"{name} lost" for name in page.version.missing)


def _place(version: Version) -> str:
    request = version.request
    return f"{request.artifact.id} ({', '.join(filter(None, [request.setting.title, version.inputs]))})"
