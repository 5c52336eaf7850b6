"""One optimizer step: forward, losses, backward and update, with nothing that waits for the device."""

from typing import Any

import torch
from torch import Tensor

from harness.methods.network import Batch, Head, Network, Terms
from harness.runtime.precision import computing_in
from harness.runtime.timing import synchronize
from harness.spec.recipe import Recipe


class Step:
    def __init__(
        self, network: Network, recipe: Recipe, weights: dict[str, float], batch: Batch, dtype: torch.dtype
    ) -> None:
        self.network, self.recipe, self.weights, self.batch, self.dtype = network, recipe, weights, batch, dtype
        self.device = batch.pixels.device
        self.passes = network.passes()
        self.names: list[str] = []
        self.scaler = torch.amp.GradScaler(self.device.type, init_scale=2.0**10, enabled=dtype == torch.float16)

        in_heads = {id(p) for module in network.modules() if isinstance(module, Head) for p in module.parameters()}
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        # A rate is a tensor because a float would be frozen into a captured graph.
        groups = [
            {"params": members, "factor": factor, "lr": torch.zeros((), device=self.device)}
            for is_head, factor in ((True, 1.0), (False, recipe.backbone_rate_factor))
            if (members := [parameter for parameter in trained if (id(parameter) in in_heads) == is_head])
        ]
        self.optimizer = torch.optim.SGD(
            groups, momentum=recipe.momentum, nesterov=recipe.nesterov, weight_decay=recipe.weight_decay, fused=True
        )
        for parameter in trained:  # made now, so that the first step is like every other
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.network.train()
        for group in self.optimizer.param_groups:
            group["lr"].fill_(self.recipe.rate(epoch) * group["factor"])

    def losses(self) -> Tensor:
        """The weighted total, then each term, in the order of `names`. Gradients accumulate if they are enabled."""
        totals: list[Tensor] = []
        found: Terms = {}
        for one_pass in self.passes:
            with computing_in(self.dtype, self.device):
                terms = one_pass(self.batch)
            total = torch.stack([self.weights.get(name, 1.0) * term.float() for name, term in terms.items()]).sum()
            if torch.is_grad_enabled():
                self.scaler.scale(total).backward()
            totals.append(total.detach())
            found |= {name: term.detach().float() for name, term in terms.items()}
        self.names = ["total", *found]
        return torch.stack([torch.stack(totals).sum(), *found.values()])

    def __call__(self) -> Tensor:
        self.optimizer.zero_grad()
        losses = self.losses()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return losses

    def tensors(self) -> dict[str, Tensor]:
        """All that a step changes: weights, batch-norm statistics and momentum."""
        state = self.optimizer.state
        momentum = {
            f"momentum.{n}": state[p]["momentum_buffer"] for n, p in self.network.named_parameters() if p in state
        }
        return self.network.state_dict() | momentum

    def snapshot(self) -> dict[str, Any]:
        copies = {name: tensor.to("cpu", copy=True, non_blocking=True) for name, tensor in self.tensors().items()}
        synchronize(self.device)
        return {"tensors": copies, "scaler": self.scaler.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """In place, so that a captured graph goes on reading the right memory."""
        for name, tensor in self.tensors().items():
            tensor.copy_(snapshot["tensors"][name])
        if snapshot["scaler"]:
            self.scaler.load_state_dict(snapshot["scaler"])
