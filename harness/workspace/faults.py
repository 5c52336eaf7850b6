"""What can be seen to be wrong with a run from its own files, before anything is scored. None of its code is run."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness.base.errors import Damaged, InputError
from harness.base.files import digest
from harness.spec.dataset import Dataset, whole_dataset
from harness.spec.method import Method
from harness.spec.run import RunSpec, StoredSpec, group_name
from harness.workspace.answer_key import read_key
from harness.workspace.checksums import damaged_files, read_archive, read_weights
from harness.workspace.portable import portable_spec
from harness.workspace.requests import read_request
from harness.workspace.run import Run
from harness.workspace.seal import changed_files, changed_scores, read_seal
from harness.workspace.store import Workspace
from harness.workspace.stored_code import code_fault, later_code


def damaged_records(run: Run) -> dict[str, str]:
    """Says, by name, what is wrong with each of the run's JSON files that cannot be read."""
    # Reading a record adds it to `run.problems` if it is damaged.
    run.found_record  # noqa: B018
    run.status()
    run.history()
    run.environments()
    run.scores_by_identity()
    read_seal(run)
    read_key(run)
    later_code(run)
    return {file.name: problem for file, problem in run.problems.items() if file.parent == run.folder}


def faults_in_files(run: Run) -> list[str]:
    """Each is a sentence. A damaged record is named alone, as all that is compared with it would differ too."""
    if damaged := damaged_records(run):
        return [f"{name} {problem}." for name, problem in damaged.items()]
    return [*_in_state(run), *_in_spec(run), *_in_seal(run), *_in_arrays(run), *_in_code(run)]


def broken_files(run: Run) -> list[str]:
    """Names the files that a whole copy of the same training would mend."""
    names = {*damaged_records(run), *(file.name for file in damaged_files(run))}
    if run.found_record and run.result():
        if seal := read_seal(run):
            names.update(changed_files(run, seal))
        if code_fault(run):
            names.add(run.code_folder.name)
    return sorted(names)


def edited_requests(workspace: Workspace) -> dict[Path, str]:
    """A request's file is named by the digest of all that it says but its time. Format 1 named them otherwise."""
    edited = {}
    for file in workspace.root.glob("requests/[!.]*.json"):
        if read_request(workspace, file):
            stored = json.loads(file.read_bytes())
            timeless = stored | dict.fromkeys(stored.keys() & {"given", "asked"}, 0)
            if stored["format"] > 1 and digest(timeless) != file.stem:
                edited[file] = "was changed or renamed after it was written"
    return edited


def is_declared(spec: StoredSpec) -> bool:
    """Only a method's own code knows which of its fields enter an id."""
    method = Method.known.get(spec.method.name)
    return (
        method is not None and method.revision == spec.method.revision and whole_dataset(spec.dataset) in Dataset.known
    )


def _in_state(run: Run) -> Iterator[str]:
    status = run.status()
    if status.state == "lost":
        yield "result.json is missing."
    has_started = bool(run.environments())
    if status.state == "pending" and has_started:
        yield "It was started, and its state.json does not say how it ended."


def _in_spec(run: Run) -> Iterator[str]:
    record = run.record
    spec = record.spec
    starts_from = spec.weights + spec.earlier_group
    group = group_name(spec.method.name, record.slot, spec.method.revision, spec.data, spec.masks, starts_from)
    if group == record.group and is_declared(spec):
        try:
            group = RunSpec.from_stored(spec).group
        except (InputError, TypeError) as error:
            yield f"spec.json is not a spec of its method: {error}"
    if group != record.group:
        yield "spec.json describes another run than its id names."


def _in_code(run: Run) -> Iterator[str]:
    """A run gets its copy when it starts."""
    if (run.code_folder.exists() or run.environments()) and (fault := code_fault(run)):
        yield fault


def _in_seal(run: Run) -> Iterator[str]:
    result = run.result()
    seal = read_seal(run)
    if not (result and seal):
        return
    for name in changed_files(run, seal):
        is_there = (run.folder / name).exists()
        yield f"{name} is damaged, or was changed after the run finished." if is_there else f"{name} is missing."
    if protocols := changed_scores(seal, result.scores):
        yield f"result.json was changed after the run finished, under {' and '.join(protocols)}."


def _in_arrays(run: Run) -> Iterator[str]:
    archives = list(run.checkpoint_files().values())
    if run.features_file.exists() and not read_seal(run):
        archives.append(run.features_file)
    for file in archives:
        try:
            read_archive(file)
        except Damaged:
            yield f"{file.name} is damaged."
    if not run.weights_file.exists():
        return
    try:
        _, record = read_weights(run.weights_file)
    except Damaged:
        yield f"{run.weights_file.name} is damaged."
        return
    if portable_spec(record.spec) != portable_spec(run.record.spec):
        yield f"{run.weights_file.name} has another spec than spec.json."
