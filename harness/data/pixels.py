"""A cached array of images, kept on the GPU if it fits and streamed through pinned memory if not."""

import numpy as np
import torch
from torch import Tensor

TRAINING_RESERVE_BYTES = 13 * 2**30  # left for the largest model's step
UPLOAD_ROWS = 1024


def fits(device: torch.device, *arrays: np.ndarray | None) -> bool:
    if device.type != "cuda":
        return False
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total - torch.cuda.memory_allocated(device)
    needed = sum(array.nbytes for array in arrays if array is not None) + TRAINING_RESERVE_BYTES
    return needed < min(free + unused, allowed)


class Pixels:
    def __init__(self, array: np.ndarray, device: torch.device, *, resident: bool) -> None:
        self.device = device
        self.stored = torch.from_numpy(array)
        if resident:
            host = self.stored
            self.stored = torch.empty_like(host, device=device)
            for target, source in zip(self.stored.split(UPLOAD_ROWS), host.split(UPLOAD_ROWS), strict=True):
                target.copy_(source)

    def rows(self, indices: np.ndarray) -> Tensor:
        """Places indices where `take` needs them."""
        return torch.from_numpy(indices).to(self.stored.device)

    def take(self, rows: Tensor, into: Tensor | None = None) -> Tensor:
        if into is None:
            into = self.buffer(len(rows))
        if self.stored.device == into.device:
            return torch.index_select(self.stored, 0, rows, out=into)
        # The allocator keeps a pinned block until its copy is done, so the host can run ahead of the GPU.
        staged = torch.empty(into.shape, dtype=torch.uint8, pin_memory=True)
        return into.copy_(torch.index_select(self.stored, 0, rows, out=staged), non_blocking=True)

    def buffer(self, count: int) -> Tensor:
        return torch.zeros((count, *self.stored.shape[1:]), dtype=torch.uint8, device=self.device)
