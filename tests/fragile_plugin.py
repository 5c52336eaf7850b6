"""A table whose runs break on request."""

import os
import signal
from dataclasses import dataclass
from functools import partial

from harness import Row, Table, columns
from harness.methods.agw import AGW
lazy from harness.training import fallback, loop
lazy from harness.training.capture import CaptureBroke


def crash_in_capture(crash):
    """Has this process take its CPU for a card, on which capturing crashes."""

    def capture(work, beside):
        if crash == "raises":
            raise CaptureBroke("half-way")
        os.kill(os.getpid(), signal.Signals[crash])

    loop.may_compile = lambda *_: True
    fallback.choose_rung = partial(fallback.choose_rung, capture=capture)


@dataclass(frozen=True, kw_only=True)
class Fragile(AGW):
    name = "fragile"
    fault: str = ""

    def build(self, setup):
        if crash := os.environ.get("FRAGILE_CAPTURE"):
            crash_in_capture(crash)
        network = super().build(setup)
        network.after_update = self.after_the_first_epoch
        return network

    def after_the_first_epoch(self, batch):
        if not os.environ.get("FRAGILE") or not batch.epoch:
            return
        if self.fault == "raises":
            raise ValueError("on purpose")
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)


TABLE = Table(
    id="fragile/table1",
    title="Faults",
    columns=columns("sysu", "all"),
    rows=tuple(Row(fault, Fragile(fault=fault)) for fault in ("first", "raises", "killed", "last")),
)
