"""The public Python API: all that a file declaring its own method and table needs. See docs/extending.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.base.errors import InputError
from harness.spec.artifacts import Claim, Column, Row, Table, columns
from harness.spec.method import Method
from harness.spec.recipe import Recipe

if TYPE_CHECKING:
    from harness.evaluation.trained import load_model
    from harness.methods.blocks import Neck, TwoStreamResNet
    from harness.methods.losses import batch_hard_triplet, centres
    from harness.methods.network import Batch, Network, Setup

__all__ = [
    "Batch", "Claim", "Column", "InputError", "Method", "Neck", "Network", "Recipe", "Row", "Setup", "Table",
    "TwoStreamResNet", "batch_hard_triplet", "centres", "columns", "load_model",
]  # fmt: skip

# These import torch, which `list`, `plan` and `status` must not wait for.
_ON_FIRST_USE = ("methods.network", "methods.blocks", "methods.losses", "evaluation.trained")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _ON_FIRST_USE:
            if found := getattr(import_module(f"harness.{module}"), name, None):
                return found
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
