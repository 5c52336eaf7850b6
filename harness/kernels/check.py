"""Checks each kernel alone against fp32, on the inputs that a real step gives it.

Errors cannot grow from layer to layer here, so the bound is one rounding of the output.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.kernels import launch, reference
from harness.methods.network import in_fp32
from harness.runtime.precision import without_tf32

KERNELS = (
    "product",
    "column_sums",
    "normalise",
    "normalise_backward",
    "covariance",
    "fold",
    "fold_backward",
    "variance_backward",
)
LEAST_BOUND = 1e-3  # in fp32, where a variance can lose digits to a large mean
SUMMING_ERROR = 16 * torch.finfo(torch.float32).eps  # as a share of the terms, for a sum that cancels


class WrongKernel(ArithmeticError):
    pass


@contextmanager
def checking_kernels(dtype: torch.dtype) -> Iterator[set[str]]:
    """In the block, each kernel's first call at each shape is checked. It yields a description of those calls."""
    checked: set[str] = set()
    bound = max(torch.finfo(dtype).eps, LEAST_BOUND)
    kernels = {name: getattr(launch, name) for name in KERNELS}
    vars(launch).update({name: partial(_checked, name, kernel, bound, checked) for name, kernel in kernels.items()})
    try:
        yield checked
    finally:
        vars(launch).update(kernels)


def _checked(name: str, kernel: Callable[..., Any], bound: float, checked: set[str], *given: Any, **named: Any) -> Any:
    call = f"{name}{tree_map_only(Tensor, lambda tensor: (*tensor.shape, tensor.stride(-1) == 1), (given, named))}"
    if call in checked or is_fake(given[0]):
        return kernel(*given, **named)
    checked.add(call)
    copies, named_copies = tree_map_only(Tensor, torch.clone, (given, named))  # some arguments are added to
    with in_fp32(given[0]), without_tf32(torch.float32):
        expected = getattr(reference, name)(*copies, **named_copies)
    result = kernel(*given, **named)
    for actual, due in zip(_parts(result, given, named), _parts(expected, copies, named_copies), strict=True):
        error = _error(actual, due, given[0], bound)
        if not error <= bound:  # so that NaN fails too
            raise WrongKernel(
                f"the kernel {name} was off by {error:.1%} on a {'x'.join(map(str, given[0].shape))} input, "
                f"where rounding explains {bound:.1%}"
            )
    return result


def _parts(*values: Any) -> Iterator[Tensor]:
    """Yields every tensor in them. The rows of `sums` and `norm` have sizes of their own, so each counts apart."""
    for value in tree_leaves(values):
        if not isinstance(value, Tensor):
            continue
        if value.ndim == 2 and len(value) <= 4:
            yield from value.unbind()
        else:
            yield value


def _error(actual: Tensor, expected: Tensor, terms: Tensor, bound: float) -> float:
    """It is a share of the whole length or, if that is more, of the largest value, which shows one wrong element."""
    if torch.equal(actual, expected):
        return 0.0
    difference = actual.float() - expected.float()
    floor = SUMMING_ERROR / bound * torch.linalg.vector_norm(terms, dtype=torch.float32)
    shares = [
        torch.linalg.vector_norm(difference, order) / (torch.linalg.vector_norm(expected.float(), order) + floor)
        for order in (2, torch.inf)
    ]
    return torch.stack(shares).max().item()
