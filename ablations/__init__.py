"""The papers' component ablations and sweeps, and the other readings of what they leave open."""

MAY_COLLAPSE = "Some readings give a model that learns nothing. Such a run is stopped, and shown as collapsed."
