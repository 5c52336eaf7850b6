"""Whether a compiled or captured step does what an eager one does, module by module.

How far two honest steps lie apart depends on the model: from 1% to 40% of a module's gradient in half precision.
So the bound is measured, by repeating the eager step from weights that are moved by about their rounding.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from harness.training.optimizers import MOMENTUM
from harness.training.step import Snapshot, Step

Advance = Callable[[], Tensor]  # takes one step on the batch that is in place, and returns its losses
Part = tuple[str, str]  # what changed, and the module that it changed in

ROUNDING_TRIALS = 4
LEAST_BOUND = 0.1  # of a module's own change
ROUNDING_FACTOR = 2.5
LOSS_TOLERANCE = 0.1
FEWEST_CHANNELS = 16  # a narrower module's rounding is too erratic, so it is checked as part of its parent
MOST_OVERFLOWS = 12
CLEARANCE = 2.0  # standard deviations


class WrongStep(ArithmeticError):
    pass


class Effect(NamedTuple):
    """What one step did."""

    losses: Tensor
    changes: dict[tuple[str, str], Tensor]  # by what changed, and the tensor's name


class Gap(NamedTuple):
    """Between two effects on one module, as shares of the larger."""

    distance: float
    length: float  # the difference in length alone, which rounding hardly moves even where it scatters the direction


class SelfCheck:
    """Needs a batch in place, and a step that has not trained yet. It leaves the step's tensors changed."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.start = _revealing(step)
        with without_dropout(step.network):
            self._avoid_overflow()
            self.eager = self.effect_of(step)
            trials = range(1, ROUNDING_TRIALS + 1)
            moved = [_gaps(self.effect_of(step, self._nudged(seed), seed), self.eager) for seed in trials]
        self.rounding = {part: Gap(*map(max, *(gaps[part] for gaps in moved), strict=True)) for part in moved[0]}

    def effect_of(self, advance: Advance, start: Snapshot | None = None, seed: int = 0) -> Effect:
        start = start or self.start
        self.step.restore(start)
        torch.manual_seed(seed)
        losses = advance().to("cpu", copy=True)
        before, after, changes = start.tensors, self.step.snapshot().tensors, {}
        is_coupled, groups = self.step.recipe.optimizer == "sgd", self.step.optimizer.param_groups
        decays = {parameter: group["weight_decay"] * is_coupled for group in groups for parameter in group["params"]}
        for name, parameter in self.step.network.named_parameters():
            if parameter in decays:  # momentum starts at zero, so it now holds the gradient, and SGD's weight decay
                changes["gradient", name] = after[MOMENTUM + name] - decays[parameter] * before[name]
            changes["update", name] = after[name] - before[name]
        for name, buffer in self.step.network.named_buffers():
            if name in after and buffer.is_floating_point():
                changes["running statistics", name] = after[name] - before[name]
        return Effect(losses, changes)

    def verify(self, advance: Advance, expected: Effect) -> None:
        found = self.effect_of(advance)
        slack = LOSS_TOLERANCE * abs(expected.losses[0].item()) / 10
        if not torch.allclose(found.losses, expected.losses, rtol=LOSS_TOLERANCE, atol=slack):
            raise WrongStep(f"its losses were {found.losses.tolist()}, not {expected.losses.tolist()}")
        for (kind, module), gap in _gaps(found, expected).items():
            bound = self.bound((kind, module))
            if not (gap.distance <= bound.distance and gap.length <= bound.length):
                raise WrongStep(
                    f"the {kind} of {module or 'the whole network'} was off by {gap.distance:.0%}, and its length by "
                    f"{gap.length:.0%}, where rounding explains {bound.distance:.0%} and {bound.length:.0%}"
                )

    def bound(self, part: Part) -> Gap:
        """A module's rounding is taken as no less than that of any module around it."""
        kind, module = part
        around = [self.rounding[kind, outer] for outer in _modules_around(f"{module}.")]
        distance = max(gap.distance for gap in around)
        length = max(distance / 4, *(gap.length for gap in around))
        return Gap(LEAST_BOUND + ROUNDING_FACTOR * distance, LEAST_BOUND + ROUNDING_FACTOR * length)

    def _avoid_overflow(self) -> None:
        """fp16 skips a step whose gradients overflow, and any two skipped steps agree."""
        for _ in range(MOST_OVERFLOWS if self.start.scaler else 0):
            self.effect_of(self.step)
            overflowed = self.step.scaler.get_scale() < self.start.scaler["scale"]
            self.start.scaler["scale"] /= 4  # also after a good step, as room for the others' rounding
            if not overflowed:
                return

    def _nudged(self, seed: int) -> Snapshot:
        size, generator = max(torch.finfo(self.step.dtype).eps / 2, 1e-6), torch.Generator().manual_seed(seed)
        weights = {name: self.start.tensors[name] for name, _ in self.step.network.named_parameters()}
        moved = {name: w * (1 + size * torch.randn(w.shape, generator=generator)) for name, w in weights.items()}
        return self.start._replace(tensors=self.start.tensors | moved)


