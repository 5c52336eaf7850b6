"""The names of the ways to take a step, and the rule by which timing chooses. Nothing here imports torch."""

from collections.abc import Mapping

from harness.base.files import digest
from harness.spec.run import RunSpec

FOLDED = "folded"
COMPILED = "compiled and captured"
CAPTURED = "captured"
EAGER = "eager"
RUNGS = (FOLDED, COMPILED, CAPTURED, EAGER)
STEM_ON_CELLS = "stem_on_cells"
SWITCHES = (STEM_ON_CELLS, "combo_kernels", "coordinate_descent_tuning", "conv_1x1_as_mm")  # ours, then Inductor's


def lost_timing(seconds: Mapping[str, float]) -> str:
    """Says why not to use the folded rung, given a step's seconds on each rung that works. It is empty if that won."""
    below = [rung for rung in RUNGS[1:] if rung in seconds]
    if FOLDED not in seconds or not below or seconds[FOLDED] < seconds[below[0]]:
        return ""
    return f"a step took {1000 * seconds[FOLDED]:.1f} ms, against {1000 * seconds[below[0]]:.1f} ms when {below[0]}"


def timing_name(machine: str, spec: RunSpec) -> str:
    """One timing serves all rows and seeds of a method. A dataset can change its network, and a recipe its shapes."""
    return f"{spec.method.name}-{digest([machine, spec.dataset, spec.recipe.sizes])}"
