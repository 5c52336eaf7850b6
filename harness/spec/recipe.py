"""How a method is trained."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.base.errors import InputError, require
from harness.base.serialisation import check_fields

LONGEST_SIDE = 1024
MOST_BATCHES = 64  # of a step, which are all on the device at once
EVALUATE_EVERY = 5  # epochs
FACTORS = ("decay_factor", "initial_rate_factor", "final_rate_factor")


class ParameterGroup(NamedTuple):
    """Parameters that train otherwise than the rest. None leaves a value as the recipe has it."""

    names: str  # patterns such as "*.bias backbone.stems.*", separated by spaces
    rate_factor: float | None = None  # of `learning_rate`
    weight_decay: float | None = None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a method is trained. The defaults are the field's baseline; docs/methods.md explains each."""

    image_height: int = 288
    image_width: int = 144
    resize_filter: Literal["lanczos", "bicubic", "bilinear"] = "lanczos"
    padding: int = 10
    gray_probability: float = 0.0
    channel_exchange_probability: float = 0.0  # of a visible image
    erase_probability: float = 0.5
    erase_area: tuple[float, float] = (0.02, 0.4)

    people_per_batch: int = 8
    images_per_person: int = 4  # in each modality
    with_replacement: bool = True
    epochs: int = 80
    steps_per_epoch: int = 0  # 0: enough to cover the larger modality once
    batches_per_step: int = 1  # whose gradients are averaged for one update

    learning_rate: float = 0.1  # of necks and classifiers
    backbone_rate_factor: float = 0.1  # for everything before them
    parameter_groups: tuple[ParameterGroup, ...] = ()  # a parameter is in the first that names it
    frozen: str = ""  # patterns, as a group's, of the parameters that are not trained
    schedule: Literal["step", "cosine", "one-cycle", "triangular", "timm-cosine"] = "step"
    schedule_by: Literal["epoch", "step"] = "epoch"
    warmup_epochs: int = 10
    decay_epochs: tuple[int, ...] = (20, 50)
    decay_factor: float = 0.1
    initial_rate_factor: float = 0.04  # of one-cycle, triangular and timm-cosine
    final_rate_factor: float = 0.0  # of all but step
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    betas: tuple[float, float] = (0.9, 0.999)
    momentum: float = 0.9
    nesterov: bool = True
    weight_decay: float = 5e-4
    max_gradient_norm: float = 0.0  # of all gradients together; 0 clips nothing

    pretrained: bool = True
    backbone: str = ""  # other pretrained weights than our ResNet-50: a hub model, or a file
    backbone_width: int = 64
    backbone_blocks: tuple[int, int, int, int] = (3, 4, 6, 3)

    def __init_subclass__(cls) -> None:
        raise InputError(
            f"{cls.__name__} subclasses Recipe, but only a Recipe's own fields are hashed and stored, so its changes "
            "would be lost. Return Recipe(...) with other values instead."
        )

    def __post_init__(self) -> None:
        check_fields(self)
        object.__setattr__(self, "parameter_groups", tuple(ParameterGroup(*group) for group in self.parameter_groups))
        for name in ("image_height", "image_width"):
            side = getattr(self, name)
            require(0 < side <= LONGEST_SIDE and side % 16 == 0, f"{name} must be a multiple of 16 up to 1024.")
        for name in ("images_per_person", "epochs", "learning_rate", "backbone_rate_factor"):
            require(getattr(self, name) > 0, f"{name} must be above 0.")
        for name in ("padding", "steps_per_epoch", "warmup_epochs", "weight_decay", "max_gradient_norm"):
            require(getattr(self, name) >= 0, f"{name} cannot be negative.")
        for name in ("gray_probability", "channel_exchange_probability", "erase_probability", *FACTORS):
            require(0 <= getattr(self, name) <= 1, f"{name} must be between 0 and 1.")
        require(all(0 < beta < 1 for beta in self.betas), "betas must be above 0 and below 1.")
        for group in self.parameter_groups:
            for value in (group.rate_factor, group.weight_decay):
                require(value is None or value >= 0, "A parameter group's values cannot be negative.")
        require(1 <= self.batches_per_step <= MOST_BATCHES, f"batches_per_step must be from 1 to {MOST_BATCHES}.")
        require(0 < self.momentum < 1, "momentum must be above 0 and below 1.")
        require(0 < self.erase_area[0] <= self.erase_area[1] < 1, "erase_area must be two rising shares of 1.")
        require(self.people_per_batch >= 2, "people_per_batch must be at least 2: a triplet needs another identity.")
        require(self.backbone_width >= 2 and self.backbone_width % 2 == 0, "backbone_width must be even.")
        require(min(self.backbone_blocks) > 0, "backbone_blocks must be above 0 for each stage.")
        if self.pretrained and not self.backbone:
            require(
                (self.backbone_width, self.backbone_blocks) == (64, (3, 4, 6, 3)),
                "Pretrained weights fit only ResNet-50. For another, set backbone, or add --set pretrained=false.",
            )

    @property
    def batch_size(self) -> int:
        return 2 * self.people_per_batch * self.images_per_person

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.batches_per_step

    @property
    def sizes(self) -> tuple[object, ...]:
        """These decide the work of a step."""
        return self.image_height, self.image_width, self.images_per_step, self.backbone_width, self.backbone_blocks

    @property
    def tested_epochs(self) -> list[int]:
        """A run is tested after every fifth epoch, and after each late one, where its best lies. They count from 1.

        Late is after the last fall of a step schedule, or else the last fifth.
        """
        falls = []
        if self.schedule == "step":
            falls = [epoch for epoch in self.decay_epochs if 0 < epoch < self.epochs]
        last_early = max(falls, default=self.epochs * 4 // 5)
        return [epoch for epoch in range(1, self.epochs + 1) if epoch % EVALUATE_EVERY == 0 or epoch > last_early]

    def steps(self, visible: int, infrared: int) -> int:
        return self.steps_per_epoch or max(visible, infrared) // (self.images_per_step // 2) + 1

    def learning_rate_at(self, epoch: int, step: int = 0, steps: int = 1, factor: float = 1.0) -> float:
        """Gives the learning rate of parameters with this factor, at one of an epoch's `steps`.

        `epoch` and `step` count from 0.
        """
        if self.schedule_by == "epoch":
            step = 0
            steps = 1
        if self.schedule == "timm-cosine":
            return self._timm_cosine(epoch, step, steps, factor)
        if self.schedule == "triangular":
            return self._triangular(epoch, step, steps) * factor
        if self.schedule == "one-cycle":
            return self._one_cycle(epoch, step, steps) * factor
        return self._step_or_cosine(epoch, step, steps) * factor

    def _timm_cosine(self, epoch: int, step: int, steps: int, factor: float) -> float:
        """timm counts epochs from 1, and gives all parameters the same first and last learning rates."""
        now = epoch + 1 + step / steps
        if now < self.warmup_epochs:
            return self.learning_rate * _line(self.initial_rate_factor, factor, now / self.warmup_epochs)
        return self.learning_rate * _half_cosine(factor, self.final_rate_factor, min(1, now / self.epochs))

    def _triangular(self, epoch: int, step: int, steps: int) -> float:
        """As in DNS, the schedule is one step late, and an epoch's first step has its last learning rate."""
        within_epoch = (step - 1) % (steps - 1) / (steps - 1) if steps > 1 else 0
        since_peak = epoch - self.warmup_epochs + within_epoch
        if since_peak < 0:
            return self.learning_rate * _line(1, self.initial_rate_factor, -since_peak / self.warmup_epochs)
        return self.learning_rate * _line(1, self.final_rate_factor, since_peak / (self.epochs - self.warmup_epochs))

    def _one_cycle(self, epoch: int, step: int, steps: int) -> float:
        """This is torch's OneCycleLR, which peaks on the warm-up's last step."""
        now = epoch * steps + step
        warmup = self.warmup_epochs * steps
        end = self.epochs * steps
        if now < warmup - 1:
            return self.learning_rate * _half_cosine(self.initial_rate_factor, 1, now / (warmup - 1))
        return self.learning_rate * _half_cosine(1, self.final_rate_factor, (now - warmup + 1) / max(1, end - warmup))

    def _step_or_cosine(self, epoch: int, step: int, steps: int) -> float:
        now = epoch * steps + step
        warmup = self.warmup_epochs * steps
        end = self.epochs * steps
        warmed_up = self.learning_rate * (min(1.0, (now + 1) / warmup) if warmup else 1.0)
        if self.schedule == "cosine":
            return warmed_up * _half_cosine(1, self.final_rate_factor, max(0, now - warmup) / max(1, end - warmup))
        falls = sum(epoch >= decay_epoch for decay_epoch in self.decay_epochs)
        return warmed_up * self.decay_factor**falls


def _line(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _half_cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2
