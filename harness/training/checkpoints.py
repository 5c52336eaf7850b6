"""A checkpoint for each epoch, written while the next one trains. The last two are kept, in case one is damaged."""

import io
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from harness.base.errors import Damaged
from harness.base.files import replacing
from harness.base.serialisation import decode, encode
from harness.training.step import Snapshot
from harness.workspace.checksums import read_archive
from harness.workspace.records import FORMAT, Epoch
from harness.workspace.run import Run

KEPT = 2


class Checkpoint(NamedTuple):
    epoch: int
    history: list[Epoch]
    snapshot: Snapshot


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._writer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def latest(self) -> Checkpoint | None:
        """Only a file that was read and fails its checksum is dropped. Any other error may pass, and is raised."""
        for file in self.run.checkpoint_files().values():
            try:
                stored = torch.load(read_archive(file), "cpu", weights_only=True)
            except Damaged:
                self.run.log(f"{file.name} is damaged, so training goes back to before it.")
                file.unlink()
                continue
            if stored["run"] == self.run.id:
                snapshot = Snapshot(stored["tensors"], stored["scaler"])
                return Checkpoint(stored["epoch"], decode(list[Epoch], stored["history"]), snapshot)
        return None

    def save(self, prepare: Callable[[], Checkpoint]) -> None:
        """`prepare` runs in the background too, once the last checkpoint is written."""
        self.wait()
        self._pending = self._writer.submit(lambda: self._write(prepare()))

    def wait(self) -> None:
        """Raises what the last save raised, such as a full disk."""
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()

    def discard(self) -> None:
        self.wait()
        for file in self.run.checkpoint_files().values():
            file.unlink()

    def _write(self, checkpoint: Checkpoint) -> None:
        epoch, history, snapshot = checkpoint
        stored = {"format": FORMAT, "run": self.run.id, "epoch": epoch, "history": encode(history)}
        serialised = io.BytesIO()  # torch's own writer would hide a full disk behind an assertion
        torch.save(stored | snapshot._asdict(), serialised)
        with replacing(self.run.folder / f"checkpoint-{epoch}.pt") as temporary:
            temporary.write_bytes(serialised.getbuffer())
        self.run.write("history", history)  # afterwards, so it never shows an epoch that is then redone
        for file in list(self.run.checkpoint_files().values())[KEPT:]:
            file.unlink()
