"""A checkpoint for each epoch, written while the next one trains. The last two are kept, in case one is damaged."""

import io
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from harness.base.errors import InputError
from harness.base.files import replacing
from harness.runtime.tensor_files import read_tensors
from harness.training.step import Snapshot
from harness.workspace.run import FORMAT, Json, Run

KEPT = 2


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._writer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def files(self) -> list[Path]:
        """Newest first."""
        return sorted(self.run.folder.glob("checkpoint-*.pt"), key=lambda file: -int(file.stem.split("-")[1]))

    def latest(self) -> dict[str, Any] | None:
        for file in self.files():
            try:
                checkpoint = read_tensors(file)
            except InputError:
                self.run.log(f"{file.name} is damaged, so training goes back to before it.")
                file.unlink()
                continue
            if checkpoint["run"] == self.run.id:
                return checkpoint
        return None

    def save(self, epoch: int, snapshot: Snapshot, history: list[Json]) -> None:
        self.wait()
        checkpoint = {
            "format": FORMAT,
            "run": self.run.id,
            "epoch": epoch,
            "history": list(history),
            **snapshot._asdict(),
        }
        self._pending = self._writer.submit(self._write, checkpoint)

    def wait(self) -> None:
        """Raises what the last write raised, such as a full disk."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def discard(self) -> None:
        self.wait()
        for file in self.files():
            file.unlink()

    def _write(self, checkpoint: dict[str, Any]) -> None:
        serialised = io.BytesIO()  # torch's own writer would hide a full disk behind an assertion
        torch.save(checkpoint, serialised)
        with replacing(self.run.folder / f"checkpoint-{checkpoint['epoch']}.pt") as temporary:
            temporary.write_bytes(serialised.getbuffer())
        self.run.write("history", checkpoint["history"])  # afterwards, so it never shows an epoch that is then redone
        for file in self.files()[KEPT:]:
            file.unlink()
