"""Loading a weights file, with the plugins that it needs."""

from collections.abc import Sequence
from pathlib import Path

import torch

from harness.base.errors import InputError
from harness.evaluation.trained import TrainedModel, trained_model
from harness.planning.plugins import load_plugins
from harness.planning.revisions import REVISED, standing_for
from harness.spec.method import Method
from harness.spec.run import RunSpec
from harness.workspace.checksums import read_weights
from harness.workspace.records import WeightsRecord
from harness.workspace.run import Run


def load_model(file: str | Path, *, device: str = "cpu", plugins: Sequence[str | Path] = ()) -> TrainedModel:
    """Loads a file that `export-weights` wrote. `plugins` are the files that declare a method of your own."""
    content, record = read_weights(Path(file))
    load_plugins([Path(plugin) for plugin in plugins])
    method = RunSpec.from_stored(record.spec).method
    if not is_present_code(method, record, Path(file)):
        raise InputError(
            f"{file} was trained with revision {record.spec.method.revision} of {method.name!r}, and the code is now "
            f"at {method.revision}. Load it with the code that trained it: its run's folder keeps a copy, in code/."
        )
    return trained_model(Path(file), content, record, torch.device(device))


def is_present_code(method: Method, record: WeightsRecord, file: Path) -> bool:
    if record.spec.method.revision == method.revision:
        return True
    revised = REVISED.get(type(method))
    if revised is None or revised.is_pinned:
        return False
    # The weights or the plugin may lie in the run's folder, which knows more than the weights' own record.
    beside = [Run(file.parent), Run(revised.modules.scope.root.parent)]
    runs = [run for run in beside if run.found_record and run.record.spec == record.spec]
    return bool(standing_for(revised, runs)) or revised.code.digest in record.carried_to or revised.trained(record)
