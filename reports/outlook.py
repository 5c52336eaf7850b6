"""What a plan's runs can decide, before any of them has a score. It is quick enough for `plan`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from harness.base.console import plural
from harness.spec.artifacts import Claim, Column, Table
from harness.spec.paper import Paper
from harness.spec.published import Key, Published
from harness.workspace.requests import Request
from reports.verdicts.cells import published_for

SMALL_EFFECT = 1.0  # points; the first look decides most claims above it, with the field's usual noise
TOO_FEW = "too few runs (leave out --seeds, or raise it)"
NEEDS_ALL_TRIALS = "not every trial is run (--until or --seeds adds them)"
SMALL = "a published effect under a point (further runs under --until may end it)"
UNKNOWN_RIVALS = "rivals with no known number (--published adds them)"


class Outlook(Struct):
    """Counts by what stands in the way; "" counts those that can be decided."""

    numbers: Counter[str]
    claims: Counter[str]

    def describe(self) -> list[str]:
        kinds = {"number": self.numbers, "claim": self.claims}
        can = " and ".join(
            f"{counts['']} of {plural(counts.total(), kind)}" for kind, counts in kinds.items() if counts
        )
        cannot = [f"  {plural(n, kind)}: {why}." for kind, counts in kinds.items() for why, n in counts.items() if why]
        return [f"These runs can decide {can}." + " Not the others:" * bool(cannot), *cannot] if can else []


def outlook(requests: Sequence[Request], papers: Mapping[str, Paper], numbers: Mapping[Key, Published]) -> Outlook:
    found = Outlook(Counter(), Counter())
    for request in (request for request in requests if request.setting.is_reproduction):
        artifact, paper = request.artifact, papers.get(request.artifact.paper)
        columns = artifact.columns if isinstance(artifact, Table) else ()
        printed = {
            (row.label, c): published_for(request, row, c, numbers, paper) for row in artifact.rows for c in columns
        }
        for (label, column), published in printed.items():
            if published and request.runs_asked(column.dataset, label):
                found.numbers[_lack(request, label, column, whole_mean=True)] += 1
        for claim in artifact.claims:
            if request.runs_asked(claim.column.dataset, claim.winner):
                found.claims[_obstacle(request, claim, printed, paper)] += 1
    return found


def _lack(request: Request, label: str, column: Column, *, whole_mean: bool) -> str:
    asked = request.runs_asked(column.dataset, label)
    if asked < request.first_look(column.dataset, label):
        return TOO_FEW
    return NEEDS_ALL_TRIALS if whole_mean and asked < len(request.groups[column.dataset][label]) else ""


def _obstacle(
    request: Request, claim: Claim, printed: Mapping[tuple[str, Column], Published | None], paper: Paper | None
) -> str:
    winner, *rivals = (printed.get((label, claim.column)) for label in (claim.winner, *claim.over))
    compares = getattr(request.artifact, "compares_methods", False)
    if any(
        _lack(request, label, claim.column, whole_mean=False) for label in (claim.winner, *claim.over * (not compares))
    ):
        return TOO_FEW
    if compares and None in rivals and not (paper and paper.published_in_full):
        return UNKNOWN_RIVALS
    known = sorted((rival.value for rival in rivals if rival), reverse=True)
    is_small = winner and len(known) >= claim.place and abs(winner.value - known[claim.place - 1]) < SMALL_EFFECT
    return SMALL if is_small else ""
