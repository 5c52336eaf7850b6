"""Times the harness beside the plain way of doing each thing. It needs no dataset, weights, network or MLflow."""

from typing import NamedTuple


class Measure(NamedTuple):
    part: str
    what: str
    unit: str
    ours: float
    baseline: float | None = None
    note: str = ""

    @property
    def speed_up(self) -> float | None:
        return self.baseline / self.ours if self.baseline and self.unit in ("h", "s", "ms") else None
