"""Whether a compiled or captured step does what an eager one does, module by module.

How far two honest steps lie apart in half precision depends on the model. So the bound is measured, by repeating the
eager step from weights that are moved by about their rounding.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.training.optimizers import MOMENTUM, share_of_decay_in_momentum
from harness.training.step import Snapshot, Step

Advance = Callable[[], Tensor]  # takes one step on the batch that is in place, and returns its losses
Part = tuple[str, str]  # what changed, and the module that it changed in
# By what changed and the tensor's name: the squared lengths of two effects' difference, of the one, and of the other.
Squares = dict[tuple[str, str], np.ndarray]

ROUNDING_TRIALS = 4
WEIGHT_DRAWS = 3  # about one in a hundred leaves a channel so near a kink that no bound is tight
LEAST_BOUND = 0.1  # of a module's own change
ROUNDING_FACTOR = 2.5
LOSS_TOLERANCE = 0.1
FEWEST_CHANNELS = 16  # a narrower module's rounding is too erratic, so it is checked as part of its parent
CANCELLED_SHARE = 0.1  # of a bias with no true gradient, of which compiled code rounds up to ten times as much
MOST_OVERFLOWS = 12
CLEARANCE = 2.0  # standard deviations
NORM_WEIGHT = 0.05  # to twice that
GATE_WEIGHT = 0.001  # likewise
LAYER_NORM_SHARE = 0.5


class WrongStep(ArithmeticError):
    pass


class CannotCheck(ArithmeticError):
    pass


class Effect(NamedTuple):
    """What one step did."""

    losses: Tensor
    changes: dict[tuple[str, str], Tensor]  # by what changed, and the tensor's name


class Gap(NamedTuple):
    """The difference between two effects on one module, as shares of the larger."""

    distance: float
    length: float  # the difference in length alone, which rounding hardly moves even where it scatters the direction

    def is_within(self, bound: Gap) -> bool:
        return self.distance <= bound.distance and self.length <= bound.length


ZEROED = Gap(1, 1)
NEGATED = Gap(2, 0)
WIDEST_BOUND = Gap(0.9, 0.9)


class SelfCheck:
    """Needs a batch in place, and an eager step that has not trained yet. It leaves the step's tensors changed."""

    def __init__(self, step: Step) -> None:
        self.step = step
        untrained = step.snapshot()
        for draw in range(WEIGHT_DRAWS):
            step.restore(untrained)
            self.start = _revealing(step, draw)
            self._measure_rounding()
            if not any(self._is_too_wide(part) for part in self.rounding):
                break

    def _measure_rounding(self) -> None:
        with without_dropout(self.step.network):
            self._avoid_overflow()
            self.eager = self.effect_of(self.step)
            squares = []
            for seed in range(1, ROUNDING_TRIALS + 1):
                nudged = self.effect_of(self.step, self._nudged(seed), seed)
                squares.append(_squares(nudged, self.eager))
        self.cancelled = _cancelled_biases(squares)
        moved = [self._gaps(trial) for trial in squares]
        self.rounding = {part: _widest([gaps[part] for gaps in moved]) for part in moved[0]}

    def effect_of(self, advance: Advance, start: Snapshot | None = None, seed: int = 0) -> Effect:
        start = start or self.start
        self.step.restore(start)
        torch.manual_seed(seed)
        losses = advance().to("cpu", copy=True)
        before = start.tensors
        after = self.step.tensors()
        decays = self._decays_in_momentum()
        changes = {}
        for name, parameter in self.step.network.named_parameters():
            if parameter in decays:  # momentum starts at zero, so it now holds the gradient, and any weight decay
                changes["gradient", name] = after[MOMENTUM + name] - decays[parameter] * before[name]
            changes["update", name] = after[name] - before[name]
        for name, buffer in self.step.network.named_buffers():
            if name in after and buffer.is_floating_point():
                changes["running statistics", name] = after[name] - before[name]
        return Effect(losses, changes)

    def _decays_in_momentum(self) -> dict[Tensor, float]:
        share = share_of_decay_in_momentum(self.step.recipe)
        groups = self.step.optimizer.param_groups
        return {parameter: share * group["weight_decay"] for group in groups for parameter in group["params"]}

    def require_tight_bounds(self) -> None:
        """Other arithmetic than the eager step's can be trusted only if a gross fault in it would show everywhere."""
        for kind, module in self.rounding:
            if self._is_too_wide((kind, module)):
                raise CannotCheck(
                    f"it cannot be checked, because rounding alone moves the gradient of {_named(module)} by "
                    f"{self.rounding[kind, module].distance:.0%}"
                )

    def verify(self, advance: Advance, expected: Effect) -> None:
        actual = self.effect_of(advance)
        slack = LOSS_TOLERANCE * abs(expected.losses[0].item()) / 10
        if not torch.allclose(actual.losses, expected.losses, rtol=LOSS_TOLERANCE, atol=slack):
            raise WrongStep(f"its losses were {actual.losses.tolist()}, not {expected.losses.tolist()}")
        for (kind, module), gap in self._gaps(_squares(actual, expected)).items():
            bound = WIDEST_BOUND if self._is_too_wide((kind, module)) else self.bound((kind, module))
            if not gap.is_within(bound):
                raise WrongStep(
                    f"the {kind} of {_named(module)} was off by {gap.distance:.0%}, and its length by "
                    f"{gap.length:.0%}, where the bounds are {bound.distance:.0%} and {bound.length:.0%}"
                )

    def bound(self, part: Part) -> Gap:
        """A module's rounding is taken as no less than that of any module around it."""
        kind, module = part
        distance, length = _widest([self.rounding[kind, outer] for outer in _modules_around(f"{module}.")])
        return Gap(LEAST_BOUND + ROUNDING_FACTOR * distance, LEAST_BOUND + ROUNDING_FACTOR * max(distance / 4, length))

    def _gaps(self, squares: Squares) -> dict[Part, Gap]:
        sums: dict[Part, np.ndarray] = defaultdict(lambda: np.zeros(3))
        channels: Counter[Part] = Counter()
        for (kind, name), of_tensor in squares.items():
            share = CANCELLED_SHARE if name in self.cancelled else 1
            for module in _modules_around(name):
                sums[kind, module] += share**2 * of_tensor
                channels[kind, module] += len(torch.atleast_1d(self.eager.changes[kind, name]))
        gaps = {}
        for (kind, module), totals in sums.items():
            if channels[kind, module] >= FEWEST_CHANNELS or "." not in module:
                apart, length, due_length = np.sqrt(totals).tolist()
                larger = max(length, due_length) or 1.0
                gaps[kind, module] = Gap(apart / larger, abs(length - due_length) / larger)
        return gaps

    def _is_too_wide(self, part: Part) -> bool:
        kind, _ = part
        bound = self.bound(part)
        lets_through = ZEROED.is_within(bound) or NEGATED.is_within(bound) or math.isnan(bound.distance)
        return kind == "gradient" and lets_through

    def _avoid_overflow(self) -> None:
        """fp16 skips a step whose gradients overflow, and any two skipped steps agree."""
        if not self.start.scaler:
            return
        for _ in range(MOST_OVERFLOWS):
            self.effect_of(self.step)
            overflowed = self.step.scaler.get_scale() < self.start.scaler["scale"]
            self.start.scaler["scale"] /= 4  # also after a good step, as room for the others' rounding
            if not overflowed:
                return
        raise CannotCheck("it cannot be checked, because its gradients overflow at every loss scale")

    def _nudged(self, seed: int) -> Snapshot:
        size = max(torch.finfo(self.step.dtype).eps / 8, 1e-6)
        generator = torch.Generator(self.step.device).manual_seed(seed)
        moved = {}
        for name, _ in self.step.network.named_parameters():
            weight = self.start.tensors[name]
            moved[name] = weight * torch.empty_like(weight).normal_(1, size, generator=generator)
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


