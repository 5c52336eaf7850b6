"""The losses on generated branches, which DEEN and HIW-Net share. Equation numbers are HIW-Net's."""

import torch
from torch import Tensor

from harness.methods.losses import distance, distances


def orthogonality(first: Tensor, second: Tensor, *, printed: bool) -> Tensor:
    """Eq. 9: the mean inner product of the two branches' features (N, D). The released code divides it by 3."""
    product = (first * second).sum(dim=1).mean()
    return product if printed else product / 3


def centre_guided_pair_mining(original: Tensor, generated: Tensor, *, margin: float, printed: bool) -> Tensor:
    """CPM for one branch, on centres of shape (2 modalities, identities, D)."""
    to_other_modality = distance(generated, original.flip(0))
    to_own_original = distance(generated, original)
    if printed:  # Eq. 10 to 12: no margin, and the modalities summed
        return (to_other_modality - to_own_original - _nearest_other(original)).relu().mean(dim=1).sum()

    def held_below(bound: Tensor) -> Tensor:
        return (margin + to_other_modality - bound).relu().mean()

    others = held_below(_nearest_other(generated)) + held_below(_nearest_other(original))
    return held_below(to_own_original.detach()) + 0.5 * others


def _nearest_other(centres: Tensor) -> Tensor:
    itself = torch.eye(centres.shape[1], dtype=torch.bool, device=centres.device)
    return distances(centres).masked_fill(itself, torch.inf).amin(dim=-1)
