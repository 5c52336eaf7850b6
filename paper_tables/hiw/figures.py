"""HIW-Net's own figures: its architecture and its two modules."""

from harness.figures.scene import Drawing, Scene
from harness.figures.schematics import Box, diagram

MODULES = frozendict(interactions="Interaction blocks", expansion="wtDFM")


def _stems() -> dict[str, Box]:
    return {f"backbone.stems.{m}": Box(f"{m.capitalize()} stem") for m in ("visible", "infrared")}


def architecture(scene: Scene) -> Drawing:
    boxes = _stems() | {f"backbone.stages.{n}": Box(f"Stage {n + 1}") for n in range(4)}
    boxes |= {f"interactions.{n}": Box("TPFI" if n else "Feature interaction", "own") for n in range(3)}
    boxes |= {
        "expansion": Box("wtDFM", "own"),
        "neck": Box("Pooling and neck", "head"),
        "neck.classifier": Box("Classifier", "head"),
    }
    caption = "HIW-Net for SYSU-MM01. Silhouettes take the same path in a second pass."
    return diagram(scene, boxes, caption, {"backbone": "ResNet-50", **MODULES, "neck": "Neck and classifier"})


def tpfi(scene: Scene) -> Drawing:
    boxes = _stems() | {
        "interactions.0": Box("After stage 1: low-order feature"),
        "backbone.stages.1": Box("Stage 2: high-order feature"),
    }
    for terms, title in {"channels": "Channel term", "positions": "Position term"}.items():
        boxes |= {
            f"interactions.1.{terms}.{source}": Box(f"{title} from the {source}", "own")
            for source in ("input", "primitive")
        }
    boxes["interactions.1"] = Box("Sum: TPFI's output", "head")
    caption = "TPFI after stage 2. The stems' output is the primitive feature."
    return diagram(scene, boxes, caption, {"interactions.1": "This TPFI block"})


def wtdfm(scene: Scene) -> Drawing:
    boxes = _stems() | {
        "backbone.stages.2": Box("Stage 3: deep feature"),
        "interactions.2": Box("TPFI after stage 3", "own"),
    }
    for branch in range(2):
        for n, kernel in enumerate(getattr(scene.picture.rows[0].method, "kernels", ())):
            boxes[f"expansion.branches.{branch}.wavelets.{n}"] = Box(f"wtDFM: wavelet conv. {kernel} × {kernel}", "own")
        boxes[f"expansion.branches.{branch}.project"] = Box(f"wtDFM: sum, ReLU, 1 × 1 (view {branch + 2})", "own")
    boxes["expansion"] = Box("wtDFM's output: three views", "own")
    boxes["backbone.stages.3"] = Box("Stage 4, on all three views")
    caption = "TPFI brings early features back into the deep ones, and wtDFM then makes two more views of them."
    return diagram(scene, boxes, caption, MODULES)
