"""`bundle`: some artifacts' evidence as one file, with no image and nothing that names this machine's folders."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace as replace_fields
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.base.console import plural, with_progress
from harness.base.errors import InputError, require, some, unknown
from harness.base.files import digest
from harness.base.serialisation import encode
from harness.planning.catalog import Catalog
from harness.spec.artifacts import Picture
from harness.workflow.verify import CANNOT_PROVE, Verifier, verify
from harness.workspace.answer_key import key_file
from harness.workspace.bundle_file import ARRAYS, write_bundle
from harness.workspace.checksums import read_weights, stamped_weights
from harness.workspace.portable import (
    find_home,
    in_context,
    portable_environment,
    portable_record,
    portable_request,
    portable_spec,
    portable_state,
)
from harness.workspace.published import stored_papers, supplied_published
from harness.workspace.records import FORMAT, Marker, SuppliedNumbers
from harness.workspace.requests import Request, all_requests, request_name
from harness.workspace.run import Run
from harness.workspace.seal import SEAL
from harness.workspace.store import Workspace
from harness.workspace.stored_code import DESCRIPTION, repeat_command, stored_files
from reports.credit import SOFTWARE, citations

AS_THEY_ARE = ("history.json", "people.json", "result.json", "carried.json", SEAL, "features.npz")
Contents = Iterator[tuple[str, bytes]]


def stored_artifacts(workspace: Workspace, catalog: Catalog, target: str) -> set[str]:
    """Gives the ids of the stored artifacts that a target names. It needs no plugin, and `all` is every one."""
    stored = {request.artifact.id: request.artifact for request in all_requests(workspace)}
    typed = target.lower().replace("figure", "fig")
    named = {name for name, artifact in stored.items() if typed in ("all", name, artifact.paper, artifact.number)}
    if not named and (declared := catalog.targets().get(typed)):
        named = {entry.artifact.id for entry in declared} & stored.keys()
        require(bool(named), f"Nothing of {target} has been run in {workspace.root}.")
    require(bool(stored), f"Nothing has been run in {workspace.root}. Check --workspace.")
    if not named:
        raise unknown("stored target", target, ["all", *sorted(stored)])
    return named


def bundle(verifier: Verifier, artifacts: Collection[str], file: Path, *, with_weights: bool, with_paths: bool) -> int:
    """Returns the number of its runs. It refuses unless they all pass `verify`."""
    workspace = verifier.workspace
    requests = _requests_for(artifacts, all_requests(workspace))
    verification = verify(workspace, verifier, {request.artifact.id for request in requests})
    if faults := verification.faults():
        raise InputError("\n".join(["Nothing was bundled, because it would fail `verify`.", *faults]))
    groups = {*request.all_groups() for request in requests}
    runs = [run for run in workspace.runs() if run.record.group in groups]
    require(any(run.result() for run in runs), f"No run of {some(sorted(artifacts))} has finished.")

    def contents() -> Contents:
        yield from _records(workspace, requests, runs)
        for run in with_progress(runs, "Bundling"):
            for training in (run, *run.other_trainings()):
                folder = training.folder.relative_to(workspace.root).as_posix()
                for name, content in _files_of(training, verifier, with_weights):
                    yield f"{folder}/{name}", content

    write_bundle(file, contents() if with_paths else _without_home(contents()))
    return len(runs)


def _requests_for(artifacts: Collection[str], stored: Sequence[Request]) -> list[Request]:
    """Their controls come too, since a missed control changes how their verdicts read."""
    chosen = [request for request in stored if request.artifact.id in artifacts]
    judged = {*request.groups for request in chosen if request.setting.is_reproduction}
    controls = [request for request in stored if request.artifact.kind == "control" and judged & request.groups.keys()]
    chosen += [request for request in controls if request not in chosen]

    # Other tables may have asked for more seeds of the same runs. Those count here, and so must be asked for there.
    further = []
    for other in stored:
        if other in chosen:
            continue
        for request in chosen:
            if shared := request.all_groups() & other.seeds.keys():
                seeds = {group: other.seeds[group] for group in sorted(shared)}
                first_seeds = {group: first for group, first in other.first_seeds.items() if group in shared}
                further.append(replace_fields(request, seeds=seeds, first_seeds=first_seeds, is_spare=True))
    return chosen + further


def _records(workspace: Workspace, requests: Sequence[Request], runs: Sequence[Run]) -> Contents:
    yield "workspace.json", _as_json(Marker(FORMAT))
    portable = [replace_fields(portable_request(request), format=FORMAT) for request in requests]
    yield from {f"requests/{request_name(request)}": _as_json(request) for request in portable}.items()
    costs = {request.drawing: request for request in requests if not isinstance(request.artifact, Picture)}
    for key, request in costs.items():
        if record := request.drawing_record(workspace):
            yield f"pictures/{key}/record.json", _as_json(record)

    artifacts = {request.artifact.id: request.artifact for request in requests}
    papers = [stored for stored in stored_papers(workspace) if stored.paper.id in {a.paper for a in artifacts.values()}]
    for stored in papers:
        yield f"papers/{stored.paper.id}.json", _as_json(stored)
    if supplied := [number for number in supplied_published(workspace) if number.artifact in artifacts]:
        numbers = SuppliedNumbers(given=max(request.given for request in requests), numbers=supplied)
        yield f"published/bundled-{digest(encode(numbers))}.json", _as_json(numbers)
    to_cite = citations(requests, runs, [stored.paper for stored in papers])
    yield "README.md", _read_me(requests, runs, to_cite).encode(errors="replace")


def _files_of(run: Run, verifier: Verifier, with_weights: bool) -> Contents:
    yield "spec.json", _as_json(portable_record(run.record))
    yield "state.json", _as_json(portable_state(run.noted()))
    if environments := run.environments():
        yield "environment.json", _as_json([*map(portable_environment, environments)])
    for name, file in (stored_files(run) | {DESCRIPTION: run.code_folder / DESCRIPTION}).items():
        if file.exists():
            yield f"code/{name}", file.read_bytes()
    if not run.result():
        return

    for name in AS_THEY_ARE:
        if (run.folder / name).exists():
            yield name, (run.folder / name).read_bytes()
    key = verifier.key_for(run)
    require(
        key is not None,
        f"{run.id} is of an earlier format, so bundling it needs its data, as --data-root or --dataset.",
    )
    yield key_file(run).name, msgspec.json.encode(key)
    if with_weights and run.weights_file.exists():
        content, record = read_weights(run.weights_file)
        yield (
            run.weights_file.name,
            b"".join(stamped_weights(content, replace(record, spec=portable_spec(record.spec)))),
        )


def _without_home(contents: Contents) -> Contents:
    for name, content in contents:
        if not name.endswith(ARRAYS) and (home := find_home(content.decode(errors="replace"))):
            raise InputError(
                f"Nothing was bundled, because {name} names your home folder: {in_context(home)!r}. If that may be "
                "published, add --with-paths."
            )
        yield name, content


def _as_json(record: object) -> bytes:
    return json.dumps(encode(record), indent=1).encode()


def _read_me(requests: Sequence[Request], runs: Sequence[Run], to_cite: Sequence[str]) -> str:
    titles = {request.artifact.id: request.artifact.title for request in requests}
    finished = [run for run in runs if run.result()]
    lines = [
        "# Results that you can check",
        "",
        f"This bundle holds {plural(len(runs), 'run')}, of which {len(finished)} finished, for:",
        "",
        *(f"- {name}: {title}" for name, title in titles.items()),
        "",
        f"It was made by {SOFTWARE}. With that installed, these commands score every run again from its features, and",
        "write the report. They need no GPU and no images, and run none of the bundle's code.",
        "",
        "    python -m harness verify THIS_FILE.zip",
        "    python -m harness merge THIS_FILE.zip",
        "",
        CANNOT_PROVE,
        "",
        "## Training again",
        "",
        "Each run's page gives its command, in which words in capitals stand for your own files. In a new workspace",
        "it repeats the run. With `--first-seed N --seeds K` it adds seeds.",
    ]
    for run in finished:
        if command := repeat_command(run, Path("workspace/runs", run.id, "code")):
            lines += [
                "",
                "This repeats the first run from its stored code. That runs the code, so read it first.",
                "",
                f"    {command} --workspace again",
            ]
            break
    lines += ["", "## What to cite", "", *(f"- {text}" for text in to_cite), ""]
    return "\n".join(lines)
