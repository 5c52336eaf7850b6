"""HIW-Net (its Figure 4): DEEN's skeleton with TPFI and wtDFM, and a second pass on silhouettes."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from torch import Tensor
from torch.nn.functional import normalize

from harness.methods.blocks import running_statistics_frozen
from harness.methods.deen.skeleton import Skeleton
from harness.methods.hiw import HIW
from harness.methods.hiw.interaction import Interaction
from harness.methods.hiw.wavelet import WtDFM
from harness.methods.network import Batch, Compiler, Setup, Terms


class HIWNetwork(Skeleton):
    method: HIW

    def __init__(self, method: HIW, setup: Setup) -> None:
        interaction = partial(Interaction, setup, with_primitive=method.interaction == "tpfi")
        wtdfm = partial(WtDFM, kernels=method.kernels, levels=method.wavelet_levels)
        super().__init__(
            method, setup, interaction if method.interaction != "none" else None, wtdfm if method.wtdfm else None
        )

    def loss_terms(self, batch: Batch) -> Terms:
        return self.compiled_loss_terms(lambda function: function)(batch)

    def compiled_loss_terms(self, compile: Compiler) -> Callable[[Batch], Terms]:
        images, shapes, one_pass = compile(Batch.images), compile(Batch.shapes), compile(self.one_pass)

        def both_passes(batch: Batch) -> Terms:
            terms = one_pass(images(batch), batch)  # Eq. 13
            if not self.method.shape:
                return terms
            with nullcontext() if self.method.shape_updates_norms else running_statistics_frozen(self):
                on_shapes = one_pass(shapes(batch), batch)  # Eq. 14
            return terms | {f"shape_{name}": term for name, term in on_shapes.items()}

        return both_passes

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return normalize(self.flip_averaged(images, infrared), dim=2).flatten(1)
