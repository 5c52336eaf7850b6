"""Reading a checkpoint saved by DEEN's released code (github.com/ZYK100/LLCM)."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.runtime.tensor_files import read_tensors

RENAMES = (
    (r"^module\.", ""),
    (r"^visible_module\.visible\.(?=conv1|bn1)", "backbone.stems.visible."),
    (r"^thermal_module\.thermal\.(?=conv1|bn1)", "backbone.stems.infrared."),
    *((rf"^base_resnet\.base\.layer{n}\.", f"backbone.stages.{n - 1}.") for n in (1, 2, 3, 4)),
    *((rf"^MFA{n}\.", f"interactions.{n - 1}.") for n in (1, 2, 3)),
    *((rf"^DEE\.FC{b}{d}\.", f"expansion.branches.{b - 1}.dilated.{d - 1}.") for b in (1, 2) for d in (1, 2, 3)),
    *((rf"^DEE\.FC{b}\.", f"expansion.branches.{b - 1}.project.") for b in (1, 2)),
    (r"\.CNL\.", ".channels."),
    (r"\.PNL\.", ".positions."),
    (r"\.theta\.", ".query."),
    (r"\.phi\.", ".key."),
    (r"\.g\.", ".value."),
    (r"\.W\.", ".project."),
    (r"^bottleneck\.", "neck.norm."),
    (r"^classifier\.", "neck.classifier."),
)


def read_released(file: Path) -> dict[str, Tensor]:
    """Its weights under our names. It also holds whole unused ResNets, which keep theirs."""
    with torch.serialization.safe_globals(_numpy_numbers()):
        stored = read_tensors(file)
    return {our_name(name): value for name, value in stored.get("net", stored).items()}


def our_name(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _numpy_numbers() -> list[Any]:
    """The checkpoint keeps its scores as NumPy values, saved under the names of NumPy 1 or 2."""
    builders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
    named = [(b, f"numpy.{core}.multiarray.{b.__name__}") for b in builders for core in ("core", "_core")]
    return [*named, np.ndarray, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType]
