"""AGW: non-local attention, generalised-mean pooling and the weighted regularised triplet loss."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from harness.methods.agw import AGW
from harness.methods.blocks import Neck, TwoStreamResNet, generalised_mean, linear_attention, silent_projection, widths
from harness.methods.losses import weighted_triplet_gaps
from harness.methods.network import Batch, Network, Terms, in_fp32
from harness.spec.method import Setup

NON_LOCAL_BLOCKS = (0, 2, 3, 0)  # how many of each stage's last blocks are followed by one


class Fp32Convolution(nn.Conv2d):
    """The attention's output can be a ten-thousandth of this layer's bias, and half precision would round it away."""

    def forward(self, maps: Tensor) -> Tensor:
        with in_fp32(maps):
            return super().forward(maps.float())


class NonLocal(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv2d(width, 1, 1) for _ in range(3))
        self.project = silent_projection(1, width, Fp32Convolution)

    def forward(self, maps: Tensor) -> Tensor:
        queries = self.query(maps)
        mixed = linear_attention(queries.flatten(2), self.key(maps).flatten(2), self.value(maps).flatten(2))
        return maps + self.project(mixed.view(queries.shape)).to(maps.dtype)


class AGWNetwork(Network):
    def __init__(self, method: AGW, setup: Setup) -> None:
        super().__init__()
        self.power = method.pooling_power
        self.backbone = TwoStreamResNet(setup)
        for stage, count, width in zip(self.backbone.stages, NON_LOCAL_BLOCKS, widths(setup)[1:], strict=True):
            assert isinstance(stage, nn.Sequential)
            for index in range(max(0, len(stage) - count), len(stage)):
                stage[index] = nn.Sequential(stage[index], NonLocal(width))
        self.neck = Neck(self.backbone.width, setup.classes)

    def pooled(self, images: Tensor, infrared: bool | None = None) -> Tensor:
        return generalised_mean(self.backbone(images, infrared), self.power)

    def loss_terms(self, batch: Batch) -> Terms:
        pooled = self.pooled(batch.images())
        return {
            "identity": self.neck.identity_loss(pooled, batch.labels),
            "triplet": softplus(weighted_triplet_gaps(pooled, batch.labels)).mean(),
        }

    def embed(self, images: Tensor, infrared: bool) -> Tensor:
        return self.neck(self.pooled(images, infrared))
