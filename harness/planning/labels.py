"""A run's label, which is its title on its page and its name in MLflow."""

import re

from harness.spec.artifacts import Declared
from harness.spec.dataset import dataset_named, is_validation, whole_dataset
from harness.spec.method import Method
from harness.spec.run import RunSpec, changed_fields


def run_label(artifact: Declared, row: str, spec: RunSpec) -> str:
    parts = [f"{artifact.id} {row}"]
    parts += [f"reading {name}" for name in _readings_followed(spec.method)]
    if artifact.datasets != (spec.dataset,):
        parts.append(whole_dataset(spec.dataset))
    if is_validation(spec.dataset):
        parts.append("validation")
    if dataset_named(spec.dataset).trials > 1 and (spec.trial > 1 or not artifact.first_trial_only):
        parts.append(f"trial {spec.trial}")
    if spec.seed:
        parts.append(f"seed {spec.seed}")
    return ", ".join(parts)


def readings_in(label: str) -> list[str]:
    """The label is where a run keeps them, so that they are known without its method's code."""
    return re.findall(r", reading ([^,]+)", label)


def _readings_followed(method: Method) -> list[str]:
    """The method decides, and not the command: a row that a reading leaves alone keeps its ordinary run."""
    switched = changed_fields(method).keys() - method.idle_fields()
    return [
        reading.name
        for reading in method.readings
        if switched & dict(reading.changes).keys() and method.under(reading.name) == method
    ]
