"""Reading a checkpoint saved by DEEN's released code (github.com/ZYK100/LLCM)."""

import re
from pathlib import Path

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
    stored = read_tensors(file)
    return {our_name(name): value for name, value in stored.get("net", stored).items()}


def our_name(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
