"""The statistics: against SciPy, by hand, and on real runs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from harness.verdicts.claims import claim_verdict
from harness.verdicts.numbers import number_verdict
from harness.verdicts.statistics import GROSS_ERROR, INTERIM_ERROR_RATE, LATER_ERROR_RATE, Fit, Quantity
from tests.helpers import PROJECT
from tests.verdicts.test_papers import RECIPE_A, RECIPE_B


def levels(rows, interim_size=2):
    """Gives each row's mean, on a dataset with one trial."""
    final, interim = (
        Fit({number: [(1, score) for score in scores[:most]] for number, scores in enumerate(rows)})
        for most in (None, interim_size)
    )
    return [
        Quantity(
            final.level(number),
            interim.level(number) if len(scores) >= interim_size else None,
            GROSS_ERROR + np.ptp(scores),
            len(scores),
            interim_size,
        )
        for number, scores in enumerate(rows)
    ]


def verdict_on(level, published):
    """The row's best epoch is its last."""
    return number_verdict(level.interval(), level.interval(), published, 1.5)


def by_trial(**rows):
    return Fit({name: list(enumerate(scores)) for name, scores in rows.items()})


@given(st.integers(0, 10**6), st.integers(4, 8))
def test_a_lone_rows_interval_is_students(seed, size):
    scores = (np.arange(size) + np.random.default_rng(seed).random(size) / 2).tolist()
    for interim_size, error_rate in ((size, INTERIM_ERROR_RATE), (size + 1, LATER_ERROR_RATE)):
        expected = stats.ttest_1samp(scores, 0).confidence_interval(1 - 2 * error_rate)
        assert levels([scores], interim_size)[0].interval()[1:] == pytest.approx(tuple(expected))


def test_two_rows_that_share_their_noise_give_the_pooled_t_interval():
    a = [70.0, 71.0, 70.4]
    b = [68.1, 69.3, 68.5]
    winner, rival = levels([a, b], 3)
    expected = stats.ttest_ind(a, b).confidence_interval(1 - 2 * INTERIM_ERROR_RATE)
    assert winner.less(rival).interval()[1:] == pytest.approx(tuple(expected))


def test_a_lead_over_real_trials_has_the_paired_t_interval():
    lead = by_trial(a=RECIPE_A, b=RECIPE_B).lead("b", "a")
    expected = stats.ttest_rel(RECIPE_B, RECIPE_A).confidence_interval(0.9)
    assert (lead.mean - lead.margin(0.05), lead.mean + lead.margin(0.05)) == pytest.approx(tuple(expected))


def test_the_fixed_trials_difficulty_is_no_noise_where_another_row_shows_it():
    level = by_trial(a=RECIPE_A, b=RECIPE_B).level("b")
    of_one_run = np.std(np.subtract(RECIPE_B, RECIPE_A), ddof=1) / 2**0.5
    assert level.mean == pytest.approx(np.mean(RECIPE_B))
    assert level.margin(0.05) == pytest.approx(stats.t.ppf(0.95, 9) * of_one_run / 10**0.5)


def test_rows_with_every_trial_place_a_row_with_two():
    fit = by_trial(first=[80, 84, 82, 86], second=[90.2, 93.8, 92, 96], placed=[85, 89])
    assert fit.level("placed").mean == pytest.approx(87 + (88 - 87))  # its two trials are a point harder than all four
    assert Fit({"a": [(1, 80), (2, 81)], "b": [(3, 70), (4, 71)]}).lead("a", "b") is None


def test_the_manuals_example():
    def five_rows(mean):
        return levels([[centre - 0.4, centre + 0.4] for centre in (mean, mean + 0.3, 60, 65, 70)])

    last, ahead, *_ = five_rows(56.8)
    best, *_ = five_rows(58.1)
    effect = ahead.less(last)
    assert number_verdict(last.interval(), best.interval(), 58.69, 1.5) == "reproduced"
    assert claim_verdict({"rival": effect}, 10.12, 1.5) == ("not reproduced", "rival")

    manual = (PROJECT / "docs/verdicts.md").read_text()
    student = stats.t.ppf(1 - INTERIM_ERROR_RATE, 5)
    mean, low, high = effect.interval()
    assert rf"{student:.2f} \times 0.566 / \sqrt2 = {last.interval().high - 56.8:.2f}$" in manual
    assert rf"{student:.2f} \times 0.566 = {high - mean:.2f}$" in manual
    assert f"from {low:.2f} to {high:.2f}" in manual


def test_an_outlier_stands_on_its_own_variance_and_spoils_no_other():
    rows = [[70, 70.8]] * 8 + [[60, 75]]
    *steady, outlier = Fit({number: [(1, score) for score in row] for number, row in enumerate(rows)}).noises
    assert outlier == pytest.approx((112.5, 1))
    assert steady[0] == pytest.approx((0.32, 8))


def test_later_runs_can_overturn_the_interim_analysis():
    def verdict(scores):
        return verdict_on(levels([scores, *[[70, 70.8, 70.4]] * 8])[0], 70)

    assert verdict([70, 70.2]) == "reproduced"
    assert verdict([70, 70.2, 70.5]) == "reproduced"
    assert verdict([70, 70.2, 60]) == "inconclusive"


@pytest.mark.parametrize(
    ("scores", "verdict"),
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
def test_number_verdicts(scores, verdict):
    assert verdict_on(levels([scores], 3)[0], 70) == verdict


@given(st.lists(st.floats(55, 85), min_size=1, max_size=6))
def test_a_further_run_of_the_same_score_never_loses_a_verdict(scores):
    before = verdict_on(levels([scores], 3)[0], 70)
    after = verdict_on(levels([[*scores, np.mean(scores)]], 3)[0], 70)
    assert before in ("inconclusive", after)


@pytest.mark.parametrize(
    ("winner", "rivals", "published", "place", "verdict"),
    [
        (70, (60, 65), None, 1, "holds"),
        (65, (60, 70), None, 1, "contradicted"),
        (65.1, (60, 65), None, 1, "within noise"),
        (65.1, (60, 65), 0.3, 1, "inconclusive"),  # the published effect is inside the interval
        (65.1, (60, 65), 3, 1, "not reproduced"),
        (65, (60, 70), None, 2, "holds"),
        (60, (65, 70), None, 2, "contradicted"),
    ],
)
def test_claim_verdicts(winner, rivals, published, place, verdict):
    ours, *others = levels([[centre - 0.2, centre + 0.2] for centre in (winner, *rivals, 50)])
    leads = {number: ours.less(rival) for number, rival in enumerate(others[:-1])}
    assert claim_verdict(leads, published, 1.5, place)[0] == verdict


def test_the_runs_asked_for_would_decide_it_and_one_fewer_would_not():
    def lead(runs):
        """However many runs a row has, their standard deviation is 0.6."""
        noise = np.array([-1.0, 1.0] + [0.0] * (runs - 2)) * 0.6 * ((runs - 1) / 2) ** 0.5
        winner, rival, *_ = levels([(centre + noise).tolist() for centre in [71] + [70] * 18], 99)
        return winner.less(rival)

    needed = lead(2).runs_for(margin=1, most=30)
    assert lead(needed).interval().is_above(0)
    assert not lead(needed - 1).interval().is_above(0)
    assert lead(2).runs_for(margin=1, most=needed - 1) is None
