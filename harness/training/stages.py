"""The weights that a later stage starts from."""

from pathlib import Path

from safetensors.torch import load
from torch import Tensor

from harness.base.errors import Collapsed, RunFailed
from harness.spec.run import RunSpec
from harness.workspace.checksums import read_weights
from harness.workspace.store import Workspace


def earlier_weights(workspace: Workspace, spec: RunSpec) -> dict[str, Tensor] | None:
    """A stage shares the fate of one before it that did not finish."""
    if not spec.earlier_group:
        return None
    earlier = workspace.run(spec.needed_run)
    state = earlier.status().state
    if state == "collapsed":
        raise Collapsed(f"Its earlier stage, {earlier.id}, collapsed.")
    if state != "finished":
        raise RunFailed(f"It starts from {earlier.id}, whose state is {state}.")
    return weights_in(earlier.weights_file)


def weights_in(file: Path) -> dict[str, Tensor]:
    if not file.exists():
        raise RunFailed(
            f"It starts from {file.parent.name}, whose weights are not here. Delete that run with `clean`, and repeat "
            "the command."
        )
    return load(read_weights(file)[0])
