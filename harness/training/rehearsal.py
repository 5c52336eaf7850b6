"""One step and one embedding of a user's method, so that its mistakes show before a queue starts."""

import torch

from harness.base.errors import require
from harness.data.masks.sources import training_masks
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_pixels
from harness.methods.build import build_network
from harness.methods.network import Terms
from harness.methods.pretrained import load_pretrained
from harness.runtime.precision import computing_in
from harness.spec.run import RunSpec
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch


def rehearse(spec: RunSpec, sources: Sources, device: torch.device) -> set[str]:
    """Returns the names of its loss terms."""
    masks = training_masks(sources, spec.dataset, spec.recipe) if spec.masks else None
    dataset = sources.dataset(spec.dataset)
    images = sources.images(spec.dataset, spec.recipe)
    pretrained = load_pretrained(spec, sources)
    earlier = None
    if spec.earlier:  # it is not trained yet, but it has its layers
        earlier = build_network(spec.earlier, dataset.sizes(spec.trial), torch.device("cpu"), None).state_dict()
    feed, step = assemble(
        spec, dataset, images, masks, device, pretrained=pretrained, earlier_weights=earlier, is_brief=True
    )
    before_epoch(feed, step, spec.seed, 0, is_brief=True)
    next(feed.epoch(spec.seed, 0))
    network = step.network
    name = type(network).__name__
    with torch.no_grad(), computing_in(step.dtype, device):
        for one_pass in step.passes:
            _check_terms(one_pass(step.batch), name)
    step()
    require(
        any(parameter.grad is not None for parameter in step.trained),
        f"No loss of {name} depends on a parameter that is trained.",
    )
    network.eval()
    widths = {embed_pixels(network, step.batch.pixels[:3], infrared, step.dtype).shape[1] for infrared in (False, True)}
    require(len(widths) == 1, f"{name}.embed must give both modalities one shape, not the widths {sorted(widths)}.")
    return set(step.names[1:])


def _check_terms(terms: Terms, name: str) -> None:
    require(isinstance(terms, dict) and bool(terms), f"{name}.loss_terms must return a dict of losses by name.")
    for term, value in terms.items():
        is_scalar = getattr(value, "shape", None) == ()
        described = f"the shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)
        require(is_scalar, f"{name}'s loss {term!r} must be a scalar tensor, not {described}.")
