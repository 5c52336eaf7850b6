"""Where two runs on the same test set differ: by camera, by person and by query."""

from dataclasses import dataclass

import numpy as np

from harness.evaluation.metrics import joined
from harness.evaluation.scoring import Features, Scorer

Breakdown = dict[str, dict[str, list[float]]]  # by camera or person, then by metric: A's and B's


@dataclass
class Comparison:
    scorer: Scorer
    features: list[Features]  # A's and B's

    def __post_init__(self) -> None:
        self.draws = [self.scorer.by_draw(own) for own in self.features]

    def by(self, names: list[str]) -> Breakdown:
        """`names` has a group for each of the dataset's shots. Each is scored on its queries, in all draws."""
        found: Breakdown = {}
        for draws in self.draws:
            ranked = joined(draws)
            groups, position, counts = np.unique(np.array(names)[ranked.query], return_inverse=True, return_counts=True)
            for metric, values in {"rank1": ranked.first_match == 1, "map": ranked.average_precision}.items():
                for group, mean in zip(groups.tolist(), 100 * np.bincount(position, values) / counts, strict=True):
                    found.setdefault(group, {}).setdefault(metric, []).append(float(mean))
        return found

    @property
    def only_right(self) -> list[np.ndarray]:
        """For each run, the queries whose first match is right in it alone, in the first draw."""
        a, b = (draws[0] for draws in self.draws)
        return [own.query[(own.first_match == 1) & (other.first_match > 1)] for own, other in ((a, b), (b, a))]
