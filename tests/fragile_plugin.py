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
        if os.environ.get("FRAGILE") and self.fault == "raises":
            raise ValueError("on purpose")
        if os.environ.get("FRAGILE") and self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().build(setup)


TABLE = Table(
    id="fragile/table1",
    title="Faults",
    columns=columns("sysu", "all"),
    rows=tuple(Row(fault, Fragile(fault=fault)) for fault in ("first", "raises", "killed", "last")),
)
