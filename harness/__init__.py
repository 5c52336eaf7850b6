"""The public Python API: all that a file declaring its own method and table needs. See docs/extending.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.artifacts import Claim, Column, Row, Table, columns
from harness.errors import InputError
from harness.spec import Method, Recipe

if TYPE_CHECKING:
    from harness.methods.blocks import Neck, TwoStreamResNet
    from harness.methods.losses import batch_hard_triplet, centres
    from harness.methods.network import Batch, Network, Setup
    from harness.trained import load_model

__all__ = [
    "Batch", "Claim", "Column", "InputError", "Method", "Neck", "Network", "Recipe", "Row", "Setup", "Table",
    "TwoStreamResNet", "batch_hard_triplet", "centres", "columns", "load_model",
]  # fmt: skip

# These import torch, which `list`, `plan` and `status` must not wait for.
_ON_FIRST_USE = ("methods.network", "methods.blocks", "methods.losses", "trained")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _ON_FIRST_USE:
            if found := getattr(import_module(f"harness.{module}"), name, None):
                return found
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
