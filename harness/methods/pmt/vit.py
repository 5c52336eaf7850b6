"""ViT-B/16 on overlapping patches, under timm's names. A head is `backbone_width` wide, and all blocks count."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from harness.base.errors import InputError
from harness.spec.method import Released, Setup

HEADS, PATCH, STRIDE = 12, 16, 12
DROPOUT, DROP_PATH = 0.03, 0.1
HUB_RENAMES = (
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^vit\.(embeddings\.)?", ""),
    (r"encoder\.layer", "blocks"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("layernorm", "norm"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)


class Block(nn.Module):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.mlp = nn.Sequential(
            OrderedDict[str, nn.Module](
                fc1=nn.Linear(width, 4 * width),
                gelu=nn.GELU(),
                drop=nn.Dropout(DROPOUT),
                fc2=nn.Linear(4 * width, width),
            )
        )
        self.dropout = nn.Dropout(DROPOUT)
        self.drop_path = nn.Dropout(drop_path)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(*heads.unbind(0)).transpose(1, 2).flatten(2)
        tokens = tokens + self.dropped(self.attn["proj"](attended))
        return tokens + self.dropped(self.mlp(self.norm2(tokens)))

    def dropped(self, branch: Tensor) -> Tensor:
        return self.dropout(branch) * self.drop_path(branch.new_ones(len(branch), 1, 1))


class ViT(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        recipe = setup.recipe
        self.width = HEADS * recipe.backbone_width
        depth = sum(recipe.backbone_blocks)
        grid = [(side - PATCH) // STRIDE + 1 for side in (recipe.image_height, recipe.image_width)]
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, self.width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + grid[0] * grid[1], self.width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, self.width, PATCH, STRIDE)})
        self.blocks = nn.Sequential(*(Block(self.width, DROP_PATH * n / (depth - 1)) for n in range(depth)))
        self.dropout = nn.Dropout(DROPOUT)
        self.norm = nn.LayerNorm(self.width)
        if setup.pretrained:
            try:
                self.load_state_dict(_fitted(setup.pretrained, grid))
            except (KeyError, RuntimeError) as error:
                raise InputError(f"{recipe.backbone or 'ResNet-50'} is not PMT's ViT-B/16: {error!s:.200}") from error

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](images).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(len(images), -1, -1), patches], dim=1) + self.pos_embed
        return self.norm(self.blocks(self.dropout(tokens))[:, 0])


def _fitted(pretrained: dict[str, Tensor], grid: list[int]) -> dict[str, Tensor]:
    """Takes weights under the hub's names or timm's to ours, and stretches the positions over our grid."""
    our_name = Released("ViT-B/16", HUB_RENAMES).our_name
    renamed = {our_name(name): value for name, value in pretrained.items()}
    weights = {name: value for name, value in renamed.items() if not name.startswith(("classifier.", "head."))}
    for name in list(weights):
        if ".query." in name:
            parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
            weights[name.replace("query", "qkv")] = torch.cat(parts)
    token = weights["pos_embed"][:, :1]
    square = weights["pos_embed"][:, 1:].mT
    stretched = interpolate(square.unflatten(2, (round(square.shape[2] ** 0.5), -1)), grid, mode="bilinear")
    return weights | {"pos_embed": torch.cat([token, stretched.flatten(2).mT], dim=1)}
