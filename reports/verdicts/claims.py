"""Judges a paper's claim from the cells of its table, or from the numbers of its figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from harness.base.console import plural
from harness.base.errors import some
from harness.spec.artifacts import Claim, FigureClaim
from harness.workspace.records import PictureRecord
from harness.workspace.requests import MOST_REPEATS, Request
from reports.results_file import ClaimResult
from reports.verdicts.cells import Cell, departure, reading_advice, signed
from reports.verdicts.evidence import Evidence, at_best_epochs
from reports.verdicts.resampling import share_leading
from reports.verdicts.statistics import Contest, Effect, claim_verdict, difference, exactly, runs_to_decide

IDLE_BELOW = 0.1  # of a run's steps in which a loss term is not zero
WITHIN_NOISE, NOT_TESTED = "within noise", "not tested"
BEST_FIRST = ("holds", WITHIN_NOISE, "inconclusive", "not run", "contradicted")


@dataclass
class Judgement:
    request: Request
    text: str
    metric: str
    measure: str  # in words
    verdict: str | None = "not run"  # None outside a reproduction
    qualifier: str = ""  # what more is known than the verdict says
    published_effect: float | None = None
    effect: Effect | None = None
    against: str = ""  # the strongest rival, which the effect is measured from
    resampled: float | None = None  # the share of resamples of the test people in which it leads
    more_seeds: str = ""
    caveats: list[str] = field(default_factory=list)
    open_cells: list[Cell] = field(default_factory=list)  # those in which another run could still decide it

    @property
    def is_against_its_own_numbers(self) -> bool:
        """Then even an exact reproduction contradicts it, which says nothing about ours."""
        return self.published_effect is not None and self.published_effect < 0

    @property
    def is_final(self) -> bool:
        return self.qualifier in (WITHIN_NOISE, NOT_TESTED)

    @property
    def published_text(self) -> str:
        return "not available" if self.published_effect is None else signed(self.published_effect)

    @property
    def effect_text(self) -> str:
        return signed(self.effect.mean) if self.effect else ""

    @property
    def interval_text(self) -> str:
        if not self.effect:
            return ""
        _, low, high = self.effect
        if low is None or high is None:
            return "one run"
        return "too few runs" if high - low > 100 else f"{signed(low)} to {signed(high)}"

    def result(self, inputs: str | None) -> ClaimResult:
        effect, low, high = self.effect or (None, None, None)
        return ClaimResult(
            artifact=self.request.artifact.id,
            claim=self.text,
            profile=self.request.setting.profile,
            setting=self.request.setting.title,
            metric=self.metric,
            verdict=self.verdict,
            published_effect=self.published_effect,
            effect=effect,
            low=low,
            high=high,
            against=self.against or None,
            more_seeds=self.more_seeds or None,
            caveats=self.caveats,
            inputs=inputs,
            qualifier=self.qualifier or None,
            resampled=self.resampled,
        )


@dataclass(frozen=True)
class Judge:
    request: Request
    evidence: Evidence
    tolerance: float
    compares_methods: bool  # then every other row is a rival, and may stand on its quoted number
    dashes_are_printed: bool  # so a rival with no number has none in the paper either

    def __call__(self, claim: Claim, columns: Sequence[Mapping[str, Cell]]) -> Judgement:
        """`columns` has the cells of each of the claim's columns, by row. It must hold in half of them."""
        needed = -(-len(columns) // 2)
        each = [self._in_one_column(claim, cells, len(columns) - needed + 1) for cells in columns]
        each.sort(key=lambda j: (BEST_FIRST.index(j.verdict or "not run"), -(j.effect.mean if j.effect else 0)))
        judged = each[needed - 1]
        if len(each) > 1:
            printed = sorted((j.published_effect for j in each if j.published_effect is not None), reverse=True)
            judged.published_effect = printed[needed - 1] if len(printed) == len(each) else None
            if judged.effect:
                judged.caveats.insert(
                    0, f"it holds in {sum(j.verdict == 'holds' for j in each)} of {len(each)} measures"
                )
        if judged.verdict == WITHIN_NOISE:
            judged.verdict, judged.qualifier = "inconclusive", WITHIN_NOISE
        if judged.is_against_its_own_numbers:
            judged.caveats.append("the published numbers contradict it too")
        if not self.request.setting.is_reproduction:
            judged.verdict, judged.qualifier, judged.more_seeds, judged.caveats = None, "", "", []
        return judged

    def _in_one_column(self, claim: Claim, cells: Mapping[str, Cell], comparisons: int) -> Judgement:
        winner = cells[claim.winner]
        others = [
            cell
            for label, cell in cells.items()
            if label in claim.over or (self.compares_methods and not cell.row.is_added)
        ]
        others = [cell for cell in others if cell is not winner]
        measure = f"{winner.column.title}, {winner.column.protocol_title}"
        judged = Judgement(self.request, claim.text, winner.column.metric, measure)
        printed = sorted((cell.published.value for cell in others if cell.published), reverse=True)
        if winner.published and len(printed) >= (claim.place if self.compares_methods else len(others)):
            judged.published_effect = winner.published.value - printed[claim.place - 1]

        quoted = {cell.row.label: cell.published.value for cell in others if cell.published and self._is_quoted(cell)}
        rerun = [cell for cell in others if cell.row.rerun and cell.row.label not in quoted]
        if winner.state == "finished":
            self._weigh(judged, claim, winner, quoted, rerun, comparisons)
        elif winner.state == "partial":
            judged.caveats.append(f"so far: {winner.evidence}")
        unknown = [c.row.label for c in others if not (c.published or c.row.rerun or self.dashes_are_printed)]
        if judged.effect and unknown:
            judged.caveats.append(f"{len(unknown)} of {len(others)} rivals have no known number: {some(unknown)}")
            if judged.verdict == "holds":
                judged.verdict, judged.qualifier = "inconclusive", "ahead of the known rivals"
        if judged.effect:
            self._doubt_idle_terms(judged, claim, [winner, *rerun])
        if lost := [cell.row.label for cell in (winner, *rerun) if cell.lost]:
            judged.verdict, judged.qualifier, judged.more_seeds, judged.open_cells = "inconclusive", "", "", []
            judged.caveats.insert(0, f"a run of {some(lost)} failed, collapsed or was lost")
        return judged

    def _is_quoted(self, rival: Cell) -> bool:
        """A rival stands on the better of its two numbers. A rerun counts only once it has had its first look."""
        if not (self.compares_methods and self.request.setting.is_reproduction and rival.published):
            return False
        is_rerun = rival.is_whole and self.evidence.sample(rival).has_first_look
        return not (is_rerun and fmean(rival.values) > rival.published.value)

    def _weigh(
        self,
        judged: Judgement,
        claim: Claim,
        winner: Cell,
        quoted: dict[str, float],
        rerun: list[Cell],
        comparisons: int,
    ) -> None:
        paired = ((cell, self.evidence.contest(winner, cell)) for cell in rerun if cell.state == "finished")
        contests = {cell.row.label: contest for cell, contest in paired if contest}
        absent = [cell.row.label for cell in rerun if cell.row.label not in contests]
        rivals: dict[str, Cell | float] = {cell.row.label: cell for cell in rerun if cell.row.label in contests}
        for label in sorted(quoted, key=quoted.__getitem__)[-claim.place :]:  # exact, so only the best can matter
            rivals[label] = quoted[label]
            ours = self.evidence.sample(winner)
            contests[label] = Contest(ours, exactly(quoted[label]), at_best_epochs(ours, winner))
        if len(contests) < claim.place:
            return
        leads = {label: difference(contest.winner, contest.rival) for label, contest in contests.items()}
        judged.against = sorted(leads, key=lambda label: leads[label].mean)[claim.place - 1]
        judged.effect = leads[judged.against]
        judged.verdict = claim_verdict(contests, self.tolerance, claim.place, comparisons)
        judged.resampled = share_leading(winner, list(rivals.values()), claim.place)
        if absent and judged.verdict != "contradicted":
            judged.verdict = "inconclusive"
        elif judged.verdict == "holds" and (published := judged.published_effect) is not None:
            if judged.effect.is_below(published - self.tolerance) or judged.effect.is_above(published + self.tolerance):
                judged.qualifier = f"{'smaller' if judged.effect.mean < published else 'larger'} than published"
        elif judged.verdict == "inconclusive" and judged.against in quoted and judged.effect.is_below(0):
            judged.qualifier = "behind only at the last epoch"
        elif judged.verdict == "inconclusive":
            undecided = [
                label for label, lead in leads.items() if not (lead.is_above(0) or lead.is_within(self.tolerance))
            ]
            judged.open_cells = [winner, *(cell for cell in rerun if cell.row.label in undecided)]
            judged.more_seeds = self._more_runs([contests[label] for label in undecided or [judged.against]])
        caveats = [
            getattr(self.request.artifact, "guess", ""),
            absent and f"no number for {some(absent)}",
            quoted and "rivals' quoted numbers are taken as exact",
            winner.published and winner.published.provenance == "derived" and "the published effect is derived",
            departure([winner, *(cell for cell in rerun if cell.row.label == judged.against)]),
        ]
        judged.caveats += [caveat for caveat in caveats if caveat and isinstance(caveat, str)]

    def _more_runs(self, contests: list[Contest]) -> str:
        samples = [s for contest in contests for s in contest[:2] if s and s.first_look > 1]
        done = min(len(sample.values) for sample in samples)
        if not all(sample.has_interval for sample in samples):
            return f"needs {plural(max(1, max(s.first_look for s in samples) - done), 'more run')} of each row"
        needed = [runs_to_decide(contest, self.tolerance, max(MOST_REPEATS, 3 * done)) for contest in contests]
        if None in needed:
            return "more runs are unlikely to decide it soon"
        return f"needs about {plural(max(filter(None, needed)) - done, 'more run')} of each row"

    def _doubt_idle_terms(self, judged: Judgement, claim: Claim, cells: list[Cell]) -> None:
        """Rows that differ only in a term that is nearly always zero are nearly the same model."""
        for term in claim.terms:
            shares = [share for cell in cells if (share := cell.active_share(term)) is not None]
            if shares and max(shares) < IDLE_BELOW:
                judged.verdict, judged.qualifier, judged.more_seeds, judged.open_cells = (
                    "inconclusive",
                    NOT_TESTED,
                    "",
                    [],
                )
                waking = [r.name for r in self.request.readings.get(claim.winner, ()) if r.wakes == term]
                advice = f". This would test it: {reading_advice(self.request, waking[0])}" if waking else ""
                judged.caveats.insert(0, f"the {term} term was active in {max(shares):.0%} of steps at most{advice}")


def judge_figure(request: Request, claim: FigureClaim, record: PictureRecord | None) -> Judgement:
    """A figure shows one run of each row, so it can agree or disagree, but not decide."""
    judged = Judgement(request, claim.text, "figure", claim.measure)
    for measure, values in record.numbers.items() if record else []:
        if measure.startswith(claim.measure) and {claim.larger, claim.smaller} <= values.keys():
            judged.effect, judged.against = Effect(values[claim.larger] - values[claim.smaller]), claim.smaller
            judged.verdict = "inconclusive"
            judged.qualifier = "the figure agrees" if judged.effect.mean > 0 else "the figure disagrees"
    if not request.setting.is_reproduction:
        judged.verdict, judged.qualifier = None, ""
    return judged
