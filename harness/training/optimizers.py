"""A recipe's optimizer, in a form that a CUDA graph can replay."""

from collections import defaultdict
from fnmatch import fnmatchcase

import torch
from torch import nn

from harness.base.errors import require, some
from harness.methods.blocks import batch_norms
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
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=True)
    else:
        kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(groups, betas=recipe.betas, fused=True, capturable=device.type == "cuda")
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state[parameter]  # made now, so that the first step is like every other
            if recipe.optimizer == "sgd":
                state["momentum_buffer"] = torch.zeros_like(parameter)
            else:
                state["step"] = torch.zeros((), device=device)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["exp_avg"] = torch.zeros_like(parameter)
    return optimizer


def share_of_decay_in_momentum(recipe: Recipe) -> float:
    """Gives the share of its weight decay that a first step leaves in a parameter's momentum."""
    return {"sgd": 1, "adam": 1 - recipe.betas[0], "adamw": 0}[recipe.optimizer]


def freeze(network: Network, recipe: Recipe) -> list[nn.Module]:
    """Returns the batch norms that the recipe freezes, whose statistics must stay as they are too."""
    parameters = dict(network.named_parameters())
    _check_patterns(recipe, list(parameters))
    for name, parameter in parameters.items():
        if _is_among(name, recipe.frozen):
            parameter.requires_grad_(False)
    require(any(parameter.requires_grad for parameter in parameters.values()), "The recipe leaves nothing to train.")
    names = {module: name for name, module in network.named_modules()}
    return [norm for norm in batch_norms(network) if _is_among(f"{names[norm]}.weight", recipe.frozen)]


def _grouped(network: Network, recipe: Recipe) -> dict[tuple[float, float], list[nn.Parameter]]:
    """Groups the trained parameters by their share of the learning rate, and their weight decay."""
    heads = [module for module in network.modules() if isinstance(module, Head)]
    in_heads = {id(parameter) for head in heads for parameter in head.parameters()}
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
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


def _check_patterns(recipe: Recipe, names: list[str]) -> None:
    tops = dict.fromkeys(f"{name.partition('.')[0]}.*" for name in names)
    for patterns in (recipe.frozen, *(group.names for group in recipe.parameter_groups)):
        for pattern in patterns.split():
            require(
                any(fnmatchcase(name, pattern) for name in names),
                f"The recipe's pattern {pattern!r} names no parameter. These would: {some(tops, 6)}.",
            )


def _first_group_naming(name: str, recipe: Recipe) -> ParameterGroup | None:
    return next((group for group in recipe.parameter_groups if _is_among(name, group.names)), None)


def _is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
