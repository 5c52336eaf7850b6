"""The one place where faster forms replace plain modules, and the rules for what they can take.

A swap changes a module's class for the length of a step, so weights and their names stay the plain module's. The
rules are applied on each call, and whatever fails one runs as written.
"""

from typing import TypeGuard, cast

import torch
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from harness.kernels import Swap, folding, launch, rewrites
from harness.kernels.folding import Pair
from harness.kernels.reference import EPS
from harness.methods.hiw.interaction import Interaction, Term
from harness.methods.hiw.wavelet import WaveletBranch, WaveletConvolution

PRECISION = torch.float32 if launch.IS_INTERPRETED else torch.bfloat16  # NumPy has no bf16
MOST_ELEMENTS = 2**31 - 2**20  # of a map, so that a ragged tile's offsets fit 32 bits too


def folded(network: nn.Module, dtype: torch.dtype) -> list[Swap]:
    """The list is empty if the kernels can take nothing of it."""
    swaps: list[Swap] = []
    if dtype == PRECISION:
        for module in network.modules():
            if type(module) is nn.Sequential and any(_is_foldable_block(child) for child in module):
                swaps.append((module, FoldedSequential))
            elif type(module) is Interaction and any(_is_foldable_term(term) for term in module.channels.values()):
                swaps.append((module, FoldedInteraction))
    return swaps


def summed_wavelets(network: nn.Module) -> list[Swap]:
    return [(module, SummedWaveletBranch) for module in network.modules() if type(module) is WaveletBranch]


def stems_on_cells(network: nn.Module) -> list[Swap]:
    return [
        (module, StemOnCells)
        for module in network.modules()
        if type(module) is nn.Conv2d and module.in_channels == 3 and _is_ordinary(module, size=7, stride=2)
    ]


class FoldedSequential(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        chain: list[Bottleneck] = []
        for module in self:
            is_foldable = _is_foldable_block(module)
            if not is_foldable or module.downsample is not None:
                maps = _through(chain, maps)
                chain = []
            if is_foldable:
                chain.append(module)
            else:
                maps = module(maps)
        return _through(chain, maps)


class FoldedInteraction(Interaction):
    def with_terms(self, high: Tensor, terms: list[tuple[nn.Module, Tensor]]) -> Tensor:
        total = high
        for term, source in terms:
            if _is_foldable_term(term):
                total = _projected_onto(term.project, term.attended(high, source), total)
            else:
                total = total + term(high, source)
        return total


class SummedWaveletBranch(WaveletBranch):
    def filtered(self, maps: Tensor) -> Tensor:
        wavelets = [wavelet for wavelet in self.wavelets if _is_as_written(wavelet, WaveletConvolution)]
        if len(wavelets) == len(self.wavelets):
            return rewrites.summed_wavelets(wavelets, maps)
        return super().filtered(maps)


class StemOnCells(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2] % 2 or images.shape[3] % 2:
            return super().forward(images)
        return rewrites.stem_on_cells(self, images)


def _through(chain: list[Bottleneck], maps: Tensor) -> Tensor:
    if not chain:
        return maps
    pairs = folding.pairs_of(chain)
    if _fits(pairs, maps):
        if _is_training(pairs):
            return folding.train_chain(chain, maps)
        if _is_embedding(pairs):
            return folding.embed_chain(chain, maps)
    for block in chain:
        maps = block(maps)
    return maps


def _projected_onto(projection: nn.Sequential, maps: Tensor, onto: Tensor) -> Tensor:
    pair = cast(Pair, (projection[0], projection[1]))
    if _fits([pair], maps) and onto.dtype == maps.dtype:
        if _is_training([pair]):
            return folding.train_projection(pair, maps, onto)
        if _is_embedding([pair]):
            return folding.embed_projection(pair, maps, onto)
    return onto + projection(maps)


def _is_training(pairs: list[Pair]) -> bool:
    return all(norm.training for _, norm in pairs)


def _is_embedding(pairs: list[Pair]) -> bool:
    """The folded embedding has no backward pass, and is no operator that torch.compile could take."""
    is_plain_call = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    return is_plain_call and all(not norm.training and norm.running_mean is not None for _, norm in pairs)


def _fits(pairs: list[Pair], maps: Tensor) -> bool:
    widest = max([max(convolution.in_channels, convolution.out_channels) for convolution, _ in pairs])
    positions = maps.numel() // maps.shape[1]
    return maps.dtype == PRECISION and len(maps) > 1 and positions * widest < MOST_ELEMENTS


def _is_foldable_block(block: nn.Module) -> bool:
    if not _is_as_written(block, Bottleneck) or type(block.relu) is not nn.ReLU or type(block.conv2) is not nn.Conv2d:
        return False
    stride = block.conv2.stride[0]
    shortcut = block.downsample
    if shortcut is None:
        has_plain_shortcut = stride == 1
    else:
        is_a_pair = type(shortcut) is nn.Sequential and len(shortcut) == 2
        has_plain_shortcut = is_a_pair and _is_foldable_pair(shortcut[0], shortcut[1], stride=stride)
    return (
        has_plain_shortcut
        and _is_foldable_pair(block.conv1, block.bn1)
        and _is_foldable_pair(block.conv2, block.bn2, size=3, stride=stride)
        and _is_foldable_pair(block.conv3, block.bn3)
        and block.conv2.in_channels == block.conv2.out_channels
    )


def _is_foldable_term(term: nn.Module) -> TypeGuard[Term]:
    return isinstance(term, Term) and _is_as_written(term, type(term)) and _is_foldable_pair(*term.project)


def _is_foldable_pair(convolution: nn.Module, norm: nn.Module, size: int = 1, stride: int = 1) -> bool:
    return (
        _is_as_written(convolution, nn.Conv2d)
        and _is_ordinary(convolution, size, stride)
        and convolution.bias is None
        and convolution.in_channels % launch.WIDTH_STEP == 0
        and convolution.out_channels % launch.WIDTH_STEP == 0
        and _is_as_written(norm, nn.BatchNorm2d)
        and norm.bias is not None
        and norm.bias.dtype == torch.float32
        and norm.eps == EPS
        and norm.momentum is not None
    )


def _is_ordinary(convolution: nn.Conv2d, size: int, stride: int) -> bool:
    return (
        convolution.kernel_size == (size, size)
        and convolution.stride == (stride, stride)
        and convolution.padding == (size // 2, size // 2)
        and convolution.padding_mode == "zeros"
        and convolution.dilation == (1, 1)
        and convolution.groups == 1
    )


def _is_as_written[T: nn.Module](module: nn.Module, kind: type[T]) -> TypeGuard[T]:
    """It must be of exactly this class, with nothing in it that expects to be called."""
    return type(module) is kind and not any(_is_watched(part) for part in module.modules())


def _is_watched(module: nn.Module) -> bool:
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return any(len(table) > 0 for table in hooks) or "forward" in module.__dict__
