"""HIW-Net's own figures: its architecture and its two modules."""

from harness.figures.scene import Drawing, Scene
from harness.figures.schematics import Box, diagram

MODULES = frozendict(interactions="Interaction blocks", expansion="wtDFM")


def _trunk(stages: int) -> dict[str, Box]:
    """No figure skips a stage, since an arrow across the gap would show a link that the model lacks."""
    boxes = {f"backbone.stems.{m}": Box(f"{m.capitalize()} stem") for m in ("visible", "infrared")}
    boxes |= {f"backbone.stages.{n}": Box(f"Stage {n + 1}") for n in range(stages)}
    boxes |= {f"interactions.{n}": Box("TPFI" if n else "Feature interaction", "own") for n in range(stages - 1)}
    return boxes


def architecture(scene: Scene) -> Drawing:
    boxes = _trunk(4)
    boxes |= {
        "expansion": Box("wtDFM", "own"),
        "neck": Box("Pooling and neck", "head"),
        "neck.classifier": Box("Classifier", "head"),
    }
    caption = "HIW-Net for SYSU-MM01. Silhouettes take the same path in a second pass."
    return diagram(scene, boxes, caption, {"backbone": "ResNet-50", **MODULES, "neck": "Neck and classifier"})


def tpfi(scene: Scene) -> Drawing:
    boxes = _trunk(2) | {
        "interactions.0": Box("Interaction: low-order feature"),
        "backbone.stages.1": Box("Stage 2: high-order feature"),
    }
    for terms, title in {"channels": "Channel term", "positions": "Position term"}.items():
        boxes |= {
            f"interactions.1.{terms}.{source}": Box(f"{title}, {order}", "own")
            for source, order in {"input": "low-order", "primitive": "primitive"}.items()
        }
    boxes["interactions.1"] = Box("Sum: TPFI's output", "head")
    caption = "TPFI after stage 2. The stems' output is the primitive feature."
    return diagram(scene, boxes, caption, {"interactions.1": "This TPFI block"})


def wtdfm(scene: Scene) -> Drawing:
    boxes = _trunk(4)
    for branch in range(2):
        for n, kernel in enumerate(getattr(scene.picture.rows[0].method, "kernels", ())):
            boxes[f"expansion.branches.{branch}.wavelets.{n}"] = Box(f"wtDFM: wavelet conv. {kernel} × {kernel}", "own")
        boxes[f"expansion.branches.{branch}.project"] = Box(f"wtDFM: sum, ReLU, 1 × 1 (view {branch + 2})", "own")
    boxes["expansion"] = Box("wtDFM's output: three views", "own")
    boxes["backbone.stages.3"] = Box("Stage 4, on all three views")
    caption = (
        "Each TPFI joins its stage's output (high-order) with that stage's input (low-order) and the stems' output "
        "(primitive). wtDFM then makes two more views of the result."
    )
    return diagram(scene, boxes, caption, MODULES)
