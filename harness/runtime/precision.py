"""The precision that a device computes in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from harness.spec.run import Precision


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision == "fp32" or device.type != "cuda":
        return torch.float32
    major, _ = torch.cuda.get_device_capability(device)
    if major >= 8:
        return torch.bfloat16
    if major == 7:
        return torch.float16
    return torch.float32


def computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    mixed = dtype != torch.float32
    # Casts cached during capture would be stale on replay.
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed, cache_enabled=False)


@contextmanager
def without_tf32(dtype: torch.dtype) -> Iterator[None]:
    """Makes fp32 mean fp32. By default cuDNN keeps only ten bits of each input to an fp32 convolution."""
    if dtype != torch.float32:
        yield
        return
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    mkldnn: Any = torch.backends.mkldnn
    operations = [cudnn.conv, cudnn.rnn, matmul, mkldnn.conv, mkldnn.rnn, mkldnn.matmul]

    def choose(precisions: list[str]) -> None:
        # Reading the older allow_tf32 raises unless it agrees with fp32_precision, so it is set here and never read.
        cudnn.allow_tf32 = precisions[operations.index(cudnn.conv)] == "tf32"
        matmul.allow_tf32 = precisions[operations.index(matmul)] == "tf32"
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision

    before = [operation.fp32_precision for operation in operations]
    choose(["ieee"] * len(operations))
    try:
        yield
    finally:
        choose(before)
