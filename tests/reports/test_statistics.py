"""The verdict rules, against SciPy and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from reports.verdicts.statistics import Sample, cell_verdict, claim_verdict, difference, seeds_to_decide

TRIALS = 10_000


@given(st.integers(0, 10**6), st.integers(3, 8), st.integers(3, 8))
def test_intervals_agree_with_scipy(seed, size_a, size_b):
    random = np.random.default_rng(seed)
    a, b = np.arange(size_a) + random.random(size_a), 3 * np.arange(size_b) + random.random(size_b)
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference(Sample(a), Sample(b))[1:] == pytest.approx(tuple(welch))
    assert difference(Sample(a), Sample([0], exact=True))[1:] == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval()
    )


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([70.1, 69.8, 70.3], "reproduced"),
        ([64.0, 70.0, 76.0], "inconclusive"),
        ([66.1, 65.8, 66.3], "lower"),
        ([74.1, 73.8, 74.3], "higher"),
        ([70.0], "inconclusive"),
        ([66.0], "inconclusive"),
        ([60.0], "lower"),
    ],
)
def test_cell_verdicts(values, verdict):
    assert cell_verdict(values, 70, 1.5) == verdict


def test_claim_verdicts():
    low, middle, high = (Sample([centre - 0.2, centre, centre + 0.2]) for centre in (60, 65, 70))
    assert claim_verdict(high, [low, middle]) == "holds"
    assert claim_verdict(middle, [low, high]) == "contradicted"
    assert claim_verdict(middle, [low, middle]) == "inconclusive"
    assert claim_verdict(Sample([99.0]), [low]) == "inconclusive"


def null_win_rate(seeds):
    draws = np.random.default_rng(seeds).normal(70, 1, (TRIALS, 2, seeds))
    promising = stats.ttest_ind(draws[:, 0], draws[:, 1], axis=1).statistic > 1.5  # no win lies below this
    return sum(claim_verdict(Sample(a), [Sample(b)]) == "holds" for a, b in draws[promising].tolist()) / TRIALS


@pytest.mark.parametrize(("seeds", "documented"), [(2, 0.013), (3, 0.018), (5, 0.022)])
def test_a_true_null_is_rarely_called_a_win(seeds, documented):
    rate = null_win_rate(seeds)
    assert rate == pytest.approx(documented, abs=0.0006)
    assert rate <= 0.025


@pytest.mark.parametrize("deviation", [0.3, 1, 5])
def test_noise_does_not_earn_reproduced(deviation):
    just_outside = np.random.default_rng(0).normal(71.6, deviation, (2_000, 3)).tolist()
    assert np.mean([cell_verdict(values, 70, 1.5) == "reproduced" for values in just_outside]) <= 0.025


def test_the_seeds_asked_for_decide_a_claim_four_times_in_five():
    seeds = seeds_to_decide(Sample([70, 71, 72]), Sample([69, 70, 71]))
    assert seeds == 17  # the textbook size for an effect of one deviation
    draws = np.random.default_rng(0).normal([[71], [70]], 1, (500, 2, seeds)).tolist()
    assert 0.75 < np.mean([claim_verdict(Sample(a), [Sample(b)]) == "holds" for a, b in draws]) < 0.86
    assert seeds_to_decide(Sample([70, 71, 72]), Sample([70, 71, 72])) is None
