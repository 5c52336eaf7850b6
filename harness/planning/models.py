"""Loading a weights file, with the plugins that it needs."""

from collections.abc import Sequence
from pathlib import Path

import torch

from harness.base.errors import InputError
from harness.evaluation.trained import TrainedModel, trained_model
from harness.planning.plugins import load_plugins
from harness.planning.revisions import is_present_code
from harness.spec.run import RunSpec
from harness.workspace.checksums import read_weights


def load_model(file: str | Path, *, device: str = "cpu", plugins: Sequence[str | Path] = ()) -> TrainedModel:
    """Loads a file that `export-weights` wrote. `plugins` are the files that declare a method of your own."""
    content, record = read_weights(Path(file))
    load_plugins([Path(plugin) for plugin in plugins])
    method = RunSpec.from_stored(record.spec).method
    if not is_present_code(method, record):
        raise InputError(
            f"{file} was trained with revision {record.spec.method.revision} of {method.name!r}, and the code is now "
            f"at {method.revision}. Load it with the code that trained it: its run's folder keeps a copy, in code/."
        )
    return trained_model(Path(file), content, record, torch.device(device))
