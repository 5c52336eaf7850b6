"""A recipe's optimizer, in a form that a CUDA graph can replay."""

from collections import defaultdict
from fnmatch import fnmatchcase

import torch
from torch import nn

from harness.base.errors import require, some
from harness.methods.network import Head, Network
from harness.spec.recipe import Recipe

MOMENTUM = "momentum."
# What comes before a parameter's name in a checkpoint, for each of an optimizer's tensors.
PREFIXES = {"momentum_buffer": MOMENTUM, "exp_avg": MOMENTUM, "exp_avg_sq": "variance.", "step": "steps."}


def make_optimizer(network: Network, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    # A learning rate is a tensor because a float would be frozen into a captured graph.
    groups = [
        {"params": members, "factor": factor, "weight_decay": decay, "lr": torch.zeros((), device=device)}
        for (factor, decay), members in sorted(_grouped(network, recipe).items(), reverse=True)
    ]
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "adamw":
        optimizer = torch.optim.AdamW(groups, betas=recipe.betas, fused=True, capturable=device.type == "cuda")
    else:
        optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=True)
    for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
        state = optimizer.state[parameter]  # made now, so that the first step is like every other
        if recipe.optimizer == "adamw":
            state |= {"step": torch.zeros((), device=device), "exp_avg_sq": torch.zeros_like(parameter)}
        state["exp_avg" if recipe.optimizer == "adamw" else "momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _grouped(network: Network, recipe: Recipe) -> dict[tuple[float, float], list[nn.Parameter]]:
    """By their share of the learning rate, and their weight decay."""
    in_heads = {id(p) for module in network.modules() if isinstance(module, Head) for p in module.parameters()}
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    for pattern in (pattern for group in recipe.parameter_groups for pattern in group.names.split()):
        tops = dict.fromkeys(f"{name.partition('.')[0]}.*" for name in trained)
        require(
            any(fnmatchcase(name, pattern) for name in trained),
            f"The parameter group {pattern!r} names no trained parameter. These would: {some(tops, 6)}.",
        )
    found = defaultdict(list)
    for name, parameter in trained.items():
        own = (g for g in recipe.parameter_groups if any(fnmatchcase(name, pattern) for pattern in g.names.split()))
        _, factor, decay = next(own, ("", None, None))
        usual = 1.0 if id(parameter) in in_heads else recipe.backbone_rate_factor
        found[usual if factor is None else factor, recipe.weight_decay if decay is None else decay].append(parameter)
    return found
