"""SSRL's own figures: its architecture, and what IAL and ISL do."""

import torch
from torch.nn.functional import normalize

from harness.figures.scene import Drawing, Scene
from harness.figures.schematics import Box, diagram
from harness.figures.sketches import PROJECTED, embeddings, join_identities, join_own_centres, scatter
from harness.methods.ssrl.losses import inter_class_separation, intra_class_aggregation

KINDS = {"specific, visible": "o", "specific, infrared": "^", "shared, visible": "s", "shared, infrared": "D"}


def _by_branch(scene: Scene) -> dict[str, torch.Tensor]:
    """SSRL's features as (4 kinds, identities, images, stripes, width), each stripe at unit length."""
    stripes = getattr(scene.specs[scene.picture.rows[0].label].method, "stripes", 1)
    return {
        when: normalize(features.unflatten(3, (2, stripes, -1)).movedim(3, 0).flatten(0, 1), dim=-1)
        for when, features in embeddings(scene).items()
    }


def aggregation(scene: Scene) -> Drawing:
    features = _by_branch(scene)
    losses = {when: float(intra_class_aggregation(f.mean(dim=2), over_people="mean")) for when, f in features.items()}
    caption = f"{PROJECTED} Lines join a person's four centres, which IAL pulls together."
    return Drawing(scatter(features, KINDS, join_own_centres), caption, {"IAL loss on these people": losses})


def separation(scene: Scene) -> Drawing:
    features = _by_branch(scene)
    margin = getattr(scene.specs[scene.picture.rows[0].label].method, "isl_margin", 0.0)
    losses = {
        when: float(inter_class_separation(f.mean(dim=2), margin=margin, cos="distance"))
        for when, f in features.items()
    }
    caption = f"{PROJECTED} Stars are the people's centres, which ISL pushes apart."
    return Drawing(scatter(features, KINDS, join_identities), caption, {"ISL loss on these people": losses})


def architecture(scene: Scene) -> Drawing:
    boxes = {}
    for trunk, title in {"visible": "Visible", "infrared": "Infrared", "shared": "Gray and infrared"}.items():
        boxes[f"trunks.{trunk}.stem"] = Box(f"{title}: stem")
        boxes |= {f"trunks.{trunk}.stages.{n}": Box(f"Stage {n + 1}") for n in range(4)}
    boxes |= {f"heads.{branch}": Box(f"{branch.capitalize()} stripe heads", "own") for branch in ("specific", "shared")}
    boxes |= {
        f"classifiers.{name}": Box(f"{name.capitalize()} classifiers", "head")
        for name in ("specific", "fused", "shared")
    }
    caption = "Three ResNet-50s, max-pooled into six stripes. HCT, IAL and ISL act on the heads' outputs."
    return diagram(
        scene, boxes, caption, {"trunks": "Three ResNet-50s", "heads": "Stripe heads", "classifiers": "Classifiers"}
    )
