"""Simulated nights of `ablations`, in worlds where the truth is known. `tox -e slow` runs many more."""

import pytest

from tests import verdict_rates
from tests.verdict_rates import World, share

few_and_many = pytest.mark.parametrize(
    ("nights", "by_chance"), [(12, 0.06), pytest.param(1_000, 0, marks=pytest.mark.slow)]
)


@few_and_many
@pytest.mark.parametrize("gain", [0, 0.6, 1.26])
def test_a_right_paper_passes_whichever_epoch_it_printed_and_a_wrong_one_fails(gain, nights, by_chance):
    numbers, claims = verdict_rates.numbers_and_claims(World(gain), nights)
    assert share(numbers, "reproduced") >= 0.8 - by_chance
    assert share(claims, "holds") >= 0.8 - by_chance

    numbers, _ = verdict_rates.numbers_and_claims(World(gain, papers_off=-3), nights)
    assert share(numbers, "lower") >= 0.85 - by_chance
    assert share(numbers, "reproduced") < 0.01


@few_and_many
def test_a_large_effect_that_is_absent_is_not_reproduced(nights, by_chance):
    assert share(verdict_rates.absent_effects(nights // 4), "not reproduced") >= 0.9 - 2 * by_chance


def test_a_set_up_that_is_low_for_every_method_is_blamed():
    assert verdict_rates.set_up_blamed(World(papers_off=-3, controls_off=-3), 10) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ssrl/table3", "hiw/table3"])
def test_false_verdicts_stay_rare_over_ten_looks(target):
    rates = verdict_rates.false_verdicts(1_000, target)
    assert max(rates["reproduced"], rates["lower"]) <= 0.05
    assert max(rates.values()) <= 0.063  # a night has one such claim, so this is 5% and two standard errors
