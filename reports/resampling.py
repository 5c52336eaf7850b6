"""How a lead fares on other test identities: a bootstrap over the queries' identities, with the galleries unchanged."""

from collections.abc import Sequence

import numpy as np

from harness.scores.runs import StoredRun
from harness.verdicts.measurements import Measurement
from harness.workspace.records import IdentityScores

RESAMPLES = 1_000


def share_leading(
    winner: Measurement[StoredRun], rerun: Sequence[Measurement[StoredRun]], quoted: Sequence[float], place: int
) -> float | None:
    """Gives the share of resamples in which fewer than `place` rivals are ahead, if every run has those scores."""
    column, cells = winner.column, [winner, *rerun]
    if not all(column.protocol in run.by_identity for cell in cells for run in cell.runs):
        return None
    rows = [[run.by_identity[column.protocol] for run in cell.runs] for cell in cells]
    identities = sorted({*scores.people for runs in rows for scores in runs})
    count = len(identities)
    times_drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)

    def resampled(scores: IdentityScores) -> np.ndarray:
        queries = times_drawn[:, np.searchsorted(identities, scores.people)] * scores.queries
        return queries @ scores.scores[column.metric] / np.maximum(queries.sum(axis=1), 1e-9)

    ours, *rivals = (np.mean([resampled(scores) for scores in runs], axis=0) for runs in rows)
    ahead = sum(rival >= ours for rival in [*rivals, *quoted])
    return float(np.mean(ahead < place))
