"""Counts a paper's numbers and claims, each once however many pages show it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from harness.base.console import plural
from harness.verdicts.claims import FAILED
from harness.verdicts.numbers import MISSED
from reports.cells import Cell
from reports.claims import AT_A_FRACTION, ShownClaim
from reports.pages import Page

NUMBERS_WORST_FIRST = ("missed", *MISSED, "passed", "reproduced", "inconclusive", None)
CLAIMS_WORST_FIRST = (*FAILED, "holds", "inconclusive", "not run", None)


def distinct_numbers(pages: Iterable[Page], *, second_protocol: bool = False) -> list[Cell]:
    """Picks one cell for each published number of a rerun row, however many tables print it.

    A number that is also set against a second protocol, such as a full gallery, is counted apart there.
    """
    by_number: dict[tuple[str, ...], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))  # then by group
    for page in pages:
        for cell in page.cells:
            is_second = bool(cell.column.published_as) and not cell.column.is_cost
            if (number := cell.published) and not cell.row.is_quoted and is_second == second_protocol:
                by_number[number.dataset, number.protocol, number.metric, number.printed][cell.ours.group].append(cell)
    return [
        min(cells, key=_telling_first)
        for by_group in by_number.values()
        for group, cells in by_group.items()
        if group or len(by_group) == 1  # a table that was never asked for counts only if no other has the number
    ]


def _telling_first(cell: Cell) -> tuple[bool, int, bool]:
    """A cost that is counted in two ways agrees if either does."""
    is_another_count = cell.column.is_cost and cell.verdict != "reproduced"
    return is_another_count, NUMBERS_WORST_FIRST.index(cell.verdict), not cell.ours.values


def distinct_claims(pages: Iterable[Page]) -> list[ShownClaim]:
    """Two claims are one if they print the same effect of the same number, and no other runs are behind them."""
    by_effect: dict[tuple, list[ShownClaim]] = defaultdict(list)
    for page in pages:
        for claim in page.claims:
            lineup, published = claim.judged.lineup, claim.judged.published_effect
            if lineup and lineup.winner.published and published:
                key: tuple = lineup.winner.column, lineup.winner.published.value, round(published, 2)
            else:
                key = page.artifact.id, claim.text, claim.measure
            by_effect[key].append(claim)
    distinct = []
    for claims in by_effect.values():
        by_runs = defaultdict(list)
        for claim in [claim for claim in claims if claim.effect] or claims[:1]:
            by_runs[claim.judged.lineup.winner.group if claim.judged.lineup else claim.effect].append(claim)
        distinct += [min(same, key=lambda claim: CLAIMS_WORST_FIRST.index(claim.verdict)) for same in by_runs.values()]
    return distinct


def tally(outcomes: Sequence[str | None]) -> str:
    """Words such as "3 hold, 1 is contradicted and 2 are not run"."""
    counts = Counter(outcome or "not run" for outcome in outcomes)
    order = ["holds", AT_A_FRACTION, "reproduced", *FAILED, *MISSED, *sorted(counts.keys() - {"not run"}), "not run"]
    return listed([_count_of(outcome, counts[outcome]) for outcome in dict.fromkeys(order) if counts[outcome]])


def _count_of(outcome: str, count: int) -> str:
    if outcome.startswith("holds"):
        return f"1 {outcome}" if count == 1 else f"{count} {outcome.replace('holds', 'hold')}"
    return f"1 is {outcome}" if count == 1 else f"{count} are {outcome}"


def listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def numbers_and_claims(numbers: int, claims: int) -> str:
    counts = {"number": numbers, "claim": claims}
    return listed([plural(count, noun) for noun, count in counts.items() if count])
