"""A recipe's optimizer, in a form that a CUDA graph can replay."""

from collections import defaultdict
from fnmatch import fnmatchcase

import torch
from torch import nn

from harness.base.errors import require, some
from harness.methods.network import Head, Network
from harness.spec.recipe import ParameterGroup, Recipe

MOMENTUM = "momentum."
# What comes before a parameter's name in a checkpoint, for each of an optimizer's tensors.
PREFIXES = frozendict(momentum_buffer=MOMENTUM, exp_avg=MOMENTUM, exp_avg_sq="variance.", step="steps.")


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
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state[parameter]  # made now, so that the first step is like every other
            if recipe.optimizer == "adamw":
                state["step"] = torch.zeros((), device=device)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["exp_avg"] = torch.zeros_like(parameter)
            else:
                state["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _grouped(network: Network, recipe: Recipe) -> dict[tuple[float, float], list[nn.Parameter]]:
    """Groups the trained parameters by their share of the learning rate, and their weight decay."""
    heads = [module for module in network.modules() if isinstance(module, Head)]
    in_heads = {id(parameter) for head in heads for parameter in head.parameters()}
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    _check_patterns(recipe, list(trained))
    members = defaultdict(list)
    for name, parameter in trained.items():
        factor = 1.0 if id(parameter) in in_heads else recipe.backbone_rate_factor
        decay = recipe.weight_decay
        if group := _first_group_naming(name, recipe):
            if group.rate_factor is not None:
                factor = group.rate_factor
            if group.weight_decay is not None:
                decay = group.weight_decay
        members[factor, decay].append(parameter)
    return members


def _check_patterns(recipe: Recipe, trained: list[str]) -> None:
    tops = dict.fromkeys(f"{name.partition('.')[0]}.*" for name in trained)
    for group in recipe.parameter_groups:
        for pattern in group.names.split():
            require(
                any(fnmatchcase(name, pattern) for name in trained),
                f"The parameter group {pattern!r} names no trained parameter. These would: {some(tops, 6)}.",
            )


def _first_group_naming(name: str, recipe: Recipe) -> ParameterGroup | None:
    for group in recipe.parameter_groups:
        if any(fnmatchcase(name, pattern) for pattern in group.names.split()):
            return group
    return None
