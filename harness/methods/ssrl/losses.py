"""SSRL's metric losses, on centres of shape (kinds, identities, stripes, width)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness.methods.losses import batch_hard_triplet


def hetero_centre_triplet(centres: Tensor, *, margin: float) -> Tensor:
    """HCT (Liu et al. 2020): once for each stripe and once for all stripes concatenated, summed."""
    modalities, identities = centres.shape[:2]
    labels = torch.arange(identities, device=centres.device).repeat(modalities)
    points = centres.flatten(0, 1)
    by_stripe = batch_hard_triplet(points.transpose(0, 1), labels, margin=margin)
    return by_stripe.sum() + batch_hard_triplet(points.flatten(1), labels, margin=margin)


def intra_class_aggregation(centres: Tensor, *, over_people: str) -> Tensor:
    """IAL, Eq. 6: the squared distances between the six pairs of an identity's four centres, averaged over stripes."""
    by_identity = (centres[:, None] - centres[None, :]).square().sum(dim=(0, 1, 4)).mean(dim=1) / 2
    return by_identity.mean() if over_people == "mean" else by_identity.sum()


def inter_class_separation(centres: Tensor, *, margin: float, cos: str) -> Tensor:
    """ISL, Eq. 7: summed over ordered pairs of identities, each the mean of its four centres."""
    identities = normalize(centres.mean(dim=0).flatten(1), dim=1)
    similarity = identities @ identities.T
    cosine = 1 - similarity if cos == "distance" else similarity
    others = 1 - torch.eye(len(identities), device=centres.device)
    return ((1 - cosine - margin).relu() * others).sum()
