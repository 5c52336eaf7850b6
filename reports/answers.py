"""What a section's results say about each paper: the answer, what it rests on, and the counts behind it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from harness.base.console import plural
from harness.spec.artifacts import Table
from harness.spec.dataset import dataset_title
from harness.verdicts.claims import FAILED
from harness.verdicts.numbers import MISSED
from reports.cells import Cell, mask_sources
from reports.claims import AT_A_FRACTION, ShownClaim
from reports.edits import edits_in_brief
from reports.pages import Page, Report, Section
from reports.tallies import distinct_claims, distinct_numbers, listed, numbers_and_claims, tally

AS_PUBLISHED, NOT_AS_PUBLISHED, OPEN = "as published", "not as published", "undecided or not run"
STANDINGS = frozendict(
    dict.fromkeys(("reproduced", "holds"), AS_PUBLISHED)
    | dict.fromkeys((*MISSED, *FAILED, AT_A_FRACTION), NOT_AS_PUBLISHED)
)
HEADLINE_VERDICTS = frozendict(reproduced="is reproduced", inconclusive="is not decided")
WHAT_TO_CHECK = (
    "check the data with check-data, the pretrained weights with doctor, and the evaluator with import-checkpoint"
)


@dataclass(frozen=True)
class Answer:
    """The answer for one paper."""

    report: Report
    pages: list[Page]

    @cached_property
    def numbers(self) -> list[Cell]:
        return distinct_numbers(self.pages)

    @cached_property
    def own_numbers(self) -> list[Cell]:
        return [cell for cell in self.numbers if cell.row.role == "own"]

    @cached_property
    def under_second_protocol(self) -> list[Cell]:
        return [cell for cell in distinct_numbers(self.pages, second_protocol=True) if cell.row.role == "own"]

    @cached_property
    def claims(self) -> list[ShownClaim]:
        return distinct_claims(self.pages)

    @cached_property
    def scored(self) -> list[Cell]:
        """These are the cells of the paper's own rows that have runs."""
        return [cell for page in self.pages for cell in page.cells if cell.row.role == "own" and cell.ours.runs]

    @cached_property
    def controls(self) -> dict[str, Cell | None]:
        """Gives the control of each dataset on which the paper has scores, if that control has a verdict."""
        controls = {cell.ours.set_up: cell for cell in self.report.controls}
        return {cell.column.dataset: controls.get(cell.ours.set_up) for cell in self.scored}

    @property
    def answer(self) -> str:
        """This is the one sentence that a reader may stop at, so it counts all that failed or is open."""
        if missed := [cell for cell in self.controls.values() if cell and cell.verdict == "missed"]:
            shortfalls = listed([describe_control(cell) for cell in missed])
            return f"The set-up is in doubt, so no score counts against this paper: {shortfalls}; {WHAT_TO_CHECK}."
        if not (self.own_numbers or self.claims):
            return ""
        if not (self.scored or any(cell.verdict for cell in self.own_numbers) or any(c.effect for c in self.claims)):
            return "Nothing of it has been run."
        numbers = Counter(STANDINGS.get(cell.verdict or "", OPEN) for cell in self.own_numbers)
        claims = Counter(STANDINGS.get(claim.outcome or "", OPEN) for claim in self.claims)
        clauses = [self._on_the_headline(self._headline)] if self._headline else []
        for standing in (AS_PUBLISHED, NOT_AS_PUBLISHED, OPEN):
            if total := numbers[standing] + claims[standing]:
                verb = "is" if total == 1 else "are"
                clauses.append(f"{numbers_and_claims(numbers[standing], claims[standing])} {verb} {standing}")
        sentence = "; ".join(clauses)
        return f"{sentence[0].upper()}{sentence[1:]}."

    @cached_property
    def _headline_tables(self) -> list[Table]:
        paper = self.pages[0].version.paper
        return [table for table in paper.headline if isinstance(table, Table)] if paper else []

    @cached_property
    def _headline(self) -> Cell | None:
        """Of the numbers in its headline's first column, this is the highest, which is the full method's."""
        columns = [table.columns[0] for table in self._headline_tables]
        cells = [cell for cell in self.own_numbers if cell.column in columns]
        return max(cells, key=lambda cell: (float(cell.published_text), bool(cell.ours.runs)), default=None)

    def _on_the_headline(self, cell: Cell) -> str:
        headline = f"its headline, {cell.published_text} {cell.column.title} on {cell.column.heading},"
        if not cell.ours.runs:
            return f"{headline} has no result yet"
        clause = f"{headline} {self._against_ours(cell)}"
        for second in self.under_second_protocol:
            if second.published_column == cell.column and second.ours.group == cell.ours.group and second.ours.runs:
                clause += f", and under “{second.column.protocol_title}” it {self._against_ours(second)}"
        return clause

    def _against_ours(self, cell: Cell) -> str:
        details = [f"ours is {cell.range_text}"]
        if cell.is_short_of_runs or len(cell.ours.runs) == 1:
            details.append(cell.evidence)
        beside = {row.label for table in self._headline_tables for row in table.rows if row.role == "control"}
        cells = [other for page in self.pages for other in page.cells if other.column == cell.column]
        scores = {other.row.label: other.range_text for other in cells if other.row.label in beside and other.ours.runs}
        details += [f"{label}'s is {text}" for label, text in scores.items()]
        return f"{HEADLINE_VERDICTS.get(cell.verdict or '', 'is not reproduced')} ({'; '.join(details)})"

    @property
    def rests_on(self) -> str:
        """This sentence names all that a reader should weigh the answer by."""
        if not self.scored:
            return ""
        parts = [f"a tolerance of {self.report.tolerance:g} points around the range from our last epoch to our best"]
        if reading := self._on_the_reading():
            parts.append(reading)
        if masks := mask_sources([*cell.ours.runs for cell in self.scored]):
            parts.append(f"{listed(masks)} in place of its own")
        if any(cell.verdict for cell in self.under_second_protocol):
            parts.append(f"the usual gallery, though it may have tested under {self._second_protocols}")
        judged = [cell for cell in self.own_numbers if cell.verdict]
        if derived := sum(cell.published is not None and cell.published.provenance == "derived" for cell in judged):
            parts.append(f"{plural(derived, 'number')} that we derived from its prose")
        if fitted := sum(cell.judged.qualifier == "fitted" for cell in judged):
            parts.append(f"{plural(fitted, 'count')} that our reading was fitted to")
        datasets = defaultdict(list)
        for dataset, control in self.controls.items():
            state = f"a control that {control.verdict}" if control and control.is_control else "no control"
            datasets[state].append(dataset_title(dataset))
        parts += [f"{state} on {listed(titles)}" for state, titles in datasets.items()]
        if edits := edits_in_brief(run for page in self.pages for run in page.runs):
            parts.append(f"runs of earlier code ({listed(edits)})")
        states = {run.id: run.state for page in self.pages for run in page.runs}
        states |= {name: "lost" for page in self.pages for name in page.version.missing}
        if (finished := list(states.values()).count("finished")) < len(states):
            parts.append(f"{finished} of {plural(len(states), 'run')} finished")
        return f"This rests on {'; '.join(parts)}."

    @property
    def _second_protocols(self) -> str:
        return listed(list(dict.fromkeys(f"“{cell.column.protocol_title}”" for cell in self.under_second_protocol)))

    def _on_the_reading(self) -> str:
        """The more readings were tried, the less it means that one of them agrees."""
        setting, paper = self.pages[0].request.setting, self.pages[0].artifact.paper
        readings = {*readings for page in self.pages for readings in page.request.readings.values()}
        if not (readings or setting.reading):
            return ""
        names = {reading.text: reading.name for reading in readings}  # a table of readings labels its rows by text
        tried = set()
        for page in self.report.pages:
            if page.artifact.paper == paper and page.request.setting.is_reproduction:
                labels = [cell.row.label for cell in page.cells if cell.ours.runs]
                if page.artifact.kind == "readings":
                    tried |= {names.get(label, label) for label in labels if label != page.lines[0].row.label}
                elif labels:
                    tried.add(page.request.setting.reading)
        others = len(tried - {setting.reading})
        reading = f"the reading {setting.reading}" if setting.reading else "our reading of it"
        return f"{reading}, with {plural(others, 'other') if others else 'no other'} tried"

    @property
    def details(self) -> list[str]:
        sentences = []
        if self.claims:
            sentences.append(f"Of its {plural(len(self.claims), 'claim')}, {tally([c.outcome for c in self.claims])}.")
        for outcome in (*reversed(FAILED), AT_A_FRACTION):
            if quoted := [_quotation(claim) for claim in self.claims if claim.outcome == outcome]:
                sentences.append(f"{outcome.capitalize()}: {', '.join(quoted)}.")
        if doomed := [f"“{claim.text}”" for claim in self.claims if claim.judged.is_against_its_own_numbers]:
            sentences.append(f"False by the paper's own numbers: {', '.join(doomed)}.")
        if self.own_numbers:
            sentences.append(f"Of its {plural(len(self.own_numbers), 'number')}, {_tally_of(self.own_numbers)}.")
        if any(cell.verdict for cell in self.under_second_protocol):
            cells = self.under_second_protocol
            sentences.append(f"Of {len(cells)} of them under {self._second_protocols}, {_tally_of(cells)}.")
        if others := [cell for cell in self.numbers if cell.row.role != "own" and cell.verdict and not cell.is_control]:
            labels = listed(list(dict.fromkeys(cell.row.label for cell in others)))
            sentences.append(f"Of {plural(len(others), 'number')} of {labels}, rerun, {_tally_of(others)}.")
        if any(page.inputs for page in self.pages):
            sentences.append("Results on different inputs are counted apart.")
        return sentences


def _tally_of(cells: list[Cell]) -> str:
    return tally([cell.outcome for cell in cells])


def _quotation(claim: ShownClaim) -> str:
    if claim.outcome == AT_A_FRACTION:
        return f"“{claim.text}” ({claim.share_of_published:.0%} of its published size)"
    return f"“{claim.text}”"


def describe_control(cell: Cell) -> str:
    number = f"{cell.column.title} on {cell.column.heading}"
    return f"the control, {cell.row.label}, gets {cell.range_text} {number}, against a published {cell.published_text}"


def answers(report: Report, section: Section) -> dict[str, Answer]:
    """Gives each paper's answer, by its title."""
    by_paper = defaultdict(list)
    for page in section.pages:
        by_paper[page.paper_title].append(page)
    return {title: Answer(report, pages) for title, pages in by_paper.items()}
