"""Signs that a run is dead, so that it neither uses up the night nor yields a score."""

import numpy as np
from torch import Tensor

from harness.base.errors import Collapsed, RunFailed
from harness.data.index import DatasetIndex
from harness.evaluation.scoring import Features
from harness.spec.recipe import Recipe

GRACE_STEPS = 200
CHANCE_SHARE = 0.98


def check_finite(losses: np.ndarray, names: list[str], epoch: int) -> None:
    """`losses` has a row for each step so far in this epoch, and a column for each term."""
    broken = np.flatnonzero(~np.isfinite(losses).all(axis=1))
    if len(broken):
        terms = [name for name, value in zip(names, losses[broken[0]], strict=True) if not np.isfinite(value)]
        raise RunFailed(
            f"The loss diverged at step {broken[0] + 1} of epoch {epoch + 1} ({', '.join(terms)} not finite)."
            + _kept(epoch)
        )


def check_learning(identity_loss: float, chance: float, epochs_done: int, steps: int, recipe: Recipe) -> None:
    well_after_warmup = (
        epochs_done >= 2 * recipe.warmup_epochs and (epochs_done - recipe.warmup_epochs) * steps >= GRACE_STEPS
    )
    if well_after_warmup and identity_loss > CHANCE_SHARE * chance:
        raise Collapsed(
            f"The identity loss is {identity_loss:.2f} after {epochs_done} epochs, and chance is {chance:.2f}."
        )


def check_varied(features: Features, dataset: DatasetIndex, epochs_done: int) -> None:
    if modality := features.constant_modality(dataset):
        raise Collapsed(f"Every {modality} test image has the same feature after {epochs_done} epochs.")


def check_weights(tensors: dict[str, Tensor], epochs_done: int) -> None:
    """An epoch's last update can diverge before any loss shows it, and must not become a checkpoint."""
    for name, tensor in tensors.items():
        if not tensor.sum().isfinite():
            raise RunFailed(f"{name} diverged in epoch {epochs_done}.{_kept(epochs_done - 1)}")


def _kept(epochs: int) -> str:
    return " The last good checkpoint is kept." if epochs else ""
