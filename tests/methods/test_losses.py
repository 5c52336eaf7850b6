"""Each loss on values worked by hand."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.methods.deen.losses import centre_guided_pair_mining, orthogonality
from harness.methods.losses import batch_hard_triplet, centres, distances, weighted_triplet_gaps
from harness.methods.ssrl.losses import hetero_centre_triplet, inter_class_separation, intra_class_aggregation

LINE = torch.tensor([[0.0], [2.0], [3.0], [7.0]])
PAIRS = torch.tensor([0, 0, 1, 1])


def test_triplet_takes_the_hardest_positive_and_negative():
    assert batch_hard_triplet(LINE, PAIRS, margin=0.5) == pytest.approx((0 + 1.5 + 3.5 + 0) / 4)


def test_triplet_can_be_limited_to_some_positives():
    only_second_identity = PAIRS[:, None] * PAIRS[None, :] > 0
    assert batch_hard_triplet(LINE, PAIRS, margin=0.5, positives=only_second_identity) == pytest.approx(3.5 / 4)


def test_centres_follow_the_batch_order():
    assert centres(torch.arange(8.0)[:, None], people=2).squeeze().tolist() == [[0.5, 2.5], [4.5, 6.5]]


def test_hct_sums_each_stripe_and_the_concatenation():
    # Stripe 0 is LINE, stripe 1 is all zeros and costs the margin, and the concatenation is LINE again.
    stripe = torch.tensor([[0.0, 3.0], [2.0, 7.0]])
    both = torch.stack([stripe, torch.zeros(2, 2)], dim=2)[..., None]
    assert hetero_centre_triplet(both, margin=0.5) == pytest.approx(1.25 + 0.5 + 1.25)


def test_ial_sums_six_pairs_and_averages_stripes():
    four = torch.zeros(4, 2, 2, 1)
    four[:, 0, 0, 0] = torch.tensor([0.0, 1.0, 2.0, 4.0])  # 1 + 4 + 16 + 1 + 9 + 4 = 35
    assert intra_class_aggregation(four, over_people="sum") == pytest.approx(35 / 2)
    assert intra_class_aggregation(four, over_people="mean") == pytest.approx(35 / 4)


def test_isl_pushes_apart_identities_that_are_alike():
    identities = torch.tensor([[1.0, 0.0], [3.0, 4.0], [-2.0, 0.0]])  # similarities 0.6, -1 and -0.6
    four = identities[None, :, None].expand(4, -1, -1, -1)
    assert inter_class_separation(four, margin=0.3, cos="distance") == pytest.approx(2 * 0.3)
    assert inter_class_separation(four, margin=0.3, cos="similarity") == pytest.approx(2 * (0.1 + 1.7 + 1.3))


def test_orthogonality_is_the_mean_inner_product():
    first = torch.tensor([[1.0, 2.0], [0.0, 1.0]])
    second = torch.tensor([[3.0, 4.0], [5.0, 1.0]])
    assert orthogonality(first, second, printed=True) == pytest.approx(6)
    assert orthogonality(first, second, printed=False) == pytest.approx(2)


def test_cpm_as_released_and_as_printed():
    original = torch.tensor([[0.0, 1.0], [4.0, 6.0]])[..., None]
    generated = torch.tensor([[1.0, 3.0], [2.0, 7.0]])[..., None]
    # To the other modality: 3, 3, 2, 6. To their own: 1, 2, 2, 1. Between identities: 2, 2, 5, 5 and 1, 1, 2, 2.
    to_own_original = 2.2 + 1.2 + 0.2 + 5.2
    among_generated = 1.2 + 1.2 + 0 + 1.2
    among_original = 2.2 + 2.2 + 0.2 + 4.2
    released = centre_guided_pair_mining(original, generated, margin=0.2, printed=False)
    assert released == pytest.approx((to_own_original + 0.5 * (among_generated + among_original)) / 4)
    assert centre_guided_pair_mining(original, generated, margin=0.2, printed=True) == pytest.approx(1 / 2 + 3 / 2)


def test_weighted_triplet_on_two_tight_identities():
    points = torch.tensor([[0.0], [0.0], [2.0], [2.0]])
    gaps = weighted_triplet_gaps(points, PAIRS)
    assert gaps.tolist() == pytest.approx([-2] * 4, abs=1e-3)
    assert torch.nn.functional.softplus(gaps).mean() == pytest.approx(math.log(1 + math.exp(-2)), abs=1e-5)


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_distances_agree_with_torch_and_always_have_a_gradient(seed, count):
    points = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed)).repeat(2, 1).requires_grad_()
    between = distances(points)
    torch.testing.assert_close(between, torch.cdist(points, points), atol=5e-3, rtol=1e-4)
    assert torch.autograd.grad(between.sum(), points)[0].isfinite().all()