@contextmanager
def without_dropout(network: nn.Module) -> Iterator[None]:
    """Compiled code draws other random numbers than eager code."""
    active = [layer for layer in network.modules() if isinstance(layer, nn.modules.dropout._DropoutNd)]
    for layer in active:
        layer.eval()
    try:
        yield
    finally:
        for layer in active:
            layer.train(network.training)


def _revealing(step: Step) -> Snapshot:
    """Weights under which a fault shows.

    A block that ends in a weight of zero gets no gradient, so those are woken. And the ReLUs that rounding tips over
    can change all of a deep network's gradient, so each batch norm's channels are moved clear of zero, on either side.
    """
    start, generator = step.snapshot(), torch.Generator().manual_seed(0)
    for name, layer in step.network.named_modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine:
            weight = start.tensors[f"{name}.weight"].uniform_(0.25, 0.5, generator=generator)
            start.tensors[f"{name}.bias"] = CLEARANCE * torch.where(torch.arange(len(weight)) % 4 < 3, weight, -weight)
    for name, parameter in step.network.named_parameters():
        if parameter.requires_grad and not name.endswith("bias") and not (weight := start.tensors[name]).any():
            weight.uniform_(0.25, 0.5, generator=generator).div_(math.prod(weight.shape[1:]))
    return start


def _modules_around(name: str) -> list[str]:
    """From the whole network inwards."""
    path = [step for step in name.split(".")[:-1] if step]
    return [".".join(path[:depth]) for depth in range(len(path) + 1)]


def _gaps(found: Effect, expected: Effect) -> dict[Part, Gap]:
    sums: dict[Part, Tensor] = defaultdict(lambda: torch.zeros(4, dtype=torch.float64))
    # The gradient of a 1x1 convolution to or from one channel is mostly rounding, so it counts only at the top level.
    weights = {name: due for (_, name), due in expected.changes.items() if due.ndim == 4}
    erratic = {name.rpartition(".")[0] for name, due in weights.items() if due.numel() == max(due.shape[:2])}
    for (kind, name), due in expected.changes.items():
        change = found.changes[kind, name]
        squares = [float(torch.linalg.vector_norm(values)) ** 2 for values in (change - due, change, due)]
        for module in _modules_around(name)[: 2 if name.rpartition(".")[0] in erratic else None]:
            sums[kind, module] += torch.tensor([*squares, len(torch.atleast_1d(due))], dtype=torch.float64)
    gaps = {}
    for (kind, module), totals in sums.items():
        if totals[3] >= FEWEST_CHANNELS or "." not in module:
            apart, length, due_length = totals[:3].sqrt().tolist()
            larger = max(length, due_length) or 1.0
            gaps[kind, module] = Gap(apart / larger, abs(length - due_length) / larger)
    return gaps
