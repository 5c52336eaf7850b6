"""The verdict rules: against SciPy, by hand, on real runs, and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from harness.verdicts.statistics import (
    INTERIM_ERROR_RATE,
    LATER_ERROR_RATE,
    Contest,
    claim_verdict,
    difference,
    exactly,
    noise_within_trials,
    number_verdict,
    runs_to_decide,
    shared_noise,
)
from tests import verdict_rates
from tests.verdict_rates import samples


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_a_lone_rows_interval_is_students(seed, size):
    values = (np.arange(size) + np.random.default_rng(seed).random(size) / 2).tolist()
    for interim_size, error_rate in ((size, INTERIM_ERROR_RATE), (size + 1, LATER_ERROR_RATE)):
        expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 2 * error_rate)
        assert difference(samples([values], interim_size)[0], exactly(0))[1:] == pytest.approx(tuple(expected))


def test_two_rows_that_share_their_noise_give_the_pooled_t_interval():
    a = [70.0, 71.0, 70.4]
    b = [68.1, 69.3, 68.5]
    expected = stats.ttest_ind(a, b).confidence_interval(1 - 2 * INTERIM_ERROR_RATE)
    assert difference(*samples([a, b], 3))[1:] == pytest.approx(tuple(expected))


def test_noise_within_trials_is_that_of_a_paired_t_test():
    a = [90.0, 93.1, 91.4, 95.0]
    b = [88.2, 92.0, 89.1, 93.9]
    noise, _ = noise_within_trials([list(enumerate(a)), list(enumerate(b))])
    assert noise.standard_deviation == pytest.approx(np.std(np.subtract(a, b), ddof=1) / 2**0.5)
    assert noise.degrees_of_freedom == pytest.approx(3)


def test_the_manuals_example():
    rows = [[58.3, 59.1], [68.4, 69.2], [71.0, 71.8], [69.5, 70.3], [72.1, 72.9]]
    base, dual, ial, isl, _ = samples(rows)
    assert base.noise.standard_deviation == pytest.approx(0.566, abs=1e-3)
    assert base.noise.degrees_of_freedom == pytest.approx(5, abs=1e-3)
    assert difference(base, exactly(58.69)) == pytest.approx((0.01, -0.85, 0.87), abs=0.01)
    assert difference(ial, dual) == pytest.approx((2.6, 1.39, 3.81), abs=0.01)
    assert claim_verdict({"": Contest(ial, dual)}, 1.5) == "holds"
    assert claim_verdict({"": Contest(isl, dual)}, 1.5) == "inconclusive"


def test_an_outlier_row_stands_on_its_own_variance_and_spoils_no_other():
    *steady, outlier = shared_noise([[70, 70.8]] * 8 + [[60, 75]])
    assert outlier.is_outlier
    assert outlier.degrees_of_freedom == 1
    assert steady[0].standard_deviation == pytest.approx(0.566, abs=1e-3)
    assert steady[0].degrees_of_freedom == pytest.approx(8, abs=1e-3)


def test_later_runs_can_overturn_the_interim_analysis():
    others = [[70, 70.8, 70.4]] * 8

    def verdict(values):
        return number_verdict(samples([values, *others])[0], 70, 1.5)

    assert verdict([70, 70.2]) == "reproduced"
    assert verdict([70, 70.2, 70.5]) == "reproduced"
    assert verdict([70, 70.2, 60]) == "inconclusive"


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
def test_number_verdicts(values, verdict):
    assert number_verdict(samples([values], 3)[0], 70, 1.5) == verdict


def test_claim_verdicts():
    twice = [[centre - 0.2, centre + 0.2] for centre in (60, 65, 65.1, 70)]
    low, middle, near, high, once = samples([*twice, [99]])

    def verdict(winner, *rivals, place=1):
        return claim_verdict({number: Contest(winner, rival) for number, rival in enumerate(rivals)}, 1.5, place)

    assert verdict(high, low, middle) == "holds"
    assert verdict(middle, low, high) == "contradicted"
    assert verdict(near, low, middle) == "within noise"
    assert verdict(once, low) == "inconclusive"
    assert verdict(middle, low, high, place=2) == "holds"
    assert verdict(low, middle, high, place=2) == "contradicted"


def test_the_runs_asked_for_would_decide_it_and_one_fewer_would_not():
    def contest(runs):
        """However many runs a row has, their standard deviation is 0.6."""
        noise = np.array([-1.0, 1.0] + [0.0] * (runs - 2)) * 0.6 * ((runs - 1) / 2) ** 0.5
        centres = [71] + [70] * 18
        winner, rival, *_ = samples([(centre + noise).tolist() for centre in centres], 99)
        return Contest(winner, rival)

    needed = runs_to_decide(contest(2), 1.5, 30)
    assert claim_verdict({"": contest(needed)}, 1.5) == "holds"
    assert claim_verdict({"": contest(needed - 1)}, 1.5) == "inconclusive"
    assert runs_to_decide(contest(2), 1.5, needed - 1) is None


def test_two_runs_a_row_decide_most_of_a_true_paper():
    numbers, claims = verdict_rates.decided(1_000, runs=2)
    assert numbers >= 0.85
    assert claims >= 0.8


@pytest.mark.parametrize("papers", [100, pytest.param(2_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", verdict_rates.SCENARIOS)
def test_false_verdicts_stay_rare_over_ten_looks(scenario, papers):
    options = verdict_rates.SCENARIOS[scenario]
    if "noisy_row" in options:  # only that row is watched
        count = 5 * papers
        cases = count
        bound = 0.15
    else:
        count = papers
        cases = 18 * count
        bound = 0.05
    by_chance = 2 * (bound / cases) ** 0.5 if papers < 1_000 else 0  # the short simulation's own error
    assert max(verdict_rates.false_verdicts(count, **options).values()) <= bound + by_chance
