"""HIW-Net (its Figure 4): DEEN's skeleton with TPFI and wtDFM, and a second pass on silhouettes."""

from contextlib import nullcontext
from functools import partial

from torch import Tensor
from torch.nn.functional import normalize

from harness.methods.blocks import running_statistics_frozen
from harness.methods.deen.skeleton import Skeleton
from harness.methods.hiw import HIW
from harness.methods.hiw.interaction import Interaction
from harness.methods.hiw.wavelet import WtDFM
from harness.methods.network import Batch, Compiler, Pass, Terms
from harness.spec.method import Setup


class HIWNetwork(Skeleton):
    method: HIW

    def __init__(self, method: HIW, setup: Setup) -> None:
        interaction = partial(Interaction, setup, with_primitive=method.interaction == "tpfi")
        wtdfm = partial(WtDFM, kernels=method.kernels, levels=method.wavelet_levels)
        super().__init__(
            method, setup, interaction if method.interaction != "none" else None, wtdfm if method.wtdfm else None
        )

    def shape_terms(self, batch: Batch) -> Terms:
        return {f"shape_{name}": term for name, term in self.terms_on(batch.shapes(), batch).items()}

    def passes(self, compile: Compiler | None = None) -> list[Pass]:
        """Eq. 13 on the images, then Eq. 14 on their silhouettes."""
        on_shapes = compile(self.shape_terms) if compile else self.shape_terms

        def shape_pass(batch: Batch) -> Terms:
            with nullcontext() if self.method.shape_updates_norms else running_statistics_frozen(self):
                return on_shapes(batch)

        passes = super().passes(compile)
        if self.method.shape:
            passes.append(shape_pass)
        return passes

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return normalize(self.flip_averaged(images, infrared), dim=2).flatten(1)