def _revealing(step: Step, draw: int) -> Snapshot:
    """Draws weights under which a fault shows, and rounding does not.

    The ReLUs that rounding tips over can change all of a deep network's gradient, so each batch norm's channels are
    moved clear of zero, on either side. That gives maps a large mean, which would saturate an attention's softmax, so
    the norms' weights are small. Layer norms are turned down too, which softens a pretrained transformer's attention.
    A block that ends in a weight of zero gets no gradient, so that gate is opened: only just, which gives the block a
    gradient and keeps its rounding out of the trunk.
    """
    start = step.snapshot(step.device)
    generator = torch.Generator(step.device).manual_seed(draw)
    for name, layer in step.network.named_modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine and layer.weight.any():
            weight = start.tensors[f"{name}.weight"].uniform_(NORM_WEIGHT, 2 * NORM_WEIGHT, generator=generator)
            is_open = (torch.arange(len(weight), device=step.device) + draw) % 4 < 3
            start.tensors[f"{name}.bias"] = CLEARANCE * torch.where(is_open, weight, -weight)
        if isinstance(layer, nn.LayerNorm):
            for parameter_name, _ in layer.named_parameters(prefix=name):
                start.tensors[parameter_name] *= LAYER_NORM_SHARE
    for name, parameter in step.network.named_parameters():
        if parameter.requires_grad and not name.endswith("bias"):
            weight = start.tensors[name]
            if not weight.any():
                weight.uniform_(GATE_WEIGHT, 2 * GATE_WEIGHT, generator=generator).div_(math.prod(weight.shape[1:]))
    return start


def _named(module: str) -> str:
    return module or "the whole network"


def _modules_around(name: str) -> list[str]:
    """Lists them from the whole network inwards."""
    path = [step for step in name.split(".")[:-1] if step]
    return [".".join(path[:depth]) for depth in range(len(path) + 1)]


def _widest(gaps: list[Gap]) -> Gap:
    return Gap(*np.max(gaps, axis=0).tolist())


def _squares(actual: Effect, expected: Effect) -> Squares:
    changes = [actual.changes[key] for key in expected.changes]
    dues = list(expected.changes.values())
    differences = torch._foreach_sub(changes, dues)
    lengths = [torch.stack(torch._foreach_norm(tensors)) for tensors in (differences, changes, dues)]
    return dict(zip(expected.changes, torch.stack(lengths, dim=1).cpu().double().square().numpy(), strict=True))


def _cancelled_biases(trials: list[Squares]) -> set[str]:
    """Finds those whose gradient differs in every trial. A later norm takes them out, so it is nothing but rounding."""
    cancelled = set()
    for kind, name in trials[0]:
        apart, _, due = sum((trial[kind, name] for trial in trials), start=np.zeros(3))
        if kind == "gradient" and name.endswith("bias") and apart > due:
            cancelled.add(name)
    return cancelled
