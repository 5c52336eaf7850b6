"""The network that DEEN and HIW-Net share: interaction after each stage but the last, then expansion to three views."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from harness.methods.blocks import Neck, TwoStreamResNet, widths
from harness.methods.deen import DEEN
from harness.methods.deen.losses import centre_guided_pair_mining, orthogonality
from harness.methods.losses import batch_hard_triplet, centres
from harness.methods.network import Batch, Network, Terms, in_fp32
from harness.spec.method import Setup


class Skeleton(Network):
    def __init__(
        self,
        method: DEEN,
        setup: Setup,
        interaction: Callable[[int], nn.Module] | None,
        expansion: Callable[[int], nn.Module] | None,
    ) -> None:
        """`interaction` builds a module from the stage's index, and `expansion` from the width."""
        super().__init__()
        self.method = method
        stage_count = 3 if setup.dataset == "regdb" else 4
        self.backbone = TwoStreamResNet(setup, stage_count)
        self.interactions = nn.ModuleList(map(interaction, range(stage_count - 1)) if interaction else [])
        self.expansion = expansion(widths(setup)[stage_count - 1]) if expansion else None
        self.view_count = 3 if expansion else 1
        self.neck = Neck(self.backbone.width, setup.classes)

    def pooled(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        """(views * N, width): the images' own features, then each generated branch's."""
        maps = primitive = self.backbone.primitive(images, infrared)
        *early, last = self.backbone.stages
        for index, stage in enumerate(early):
            maps = self.interactions[index](stage(maps), maps, primitive) if self.interactions else stage(maps)
        if self.expansion is not None:
            maps = self.expansion(maps)
        return last(maps).mean(dim=(2, 3), dtype=torch.float32)

    def loss_terms(self, batch: Batch) -> Terms:
        return self.terms_on(batch.images(), batch)

    def terms_on(self, images: Tensor, batch: Batch) -> Terms:
        method = self.method
        pooled = self.pooled(images)
        labels = batch.labels.repeat(self.view_count)
        positives = None
        if method.triplet_positives == "cross-modality":
            modality = torch.arange(len(labels), device=labels.device) // (len(images) // 2) % 2
            positives = modality[:, None] != modality[None, :]
        terms = {
            "identity": self.neck.identity_loss(pooled, labels),
            "triplet": batch_hard_triplet(pooled, labels, margin=method.triplet_margin, positives=positives),
        }
        if self.expansion is None:
            return terms
        printed = method.branch_losses == "printed"
        with in_fp32(pooled):
            views = pooled.chunk(3)
            original, *generated = [centres(view, batch.people) for view in views]
            mined = [
                centre_guided_pair_mining(original, g, margin=method.cpm_margin, printed=printed) for g in generated
            ]
            terms["cpm"] = mined[0] + mined[1]
            terms["orthogonality"] = orthogonality(views[1], views[2], printed=printed)
        return terms

    def flip_averaged(self, images: Tensor, infrared: bool) -> Tensor:
        """(N, 2 * views, width): each view before and after the neck, at unit length, averaged with its flip's."""

        def unit_features(seen: Tensor) -> Tensor:
            pooled = self.pooled(seen, infrared)
            return normalize(torch.cat([pooled, self.neck(pooled)]), dim=1).unflatten(0, (-1, len(seen)))

        return ((unit_features(images) + unit_features(images.flip(3))) / 2).transpose(0, 1)
