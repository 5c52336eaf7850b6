"""The citations that methods and datasets declare."""

from collections.abc import Iterable

from harness.spec.dataset import Dataset, whole_dataset
from harness.spec.method import Method
from harness.spec.run import StoredSpec


def citations_of(specs: Iterable[StoredSpec]) -> tuple[str, ...]:
    """The methods come first, each with those that it is derived from. The demo's stand-ins are nobody's dataset."""
    of_methods = []
    of_datasets = []
    for spec in specs:
        method = Method.known.get(spec.method.name, Method)
        of_methods += [vars(kind).get("citation") for kind in method.__mro__]
        dataset = whole_dataset(spec.dataset)
        if dataset in Dataset.known and not spec.data.startswith("generated"):
            of_datasets.append(Dataset.known[dataset].citation)
    return tuple(dict.fromkeys(filter(None, of_methods + of_datasets)))
