"""One optimizer step: forward, losses, backward and update, with nothing that waits for the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from harness.kernels import Swap
from harness.methods.network import Batch, Compiler, Network, Terms, as_written
from harness.runtime.precision import computing_in, without_tf32
from harness.runtime.timing import synchronize
from harness.spec.recipe import Recipe
from harness.training.bookkeeping import (
    HalfWeights,
    add_gradients,
    standing_in,
    swapped,
    take_gradients,
    without_batch_counters,
)
from harness.training.optimizers import MOMENTUM, PREFIXES, freeze, make_optimizer


class Snapshot(NamedTuple):
    """All that a step changes."""

    tensors: dict[str, Tensor]  # weights, buffers and the optimizer's state
    scaler: dict[str, float]  # the state of fp16's loss scale; empty in other precisions


class Step:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        loss_weights: dict[str, float],
        batches: Sequence[Batch],
        dtype: torch.dtype,
    ) -> None:
        self.network = network
        self.recipe = recipe
        self.batches = batches
        self.batch = batches[-1]
        self.dtype = dtype
        self.loss_weights = loss_weights
        self.device = self.batch.pixels.device
        self.names: list[str] = []
        self.scaler = torch.amp.GradScaler(self.device.type, init_scale=2.0**10, enabled=dtype == torch.float16)

        self.frozen_norms = freeze(network, recipe)
        self.trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimizer = make_optimizer(network, recipe, self.device)
        self.compile_with(None)
        self.set_epoch(0)

    def compile_with(self, compiler: Compiler | None, swaps: Sequence[Swap] = ()) -> None:
        """None gives the eager step. Uncompiled steps keep autocast's own casts, which suit any network."""
        self.passes = self.network.passes(compiler)
        self.swaps = swaps
        is_compiled = compiler not in (None, as_written)
        self.half_weights = HalfWeights(self.network, self.dtype if is_compiled else torch.float32)
        self.stand_ins = self.half_weights.stand_ins + without_batch_counters(self.network)

    def set_epoch(self, epoch: int) -> None:
        self.enter_training_mode()
        self.set_learning_rates(epoch)

    def enter_training_mode(self) -> None:
        self.network.train()
        for norm in self.frozen_norms:
            norm.eval()

    def set_learning_rates(self, epoch: int, step: int = 0, steps: int = 1) -> None:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(self.recipe.learning_rate_at(epoch, step, steps, group["factor"]))

    def losses(self) -> Tensor:
        """Returns the weighted total, then each term, in the order of `names`. It sets the gradients, if enabled."""
        gradients: dict[Tensor, Tensor] = {}
        self.optimizer.zero_grad()
        self.half_weights.refresh()
        with standing_in(self.stand_ins), swapped(self.swaps), without_tf32(self.dtype):
            losses = [self._losses_on(batch, gradients) for batch in self.batches]
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        if len(losses) == 1:
            return losses[0]
        if gradients:
            torch._foreach_div_(list(gradients.values()), len(losses))
        return torch.stack(losses).mean(dim=0)

    def _losses_on(self, batch: Batch, gradients: dict[Tensor, Tensor]) -> Tensor:
        totals: list[Tensor] = []
        all_terms: Terms = {}
        for one_pass in self.passes:
            with computing_in(self.dtype, self.device):
                terms = one_pass(batch)
            weighted = [self.loss_weights.get(name, 1.0) * term.float() for name, term in terms.items()]
            total = torch.stack(weighted).sum()
            if total.requires_grad:
                self.scaler.scale(total).backward()
                add_gradients(gradients, take_gradients(self.trained))
                add_gradients(gradients, self.half_weights.take_gradients())
            totals.append(total.detach())
            all_terms |= {name: term.detach().float() for name, term in terms.items()}
        self.names = ["total", *all_terms]
        return torch.stack([torch.stack(totals).sum(), *all_terms.values()])

    def __call__(self) -> Tensor:
        losses = self.losses()
        if self.recipe.max_gradient_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.trained, self.recipe.max_gradient_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        with torch.no_grad():
            self.network.after_update(self.batch)
        return losses

    def optimizer_state(self) -> dict[str, Tensor]:
        tensors = {}
        for name, parameter in self.network.named_parameters():
            for kind, tensor in self.optimizer.state.get(parameter, {}).items():
                tensors[PREFIXES[kind] + name] = tensor
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        """They include the buffers that are not persistent, as a memory bank may be."""
        return dict(self.network.named_buffers()) | self.network.state_dict() | self.optimizer_state()

    def snapshot(self, onto: torch.device | str = "cpu") -> Snapshot:
        copies = {name: tensor.to(onto, copy=True, non_blocking=True) for name, tensor in self.tensors().items()}
        synchronize(self.device)
        return Snapshot(copies, self.scaler.state_dict())

    def restore(self, snapshot: Snapshot) -> None:
        """Copies in place, so that a captured graph goes on reading the right memory."""
        stored = self.network.state_dict()
        state = self.optimizer_state()
        others = {name: tensor for name, tensor in self.tensors().items() if name not in stored}
        weights = {
            name: tensor
            for name, tensor in snapshot.tensors.items()
            if name not in others and not name.startswith(MOMENTUM)
        }
        self.network.load_state_dict(weights)
        for name, tensor in others.items():
            if name in state or name in snapshot.tensors:  # format 1 kept only the persistent buffers
                tensor.copy_(snapshot.tensors[name])
        if snapshot.scaler:
            self.scaler.load_state_dict(snapshot.scaler)
