"""Faster ways to compute what the plain modules define. docs/kernels.md has the algebra; `swap` is the way in."""

from torch import nn

Swap = tuple[nn.Module, type[nn.Module]]  # a plain module, and the class that runs it faster
