"""Has Triton turn our own kernels into machine code for a card, with no GPU.

python -m tests.kernels.assemble sm_86 sm_90
"""

import json
import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

# Lazy, since Triton reads TRITON_INTERPRET when it is imported, and the command below unsets that first.
lazy import torch
lazy import triton
lazy from torch import nn
lazy from torchvision.models.resnet import Bottleneck
lazy from triton.backends.compiler import GPUTarget

lazy from harness.kernels import folding, launch

SHARED_BYTES = {86: 101_376, 90: 232_448}  # the most that one program may have


@contextmanager
def recorded_launches():
    """No kernel runs in the block. It yields a list of each one's kernel, arguments and options."""
    launches = []
    with patch(
        "harness.kernels.launch.start", lambda kernel, grid, *given, **named: launches.append((kernel, given, named))
    ):
        yield launches


def assemble(launches, capability, *, every_tile):
    """Specialises each kernel as a real launch would, and returns the distinct pieces of machine code."""
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    assembled = {}
    turns = {}
    for kernel, given, named in launches:
        given = [argument.dtype if isinstance(argument, torch.Tensor) else argument for argument in given]
        tiles = [{}]
        if kernel is launch.searched_product:
            offered = launch.tiles_for(kernel.configs, dict(zip(kernel.arg_names, given, strict=False)))
            kernel = kernel.fn
            tiles = [tile.all_kwargs() for tile in offered]
        if not every_tile:  # each form of a kernel gets one, and they take turns
            form = kernel, tuple(argument is None for argument in given)
            tiles = [tiles[turns.setdefault(form, len(turns)) % len(tiles)]]
        codes = [kernel.warmup(*given, grid=(1,), **named, **tile, **launch.COMPILER_OPTIONS) for tile in tiles]
        assert all(code.asm["cubin"] for code in codes)
        if every_tile or len(tiles[0]) == 0:  # the search passes over a tile that is too large
            assert min(code.metadata.shared for code in codes) <= SHARED_BYTES[capability], kernel
        assembled |= {code.hash: code for code in codes}
    return list(assembled.values())


def launches_of_a_stage():
    """Records every form that a ResNet gives the kernels, in training and in embedding."""
    shortcut = nn.Sequential(nn.Conv2d(256, 512, 1, 2, bias=False), nn.BatchNorm2d(512))
    blocks = [Bottleneck(256, 128, 2, shortcut), Bottleneck(512, 128)]
    maps = torch.zeros(4, 256, 8, 8, dtype=torch.bfloat16)
    with recorded_launches() as launches:
        folding.train_projection(shortcut, maps[:, :, :4, :4], folding.train_chain(blocks, maps)).sum().backward()
        with torch.no_grad():
            folding.embed_chain(blocks, maps)
    return launches


if __name__ == "__main__":
    os.environ.pop("TRITON_INTERPRET", None)
    stage = launches_of_a_stage()
    by_card = {}
    for card in sys.argv[1:]:
        codes = assemble(stage, int(card.removeprefix("sm_")), every_tile=False)
        by_card[card] = {
            "kernels": sorted({code.name for code in codes}),
            "on tensor cores": sorted({code.name for code in codes if "mma" in code.asm["ptx"]}),
        }
    print(json.dumps(by_card))
