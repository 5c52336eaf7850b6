"""Judges a paper's claim from the cells of its table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from harness.base.console import plural
from harness.base.errors import some
from harness.spec.artifacts import Claim, Table
from harness.workspace.requests import Request
from reports.results_file import ClaimResult
from reports.verdicts.cells import Cell, signed
from reports.verdicts.statistics import MOST_SEEDS, Effect, Sample, claim_verdict, difference, seeds_to_decide


@dataclass
class Judgement:
    request: Request
    claim: Claim
    verdict: str | None = "not run"  # None outside a reproduction
    published_effect: float | None = None
    effect: Effect | None = None
    against: str = ""  # the strongest rival, which the effect is measured from
    more_seeds: str = ""
    caveats: list[str] = field(default_factory=list)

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
        return "one seed" if low is None or high is None else f"{signed(low)} to {signed(high)}"

    def result(self, inputs: str | None) -> ClaimResult:
        effect, low, high = self.effect or (None, None, None)
        return ClaimResult(
            artifact=self.request.artifact.id,
            claim=self.claim.text,
            profile=self.request.setting.profile,
            setting=self.request.setting.title,
            metric=self.claim.column.metric,
            verdict=self.verdict,
            published_effect=self.published_effect,
            effect=effect,
            low=low,
            high=high,
            against=self.against or None,
            more_seeds=self.more_seeds or None,
            caveats=self.caveats,
            inputs=inputs,
        )


def judge(request: Request, claim: Claim, cells: Mapping[str, Cell]) -> Judgement:
    """`cells` holds the claim's column, by row."""
    table = request.artifact
    assert isinstance(table, Table)
    winner, others = cells[claim.winner], [cells[label] for label in claim.over]
    judged = Judgement(request, claim)
    printed = [cell.published.value for cell in others if cell.published]
    if winner.published and printed and (table.compares_methods or len(printed) == len(others)):
        judged.published_effect = winner.published.value - max(printed)

    # Another paper's method stands on its quoted number until we have rerun it in full.
    may_quote = table.compares_methods and request.setting.is_reproduction
    quoted = {c.row.label: c.published.value for c in others if may_quote and c.published and not c.is_whole}
    rerun = [cell for cell in others if cell.row.label not in quoted]
    rivals = {cell.row.label: Sample(cell.values) for cell in rerun if cell.state == "finished"}
    absent = [cell.row.label for cell in rerun if cell.row.label not in rivals]
    lost = [cell.row.label for cell in (winner, *rerun) if cell.lost]
    if quoted:  # exact numbers have no spread, so only the best of them can matter
        best = max(quoted, key=quoted.__getitem__)
        rivals[best] = Sample([quoted[best]], exact=True)

    if winner.state == "finished" and rivals:
        _weigh(judged, Sample(winner.values), rivals)
        is_derived = (
            judged.published_effect is not None and winner.published and winner.published.provenance == "derived"
        )
        caveats = [
            table.guess,
            f"no number for {some(absent)}" if absent else "",
            "rivals' quoted numbers are taken as exact" if quoted else "",
            "the published effect is derived" if is_derived else "",
        ]
        judged.caveats += filter(None, caveats)
        if absent and not table.compares_methods and judged.verdict == "holds":
            judged.verdict = "inconclusive"
    elif winner.state == "partial":
        judged.caveats.append(f"so far: {winner.evidence}")
    if lost:
        judged.verdict, judged.more_seeds = "inconclusive", ""
        judged.caveats.insert(0, f"a run of {some(lost)} failed, collapsed or was lost")
    if not request.setting.is_reproduction:
        judged.verdict, judged.more_seeds, judged.caveats = None, "", []
    return judged


def _weigh(judged: Judgement, winner: Sample, rivals: dict[str, Sample]) -> None:
    judged.against = max(rivals, key=lambda label: fmean(rivals[label].values))
    judged.effect = difference(winner, rivals[judged.against])
    judged.verdict = claim_verdict(winner, list(rivals.values()))
    if judged.verdict == "inconclusive":
        judged.more_seeds = _more_seeds(winner, list(rivals.values()))
        if (judged.effect.high or 0) < 0:
            judged.caveats.append(f"not clear once the interval is widened for {len(rivals)} rivals")


def _more_seeds(winner: Sample, rivals: list[Sample]) -> str:
    fewest = min(len(sample.values) for sample in (winner, *rivals) if not sample.exact)
    if fewest < 2:
        return "needs 2 more seeds to measure the spread"
    ahead = [rival for rival in rivals if difference(winner, rival).mean < 0]
    needed = [seeds_to_decide(winner, rival) or MOST_SEEDS + 1 for rival in ahead or rivals]
    seeds = min(needed) if ahead else max(needed)  # one rival can contradict it; to hold it must beat all
    if seeds > MOST_SEEDS:
        return f"would need over {MOST_SEEDS} seeds"
    return f"needs about {plural(max(1, seeds - fewest), 'more seed')}"
