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


class Times(NamedTuple):
    """The times of one way to train a model, in seconds."""

    step: float
    embedding: float  # an image, in a test between epochs
    reserved_gib: float | None  # on a GPU, once the step is warm
    last_embedding: float = 0  # an image, in fp32
    start_up: float = 0
    next_start_up: float = 0  # of another run in the same process, which compiles nothing
    checkpoint: float = 0  # the pause; the write is in the background
    fallback: str = ""  # why the embedding is not captured, if it should be
