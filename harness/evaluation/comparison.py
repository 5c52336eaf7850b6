"""Where two runs on the same test set differ: by camera, by identity and by query."""

from dataclasses import dataclass

import numpy as np

from harness.evaluation.metrics import joined
from harness.evaluation.scoring import Features, Scorer

Breakdown = dict[str, dict[str, list[float]]]  # by camera or identity, then by metric: A's and B's


@dataclass
class Comparison:
    scorer: Scorer
    features: list[Features]  # A's and B's

    def __post_init__(self) -> None:
        self.draws = [self.scorer.by_draw(features) for features in self.features]

    def by(self, names: list[str]) -> Breakdown:
        """`names` has a group for each of the dataset's shots. Each is scored on its queries, in all draws."""
        breakdown: Breakdown = {}
        for draws in self.draws:
            ranked = joined(draws)
            groups, position, counts = np.unique(np.array(names)[ranked.query], return_inverse=True, return_counts=True)
            by_query = {"rank1": ranked.first_match == 1, "map": ranked.average_precision}
            for metric, values in by_query.items():
                means = 100 * np.bincount(position, values) / counts
                for group, mean in zip(groups.tolist(), means, strict=True):
                    breakdown.setdefault(group, {}).setdefault(metric, []).append(float(mean))
        return breakdown

    @property
    def only_right(self) -> list[np.ndarray]:
        """Lists, for each run, the queries whose first match is right in it alone, in the first draw."""
        a, b = (draws[0] for draws in self.draws)
        only_a = a.query[(a.first_match == 1) & (b.first_match > 1)]
        only_b = b.query[(b.first_match == 1) & (a.first_match > 1)]
        return [only_a, only_b]
