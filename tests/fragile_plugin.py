"""A table whose runs break on request."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from harness import Row, Table, columns
from harness.methods.agw import AGW


@dataclass(frozen=True, kw_only=True)
class Fragile(AGW):
    name = "fragile"
    fault: str = ""

    def build(self, setup):
        from harness.training.tuning import CaptureBroke

        if folder := os.environ.get("FRAGILE_CAPTURE"):
            Path(folder, f"process-{os.getpid()}").touch()
            if len(list(Path(folder).glob("process-*"))) == 1:
                raise CaptureBroke("half-way")
        network = super().build(setup)
        network.after_update = self.after_the_first_epoch
        return network

    def after_the_first_epoch(self, batch):
        if os.environ.get("FRAGILE") and batch.epoch and self.fault == "raises":
            raise ValueError("on purpose")
        if os.environ.get("FRAGILE") and batch.epoch and self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)


TABLE = Table(
    id="fragile/table1",
    title="Faults",
    columns=columns("sysu", "all"),
    rows=tuple(Row(fault, Fragile(fault=fault)) for fault in ("first", "raises", "killed", "last")),
)
