"""The digests of a run's parts, taken as it finishes. They show any later edit, but anyone can take them again."""

from collections.abc import Mapping

from harness.base.files import digest, file_digest
from harness.base.serialisation import encode
from harness.spec.run import changed_fields
from harness.workspace.portable import portable_environment, portable_spec
from harness.workspace.records import FORMAT, Record, Scores
from harness.workspace.run import Run

SEAL = "seal.json"


class Seal(Record, frozen=True, kw_only=True):
    """seal.json"""

    format: int = FORMAT
    files: dict[str, str]  # by name
    scores: dict[str, str]  # by protocol


def read_seal(run: Run) -> Seal | None:
    """Runs of formats 1 and 2 have none."""
    return run.problems.read(run.folder / SEAL, Seal)


def write_seal(run: Run, scores: Mapping[str, Scores]) -> None:
    run.write("seal", Seal(files=_file_digests(run), scores=_score_digests(scores)))


def seal_more_scores(run: Run, scores: Mapping[str, Scores]) -> None:
    """What was sealed before stays as it was, so that this hides no edit."""
    if seal := read_seal(run):
        run.write("seal", Seal(files=seal.files, scores=seal.scores | _score_digests(scores)))


def changed_files(run: Run, seal: Seal) -> list[str]:
    present = _file_digests(run)
    return [name for name, sealed in seal.files.items() if present.get(name) != sealed]


def changed_scores(seal: Seal, scores: Mapping[str, Scores]) -> list[str]:
    return [name for name, present in _score_digests(scores).items() if seal.scores.get(name, present) != present]


def _file_digests(run: Run) -> dict[str, str]:
    """They leave out what a bundle does, so they hold there too."""
    record = run.record
    spec = portable_spec(record.spec)
    # A later release may add fields, so those that say nothing are left out.
    described = {name: value for name, value in encode(spec).items() if value} | {"recipe": changed_fields(spec.recipe)}
    digests = {
        "spec.json": digest([record.slot, record.label, described]),
        "environment.json": digest([encode(portable_environment(entry)) for entry in run.environments()]),
    }
    for file in (run.folder / "history.json", run.folder / "people.json", run.features_file):
        if file.exists():
            digests[file.name] = file_digest(file)
    return digests


def _score_digests(scores: Mapping[str, Scores]) -> dict[str, str]:
    return {protocol: digest(encode(values)) for protocol, values in scores.items()}
