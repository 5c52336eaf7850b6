"""What the verdict rules decide, and how often they err, by seeded simulation: python -m tests.verdict_rates [PAPERS]

The truth is SSRL's published Rank-1 in its 19 ablation rows, and each run adds noise with a deviation of 0.6.
"""

import sys
from collections import defaultdict

import numpy as np

from harness.verdicts.statistics import Contest, Sample, claim_verdict, number_verdict, shared_noise
from tests.helpers import CATALOG

NOISE, TOLERANCE, LOOKS = 0.6, 1.5, range(2, 12)
TABLES = CATALOG.papers["ssrl"].ablations
PRINTED = {(n.artifact, n.row): n.value for n in CATALOG.published() if n.metric == "rank1"}
TRUTH = {row.method: PRINTED[table.id, row.label] for table in TABLES for row in table.rows}
PLACE = {(table.id, row.label): list(TRUTH).index(row.method) for table in TABLES for row in table.rows}
MEANS = np.array(list(TRUTH.values()))
CLAIMS = [
    (PLACE[table.id, claim.winner], [PLACE[table.id, label] for label in claim.over])
    for table in TABLES
    for claim in table.claims
    if claim.column.metric == "rank1"
]
OF_A_POINT = [(winner, rivals) for winner, rivals in CLAIMS if MEANS[winner] - MEANS[rivals].max() >= 1]


def errors(random, heavy_tails=False):
    shape = len(MEANS), LOOKS[-1]
    return NOISE * (random.standard_t(4, shape) / 2**0.5 if heavy_tails else random.standard_normal(shape))


def samples(rows, interim_size=2):
    noises = zip(rows, shared_noise(rows), shared_noise([values[:interim_size] for values in rows]), strict=True)
    return [Sample(values, noise, interim_size, interim_noise) for values, noise, interim_noise in noises]


def verdict_on(found, winner, rivals):
    return claim_verdict({rival: Contest(found[winner], found[rival]) for rival in rivals}, TOLERANCE)


def decided(papers, runs):
    """The shares of a true paper's numbers that are reproduced, and of its claims of a point or more that hold."""
    random, numbers, claims = np.random.default_rng(runs), [], []
    for _ in range(papers):
        found = samples((MEANS[:, None] + errors(random)[:, :runs]).tolist())
        numbers += [number_verdict(s, mean, TOLERANCE) == "reproduced" for s, mean in zip(found, MEANS, strict=True)]
        claims += [verdict_on(found, *claim) == "holds" for claim in OF_A_POINT]
    return np.mean(numbers), np.mean(claims)


def false_verdicts(papers, *, heavy_tails=False, noisy_row=False, only_open_rows=False):
    """The shares that are wrong at any of ten looks, where the truth lies on the very edge of a verdict.

    Each number is off by the tolerance. Rows are paired, for claims with no effect and with one of the tolerance.
    With `only_open_rows`, a row gets another run only while it has no verdict, as under `--until`.
    """
    random, wrong = np.random.default_rng(0), defaultdict(list)
    rows = [0] if noisy_row else range(len(MEANS) - 1)
    for _ in range(papers):
        scores = errors(random, heavy_tails)
        scores[0] *= 3 if noisy_row else 1
        counts, ever = [2] * len(MEANS), defaultdict(set)
        for _ in LOOKS:
            found = samples([own[:count] for own, count in zip(scores.tolist(), counts, strict=True)])
            verdicts = [number_verdict(sample, -TOLERANCE, TOLERANCE) for sample in found]
            for row in rows:
                ahead = found[row]._replace(values=[value + TOLERANCE for value in found[row].values])
                ever["reproduced", row].add(verdicts[row])
                ever["higher", row].add(verdicts[row])
                ever["holds", row].add(verdict_on(found, row, [row + 1]))
                ever["within noise", row].add(verdict_on([ahead, found[row + 1]], 0, [1]))
            counts = [n + (v == "inconclusive" or not only_open_rows) for n, v in zip(counts, verdicts, strict=True)]
        for (verdict, _), seen in ever.items():
            wrong[verdict].append(verdict in seen)
    return {verdict: float(np.mean(flags)) for verdict, flags in wrong.items()}


def alone(papers, runs):
    """For a method's only row: the share reproduced when true, and at any look when off by the tolerance."""
    rows = np.random.default_rng(runs).normal(0, NOISE, (papers, LOOKS[-1])).tolist()

    def is_reproduced(values, published):
        return number_verdict(samples([values], interim_size=3)[0], published, TOLERANCE) == "reproduced"

    wrong = [any(is_reproduced(row[:count], TOLERANCE) for count in range(2, runs + 1)) for row in rows]
    return np.mean([is_reproduced(row[:runs], 0) for row in rows]), np.mean(wrong)


SCENARIOS = {
    "normal noise": {},
    "heavy tails": {"heavy_tails": True},
    "runs only where open": {"only_open_rows": True},
    "a row three times as noisy": {"noisy_row": True},
}

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000
    for runs in (2, 3, 5, 10):
        print(f"{runs} runs a row:", ", ".join(f"{share:.1%}" for share in decided(count, runs)))
        print("  a row alone, true and false:", ", ".join(f"{share:.1%}" for share in alone(5 * count, runs)))
    for name, options in SCENARIOS.items():
        rates = false_verdicts(count * (5 if "noisy_row" in options else 1), **options)
        print(f"{name}:", ", ".join(f"{verdict} {rate:.1%}" for verdict, rate in rates.items()))
