"""Reading tensors from a file, which either succeeds in full or is refused."""

import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from harness.base.errors import InputError, some


def read_tensors(file: Path) -> dict:
    """No code in the file is run."""
    if file.is_file() and tarfile.is_tarfile(file):
        raise InputError(
            f"{file} is in torch's old tar format, which cannot be read without running code from it. For ResNet-50, "
            "use torchvision's resnet50-0676ba61.pth, which has the same weights, or leave out --weights."
        )
    try:
        with torch.serialization.safe_globals(_numpy_numbers()):
            stored = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"Cannot read tensors from {file}: it is missing, cut off, or holds more than tensors "
            f"({type(error).__name__}). Check the path, or get the file again."
        ) from error
    if not isinstance(stored, dict):
        raise InputError(f"{file} holds no named tensors.")
    return stored


def _numpy_numbers() -> list[Any]:
    """The field's files keep scores and labels as NumPy values, saved under the names of NumPy 1 or 2."""
    builders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
    named = [
        (builder, f"numpy.{core}.multiarray.{builder.__name__}") for builder in builders for core in ("core", "_core")
    ]
    dtypes = [type(np.dtype(code)) for code in "efdbhilqBHILQ?SU"]
    return [*named, np.ndarray, np.dtype, *dtypes]


def check_layers(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], problem: str) -> None:
    wrong = [
        name
        for name, value in expected.items()
        if not name.endswith("num_batches_tracked") and getattr(weights.get(name), "shape", None) != value.shape
    ]
    if wrong:
        raise InputError(f"{problem}. These layers are missing or have another shape: {some(wrong)}.")
