"""One step and one embedding of a user's method, so that its mistakes show before a queue starts."""

import torch
from torch import Tensor

from harness.base.errors import require, some
from harness.data.masks.sources import training_masks
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_pixels
from harness.methods.build import build_network
from harness.methods.network import Network, Terms
from harness.methods.pretrained import load_pretrained
from harness.runtime.precision import computing_in
from harness.spec.run import RunSpec
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch

FARTHEST_COPY = 0.01  # between two unit features of one image, whose rounding to fp16 is a twentieth of that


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
    network = step.network
    name = type(network).__name__
    as_built = {place: tensor.clone() for place, tensor in _unsaved_tensors(network).items()}
    before_epoch(feed, step, spec.seed, 0, is_brief=True)
    next(feed.epoch(spec.seed, 0))
    with torch.no_grad(), computing_in(step.dtype, device):
        for one_pass in step.passes:
            _check_terms(one_pass(step.batch), name)
    step()
    require(
        any(parameter.grad is not None for parameter in step.trained),
        f"No loss of {name} depends on a parameter that is trained.",
    )
    unsaved = _unsaved_tensors(network)
    changed = [place for place in as_built if place in unsaved and not _is_same(unsaved[place], as_built[place])]
    require(
        not changed,
        f"{name} changes {some(changed)} in training, and a checkpoint would not hold that, so a resumed run would "
        "differ. Make it a buffer, with register_buffer.",
    )
    network.eval()
    widths = {embed_pixels(network, step.batch.pixels[:3], infrared, step.dtype).shape[1] for infrared in (False, True)}
    require(len(widths) == 1, f"{name}.embed must give both modalities one shape, not the widths {sorted(widths)}.")
    _check_independent(network, step.batch.pixels[:4], name)
    return set(step.names[1:])


def _unsaved_tensors(network: Network) -> dict[str, Tensor]:
    """Finds those that are neither parameters nor buffers."""
    return {
        f"{prefix}.{name}".removeprefix("."): value
        for prefix, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }


def _is_same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.cpu().nan_to_num(), other.cpu().nan_to_num())


@torch.no_grad()
def _check_independent(network: Network, pixels: Tensor, name: str) -> None:
    """It spoils the weights: pretrained stems start alike, which would hide an image that takes the wrong one."""
    generator = torch.Generator(pixels.device).manual_seed(0)
    for parameter in network.parameters():
        if parameter.is_floating_point():
            parameter.mul_(torch.empty_like(parameter).normal_(1, 0.2, generator=generator))
    moved = [3, 3, 0, 0]  # to the other half of a batch, and into other company
    for infrared in (False, True):
        due = embed_pixels(network, pixels, infrared)[moved].float()
        distances = (embed_pixels(network, pixels[moved], infrared) - due).norm(dim=1)
        require(
            not (distances > FARTHEST_COPY).any(),
            f"{name}.embed gives one image different features, by its batch or by chance, so its scores would be "
            "wrong. Pass `infrared` on, as in self.backbone(images, infrared), and use no statistic of the batch.",
        )


def _check_terms(terms: Terms, name: str) -> None:
    require(isinstance(terms, dict) and bool(terms), f"{name}.loss_terms must return a dict of losses by name.")
    for term, value in terms.items():
        is_scalar = getattr(value, "shape", None) == ()
        described = f"the shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)
        require(is_scalar, f"{name}'s loss {term!r} must be a scalar tensor, not {described}.")
