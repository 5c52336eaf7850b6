"""Judges a paper's claim from the cells of its table, or from the numbers of its figure."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.spec.artifacts import Claim, Column, FigureClaim
from harness.spec.published import LITERATURE
from harness.verdicts.evidence import Evidence
from harness.verdicts.measurements import Measured, Measurement
from harness.verdicts.numbers import NOT_TESTED
from harness.verdicts.repeats import RunsNeeded, runs_needed
from harness.verdicts.statistics import Effect, Quantity

IDLE_BELOW = 0.1  # of a run's steps in which a loss term is not zero
WITHIN_NOISE, SMALLER = "within noise", "smaller than published"
FAILED = ("not reproduced", "contradicted")
BEST_FIRST = ("holds", WITHIN_NOISE, "inconclusive", "not run", *FAILED)


@dataclass(frozen=True)
class Lineup:
    """A claim's rows in one column, sorted by the number that each stands on."""

    winner: Measurement
    quoted: tuple[Measurement, ...]  # rivals that stand on their published number
    rerun: tuple[Measurement, ...]  # those that stand on our runs
    unknown: tuple[Measurement, ...]  # those with neither, of which the paper may print a number
    rivals: tuple[Measurement, ...]  # all, with any for which the paper prints a dash

    @property
    def spoiled_rows(self) -> list[str]:
        return [cell.row.label for cell in (self.winner, *self.rerun) if cell.is_spoiled]


@dataclass(frozen=True, kw_only=True)
class ClaimVerdict:
    claim: Claim | FigureClaim
    lineup: Lineup | None = None  # in the column that decides it; a figure's claim has none
    verdict: str | None = "not run"  # None outside a reproduction
    qualifier: str = ""  # what more is known than the verdict says
    published_effect: float | None = None
    effect: Effect | None = None
    against: str = ""  # the strongest rival, which the effect is measured from
    holds_in: int = 0  # of its columns
    absent: tuple[str, ...] = ()  # rivals that we run, and have no number for
    idle_terms: Mapping[str, float] = frozendict()  # each with the most that it was active in any row
    runs_needed: RunsNeeded | None = None
    open_cells: tuple[Measurement, ...] = ()  # those in which another run could still decide it

    @property
    def is_against_its_own_numbers(self) -> bool:
        """Then even an exact reproduction contradicts it, which says nothing about ours."""
        return self.published_effect is not None and self.published_effect < 0

    @property
    def is_against_a_quoted_number(self) -> bool:
        """Then it rests on our absolute score, and not on a difference between two of our rows."""
        return self.lineup is not None and any(rival.row.label == self.against for rival in self.lineup.quoted)

    @property
    def set_up(self) -> Hashable:
        return self.lineup.winner.set_up if self.lineup else None

    def closed_as(self, verdict: str | None, qualifier: str = "") -> ClaimVerdict:
        return replace(self, verdict=verdict, qualifier=qualifier, runs_needed=None, open_cells=())


def judge_figure(claim: FigureClaim, measured: Measured) -> ClaimVerdict:
    """A figure shows one run of each row, so it can agree or disagree, but not decide."""
    judged = ClaimVerdict(claim=claim)
    for measure, values in measured.figure_numbers.items():
        if measure.startswith(claim.measure) and {claim.larger, claim.smaller} <= values.keys():
            lead = values[claim.larger] - values[claim.smaller]
            judged = ClaimVerdict(
                claim=claim,
                verdict="inconclusive",
                qualifier="the figure agrees" if lead > 0 else "the figure disagrees",
                effect=Effect(lead),
                against=claim.smaller,
            )
    return judged if measured.is_reproduction else judged.closed_as(None)


