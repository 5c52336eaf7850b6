"""The verdict on a claim, in words."""

from dataclasses import dataclass
from functools import cached_property

from harness.base.console import plural
from harness.base.errors import some
from harness.scores.versions import Version
from harness.spec.artifacts import Claim, FigureClaim
from harness.verdicts.claims import SMALLER, WITHIN_NOISE, ClaimVerdict, Lineup
from harness.verdicts.numbers import IN_DOUBT, NOT_TESTED
from harness.verdicts.statistics import Effect
from harness.workspace.requests import Request
from reports.cells import ON_THE_CONTROL, Cell, departures, on_masks, reading_advice, signed
from reports.resampling import share_leading

AT_A_FRACTION = "holds at a fraction"


@dataclass(frozen=True, eq=False)
class ShownClaim:
    version: Version
    judged: ClaimVerdict

    @property
    def request(self) -> Request:
        return self.version.request

    @property
    def text(self) -> str:
        return self.judged.claim.text

    @property
    def verdict(self) -> str | None:
        return self.judged.verdict

    @property
    def effect(self) -> Effect | None:
        return self.judged.effect

    @property
    def outcome(self) -> str | None:
        """Three qualifiers say more than their verdict does, and so are counted in its place."""
        if self.judged.qualifier == SMALLER:
            return AT_A_FRACTION
        return self.judged.qualifier if self.judged.qualifier in (WITHIN_NOISE, NOT_TESTED) else self.verdict

    @property
    def share_of_published(self) -> float | None:
        published = self.judged.published_effect
        return self.effect.mean / published if self.effect and published else None

    @property
    def remark(self) -> str:
        """Says what the outcome leaves out."""
        if self.outcome == AT_A_FRACTION:
            return f"{self.share_of_published:.0%} of its published size"
        return self.more_runs or ("" if self.outcome == self.judged.qualifier else self.judged.qualifier)

    @property
    def verdict_text(self) -> str:
        return ", ".join(filter(None, [self.verdict, self.judged.qualifier]))

    @property
    def metric(self) -> str:
        return self.judged.lineup.winner.column.metric if self.judged.lineup else "figure"

    @property
    def measure(self) -> str:
        if isinstance(self.judged.claim, FigureClaim):
            return self.judged.claim.measure
        assert self.judged.lineup is not None
        column = self.judged.lineup.winner.column
        return f"{column.title}, {column.protocol_title}"

    @property
    def published_text(self) -> str:
        return "not available" if self.judged.published_effect is None else signed(self.judged.published_effect)

    @property
    def effect_text(self) -> str:
        return signed(self.effect.mean) if self.effect else ""

    @property
    def interval_text(self) -> str:
        return interval_text(self.effect) if self.effect else ""

    @property
    def more_runs(self) -> str:
        needed = self.judged.runs_needed
        if needed is None:
            return ""
        if needed.runs is None:
            return "more runs are unlikely to decide it soon"
        runs = plural(needed.runs, "more run")
        return f"needs about {runs} of each row" if needed.is_estimate else f"needs {runs} of each row"

    @cached_property
    def resampled(self) -> float | None:
        """This is the share of resamples of the test identities in which its winner leads."""
        claim, lineup = self.judged.claim, self.judged.lineup
        if not (isinstance(claim, Claim) and lineup and self.effect):
            return None
        rerun = [rival for rival in lineup.rerun if rival.row.label not in self.judged.absent]
        quoted = [rival.published.value for rival in lineup.quoted if rival.published]
        if lineup.quoted and lineup.winner.published:  # it is at its best epoch, of which we keep no scores by identity
            return None
        return share_leading(lineup.winner, rerun, quoted, claim.place)

    @cached_property
    def caveats(self) -> list[str]:
        """Says what weakens the verdict, the gravest first."""
        judged, claim, lineup = self.judged, self.judged.claim, self.judged.lineup
        if not (self.verdict and isinstance(claim, Claim) and lineup):
            return []
        caveats = []
        if self.effect and len(claim.columns) > 1:
            caveats.append(f"it holds in {judged.holds_in} of {len(claim.columns)} measures")
        if lineup.spoiled_rows:
            caveats.append(f"a run of {some(lineup.spoiled_rows)} failed, collapsed, fell back to chance or was lost")
        for term, share in reversed(list(judged.idle_terms.items())):
            caveats.append(self._on_idle_term(claim, term, share))
        if claim.needs_reading not in ("", self.request.setting.reading):
            advice = reading_advice(self.request, claim.needs_reading)
            caveats.append(f"this reading of the paper does not test it. This would: {advice}")
        if judged.qualifier == IN_DOUBT:
            caveats.append(ON_THE_CONTROL)
        if lineup.winner.is_partial:
            caveats.append(f"so far: {Cell(self.version, lineup.winner).evidence}")
        if self.effect:
            caveats += self._on_the_effect(lineup)
        if judged.is_against_its_own_numbers:
            caveats.append("the published numbers contradict it too")
        return caveats

    def _on_idle_term(self, claim: Claim, term: str, share: float) -> str:
        caveat = f"the {term} term was active in {share:.0%} of steps at most"
        for reading in self.request.readings.get(claim.winner, ()):
            if reading.wakes == term:
                return f"{caveat}. This would test it: {reading_advice(self.request, reading.name)}"
        return caveat

    def _on_the_effect(self, lineup: Lineup) -> list[str]:
        guess, winner = self.request.artifact.guess, lineup.winner
        caveats = [guess] if guess else []
        if self.judged.absent:
            caveats.append(f"no number for {some(self.judged.absent)}")
        if lineup.quoted:
            caveats.append("rivals' quoted numbers are taken as exact")
        if winner.published and winner.published.provenance == "derived":
            caveats.append("the published effect is derived")
        strongest = [rival.row.label for rival in lineup.rerun if rival.row.label == self.judged.against]
        caveats += departures(self.request, [winner.row.label, *strongest])
        caveats += on_masks([*cell.runs for cell in (winner, *lineup.rerun)])
        if unknown := [rival.row.label for rival in lineup.unknown]:
            caveats.append(f"{len(unknown)} of {len(lineup.rivals)} rivals have no known number: {some(unknown)}")
        return caveats


def interval_text(effect: Effect) -> str:
    if effect.low is None or effect.high is None:
        return "one run"
    return f"{signed(effect.low)} to {signed(effect.high)}"
