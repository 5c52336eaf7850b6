"""How a lead fares on other test people: a bootstrap over the queries' identities, with the galleries as they are."""

from collections.abc import Sequence

from reports.verdicts.cells import Cell

RESAMPLES = 1_000


def share_leading(winner: Cell, rivals: Sequence[Cell | float], place: int) -> float | None:
    """The share of resamples in which fewer than `place` rivals are ahead. None if a run lacks scores by person."""
    import numpy as np

    cells = [winner, *(rival for rival in rivals if isinstance(rival, Cell))]
    column = winner.column
    by_run = [[run.by_person.get(column.protocol) for run in cell.counted] for cell in cells]
    found = [[scores for scores in runs if scores] for runs in by_run]
    if found != by_run:
        return None
    people = sorted({person for runs in found for scores in runs for person in scores.people})
    weights = np.random.default_rng(0).multinomial(len(people), np.full(len(people), 1 / len(people)), RESAMPLES)
    means = []
    for runs in found:
        drawn = [(weights[:, np.searchsorted(people, s.people)] * s.queries, s.scores[column.metric]) for s in runs]
        means.append(np.mean([own @ values / np.maximum(own.sum(axis=1), 1e-9) for own, values in drawn], axis=0))
    others = [*means[1:], *(rival for rival in rivals if not isinstance(rival, Cell))]
    return float(np.mean(sum(other >= means[0] for other in others) < place))