@dataclass(frozen=True)
class Judge:
    """Judges the claims of one artifact."""

    measured: Measured
    evidence: Evidence
    tolerance: float

    def __call__(self, claim: Claim) -> ClaimVerdict:
        """A claim must hold in half of its columns, so the middle one decides."""
        needed = math.ceil(len(claim.columns) / 2)
        by_column = [self._in_column(claim, column, len(claim.columns) - needed + 1) for column in claim.columns]
        by_column.sort(key=_best_first)
        published = [judged.published_effect for judged in by_column if judged.published_effect is not None]
        judged = replace(
            by_column[needed - 1],
            published_effect=sorted(published)[-needed] if len(published) == len(by_column) else None,
            holds_in=sum(judged.verdict == "holds" for judged in by_column),
        )
        if not self.measured.is_reproduction:
            return judged.closed_as(None)
        if judged.verdict == WITHIN_NOISE:
            return judged.closed_as("inconclusive", WITHIN_NOISE)
        return judged

    def _in_column(self, claim: Claim, column: Column, comparisons: int) -> ClaimVerdict:
        lineup = self._lineup(claim, column)
        judged = ClaimVerdict(claim=claim, lineup=lineup, published_effect=self._published_effect(claim, lineup))
        leads = self._leads(claim, lineup)
        if len(leads) >= claim.place:
            judged = self._weighed(judged, claim, lineup, leads, comparisons)
            if lineup.unknown and judged.verdict == "holds":
                judged = judged.closed_as("inconclusive", "ahead of the known rivals")
            idle = _idle_terms(claim, lineup)
            if idle or claim.needs_reading not in ("", self.measured.reading):
                judged = replace(judged, idle_terms=idle).closed_as("inconclusive", NOT_TESTED)
        if lineup.spoiled_rows and judged.qualifier != NOT_TESTED:
            judged = judged.closed_as("inconclusive")
        return judged

    def _lineup(self, claim: Claim, column: Column) -> Lineup:
        """A claim's rivals are those that it names. Only "is best" takes in the rows of a user's published numbers."""
        measured, labels = self.measured, set(claim.over)
        if claim.is_best:
            labels |= {row.label for row in measured.supplied_rows}
        rows = *measured.artifact.rows, *measured.supplied_rows
        rivals = tuple(measured.cells[row.label, column] for row in rows if row.label in labels)
        quoted, rerun, unknown = [], [], []
        for rival in rivals:
            if self._stands_on_its_published_number(rival):
                quoted.append(rival)
            elif not rival.row.is_quoted:
                rerun.append(rival)
            elif not (rival.published or measured.published_in_full):
                unknown.append(rival)
        return Lineup(measured.cells[claim.winner, column], tuple(quoted), tuple(rerun), tuple(unknown), rivals)

    def _stands_on_its_published_number(self, rival: Measurement) -> bool:
        """In a comparison, a rival stands on the better of its two numbers, once its rerun has enough runs."""
        if not (rival.published and self.measured.is_reproduction):
            return False
        if self.measured.artifact.kind != "comparison":
            return rival.row.is_quoted
        if rival.is_whole and self.evidence.level(rival).interim:
            return rival.mean is None or rival.mean <= rival.published.value
        return True

    def _published_effect(self, claim: Claim, lineup: Lineup) -> float | None:
        """The effect is from the paper's own numbers alone. A comparison may print dashes for some rivals."""
        numbers = [rival.published for rival in lineup.rivals if rival.published]
        printed = sorted(number.value for number in numbers if number.artifact != LITERATURE)
        is_all_known = self.measured.artifact.kind == "comparison" and self.measured.published_in_full
        if lineup.winner.published is None or len(printed) < (claim.place if is_all_known else len(lineup.rivals)):
            return None
        return lineup.winner.published.value - printed[-claim.place]

    def _leads(self, claim: Claim, lineup: Lineup) -> dict[str, Quantity]:
        """Estimates the winner's score less each rival's, by the rival's label."""
        winner = lineup.winner
        if not winner.is_finished:
            return {}
        leads = {}
        for rival in lineup.rerun:
            if rival.is_finished and (lead := self.evidence.lead(winner, rival)):
                leads[rival.row.label] = lead
        printed = {rival.row.label: rival.published.value for rival in lineup.quoted if rival.published}
        for label in sorted(printed, key=printed.__getitem__)[-claim.place :]:  # exact, so only the best can matter
            # A paper that we reproduce may have set its best epoch against these. A new method gets no such help.
            ours = self.evidence.level(winner, "best" if winner.published else "last")
            leads[label] = ours.less_quoted(printed[label])
        return leads

    def _weighed(
        self, judged: ClaimVerdict, claim: Claim, lineup: Lineup, leads: Mapping[str, Quantity], comparisons: int
    ) -> ClaimVerdict:
        published = judged.published_effect
        verdict, against = claim_verdict(leads, published, self.tolerance, claim.place, comparisons)
        effect = leads[against].interval()
        absent = tuple(rival.row.label for rival in lineup.rerun if rival.row.label not in leads)
        judged = replace(judged, verdict=verdict, effect=effect, against=against, absent=absent)

        if absent and verdict not in FAILED:
            return judged.closed_as("inconclusive")
        if verdict == "holds" and published and effect.is_below(published - min(self.tolerance, published / 2)):
            return judged.closed_as("holds", SMALLER)
        if verdict != "inconclusive":
            return judged
        undecided = {label: lead for label, lead in leads.items() if not lead.interval().is_above(0)}
        return replace(
            judged,
            open_cells=(lineup.winner, *(rival for rival in lineup.rerun if rival.row.label in undecided)),
            runs_needed=runs_needed(list(undecided.values()) or [leads[against]], published or self.tolerance),
        )


def claim_verdict(
    leads: Mapping[str, Quantity], published: float | None, tolerance: float, place: int = 1, comparisons: int = 1
) -> tuple[str, str]:
    """Tests whether fewer than `place` rivals are ahead. Gives the verdict, and the rival that decides it.

    Any rival can make it fail, so they share that error rate. `comparisons` counts its chances in other columns.
    """
    by_lead = sorted(leads, key=lambda label: leads[label].final.mean)
    strongest = by_lead[place - 1]
    to_hold = [lead.interval(place * comparisons) for lead in leads.values()]
    unbeaten = [interval for interval in to_hold if not interval.is_above(0)]
    if len(unbeaten) < place:
        return "holds", strongest

    to_fail = {label: lead.interval(len(leads) * comparisons) for label, lead in leads.items()}
    ahead = [label for label in by_lead if to_fail[label].is_below(0)]
    if len(ahead) >= place:
        return "contradicted", ahead[place - 1]
    if published is not None and published > 0:
        return "not reproduced" if to_fail[strongest].is_below(published) else "inconclusive", strongest
    is_close = sum(not interval.is_within(tolerance) for interval in unbeaten) < place
    return WITHIN_NOISE if is_close else "inconclusive", strongest


def _best_first(judged: ClaimVerdict) -> tuple[int, float]:
    return BEST_FIRST.index(judged.verdict or "not run"), -judged.effect.mean if judged.effect else 0


def _idle_terms(claim: Claim, lineup: Lineup) -> Mapping[str, float]:
    """Rows that differ only in a term that is nearly always zero are nearly the same model."""
    cells: Sequence[Measurement] = lineup.winner, *lineup.rerun
    idle = {}
    for term in claim.terms:
        shares = [share for cell in cells if (share := cell.active_share(term)) is not None]
        if shares and max(shares) < IDLE_BELOW:
            idle[term] = max(shares)
    return frozendict(idle)
