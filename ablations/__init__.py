"""The papers' component ablations and sweeps, and the other readings of what they leave open."""

from ablations import hiw, ssrl
from ablations.assumptions import ASSUMPTIONS

ARTIFACTS = (*ssrl.ARTIFACTS, *hiw.ARTIFACTS)

__all__ = ["ARTIFACTS", "ASSUMPTIONS"]
