"""What the verdict rules decide, and how often they err, by seeded simulation: python -m tests.verdict_rates [PAPERS]

The truth is SSRL's published Rank-1 in its 19 ablation rows, and each run adds noise with a standard deviation of 0.6.
"""

import sys
from collections import defaultdict

import numpy as np

from harness.verdicts.statistics import Contest, Sample, claim_verdict, number_verdict, shared_noise
from tests.helpers import CATALOG

NOISE = 0.6
TOLERANCE = 1.5
LOOKS = range(2, 12)  # the numbers of runs at which a row is judged
TABLES = CATALOG.papers["ssrl"].ablations
PRINTED = {(number.artifact, number.row): number.value for number in CATALOG.published() if number.metric == "rank1"}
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
    if heavy_tails:
        return NOISE * (random.standard_t(4, shape) / 2**0.5)  # Student's t has a variance of 2 here
    return NOISE * random.standard_normal(shape)


def samples(rows, interim_size=2):
    noises = shared_noise(rows)
    interim_noises = shared_noise([values[:interim_size] for values in rows])
    return [
        Sample(values, noise, interim_size, interim_noise)
        for values, noise, interim_noise in zip(rows, noises, interim_noises, strict=True)
    ]


def verdict_on(rows, winner, rivals):
    return claim_verdict({rival: Contest(rows[winner], rows[rival]) for rival in rivals}, TOLERANCE)


def decided(papers, runs):
    """Gives the shares of a true paper's numbers that are reproduced, and of its claims that hold.

    Only claims of a point or more count.
    """
    random = np.random.default_rng(runs)
    reproduced = []
    holding = []
    for _ in range(papers):
        scores = MEANS[:, None] + errors(random)[:, :runs]
        rows = samples(scores.tolist())
        for row, mean in zip(rows, MEANS, strict=True):
            reproduced.append(number_verdict(row, mean, TOLERANCE) == "reproduced")
        for winner, rivals in OF_A_POINT:
            holding.append(verdict_on(rows, winner, rivals) == "holds")
    return np.mean(reproduced), np.mean(holding)


def false_verdicts(papers, *, heavy_tails=False, noisy_row=False, only_open_rows=False):
    """Gives the shares that are wrong at any of ten looks, where the truth lies on the very edge of a verdict.

    Each number is off by the tolerance. Rows are paired, for claims with no effect and with one of the tolerance.
    With `only_open_rows`, a row gets another run only while it has no verdict, as under `--until`.
    """
    random = np.random.default_rng(0)
    wrong = defaultdict(list)
    watched = [0] if noisy_row else range(len(MEANS) - 1)
    for _ in range(papers):
        scores = errors(random, heavy_tails)
        if noisy_row:
            scores[0] *= 3
        counts = [2] * len(MEANS)
        ever = defaultdict(set)  # by the verdict that would be wrong, and the row: all that were given
        for _ in LOOKS:
            rows = samples([values[:count] for values, count in zip(scores.tolist(), counts, strict=True)])
            verdicts = [number_verdict(row, -TOLERANCE, TOLERANCE) for row in rows]
            for place in watched:
                ahead = rows[place]._replace(values=[value + TOLERANCE for value in rows[place].values])
                ever["reproduced", place].add(verdicts[place])
                ever["higher", place].add(verdicts[place])
                ever["holds", place].add(verdict_on(rows, place, [place + 1]))
                ever["within noise", place].add(verdict_on([ahead, rows[place + 1]], 0, [1]))
            for place, verdict in enumerate(verdicts):
                if verdict == "inconclusive" or not only_open_rows:
                    counts[place] += 1
        for (verdict, _), given in ever.items():
            wrong[verdict].append(verdict in given)
    return {verdict: float(np.mean(flags)) for verdict, flags in wrong.items()}


def alone(papers, runs):
    """Gives how often a method's only row is reproduced: when it is true, and at any look when off by the tolerance."""
    rows = np.random.default_rng(runs).normal(0, NOISE, (papers, LOOKS[-1])).tolist()

    def is_reproduced(values, published):
        return number_verdict(samples([values], interim_size=3)[0], published, TOLERANCE) == "reproduced"

    right = [is_reproduced(row[:runs], 0) for row in rows]
    wrong = [any(is_reproduced(row[:count], TOLERANCE) for count in range(2, runs + 1)) for row in rows]
    return np.mean(right), np.mean(wrong)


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
        papers = 5 * count if "noisy_row" in options else count
        shares = false_verdicts(papers, **options)
        print(f"{name}:", ", ".join(f"{verdict} {share:.1%}" for verdict, share in shares.items()))
