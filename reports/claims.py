"""Judges a paper's claim from the cells of its table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from harness.artifacts import Claim, Table
from harness.console import plural
from harness.errors import some
from harness.requests import Request
from harness.store import Json
from reports.cells import Cell, signed
from reports.statistics import MOST_SEEDS, Effect, Sample, claim_verdict, difference, seeds_to_decide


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

    def to_json(self) -> Json:
        effect, low, high = self.effect or (None, None, None)
        return {
            "artifact": self.request.artifact.id,
            "claim": self.claim.text,
            "profile": self.request.setting.profile,
            "setting": self.request.setting.title,
            "metric": self.claim.column.metric,
            "verdict": self.verdict,
            "published_effect": self.published_effect,
            "effect": effect,
            "low": low,
            "high": high,
            "against": self.against or None,
            "more_seeds": self.more_seeds or None,
            "caveats": self.caveats,
        }


def judge(request: Request, claim: Claim, cells: Mapping[str, Cell]) -> Judgement:
    """`cells` holds the claim's column, by row."""
    table, is_reproduction = request.artifact, request.setting.is_reproduction
    assert isinstance(table, Table)
    winner, others = cells[claim.winner], [cells[label] for label in claim.over]
    judged = Judgement(request, claim, "not run" if is_reproduction else None)
    printed = [cell.published for cell in others if cell.published]
    if winner.published and printed and (table.compares_methods or len(printed) == len(others)):
        judged.published_effect = winner.published.value - max(number.value for number in printed)

    rivals = {cell.row.label: Sample(cell.values) for cell in others if cell.state == "finished"}
    if table.compares_methods and is_reproduction:
        quoted = {
            c.row.label: Sample([c.published.value], exact=True) for c in others if c.published and not c.is_whole
        }
        rivals |= quoted
    if winner.state != "finished" or not rivals:
        if lost := [cell.row.label for cell in (winner, *others) if cell.lost]:
            judged.verdict = "inconclusive" if is_reproduction else None
            judged.caveats.append(f"a run of {some(lost)} failed or collapsed")
        elif winner.state == "partial":
            judged.caveats.append(f"so far: {winner.evidence}")
        return judged

    ours = Sample(winner.values)
    judged.against = max(rivals, key=lambda label: fmean(rivals[label].values))
    judged.effect = difference(ours, rivals[judged.against])
    if not is_reproduction:
        return judged

    judged.verdict = claim_verdict(ours, list(rivals.values()))
    absent = [cell.row.label for cell in others if cell.row.label not in rivals]
    lost = [c.row.label for c in (winner, *others) if c.lost and not rivals.get(c.row.label, ours).exact]
    if lost or (absent and not table.compares_methods and judged.verdict == "holds"):
        judged.verdict = "inconclusive"
    elif judged.verdict == "inconclusive":
        judged.more_seeds = _more_seeds(ours, list(rivals.values()))
    caveats = [
        table.guess,
        f"a run of {some(lost)} failed or collapsed" if lost else "",
        f"no number for {some(absent)}" if absent else "",
        "rivals' quoted numbers are taken as exact" if any(rival.exact for rival in rivals.values()) else "",
        "the published effect is derived" if winner.published and winner.published.provenance == "derived" else "",
    ]
    judged.caveats = list(filter(None, caveats))
    return judged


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
