"""`verify`, `bundle` and `merge`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.base.console import disk_size, plural, say
from harness.base.errors import Damaged, require, some
from harness.cli.options import REPORTING, Options, command
from harness.cli.output import warn_of_problems
from harness.planning.plugins import load_plugins
from harness.workspace.store import Workspace
lazy from harness.workflow import bundle as bundling
lazy from harness.workflow import verify as verifying
lazy from harness.workspace.bundle_file import opened_bundle
lazy from harness.workspace.faults import faults_in_files
lazy from harness.workspace.merge import merge as merge_into

WITH_DATA = "workspace plugin data_root dataset"


def _verifier(
    options: Options, workspace: Workspace, *, embeds: bool = False, every_protocol: bool = False
) -> verifying.Verifier:
    load_plugins(options.plugins)
    return verifying.Verifier(workspace, options.sources, embeds=embeds, every_protocol=every_protocol)


@command(WITH_DATA)
def verify(
    options: Options,
    what: Annotated[str, Argument(help="A target, a run's id, or a bundle. Default: the whole workspace.")] = "",
    every_protocol: Annotated[
        bool, Option("--every-protocol", help="Also score again under the protocols that no table shows.")
    ] = False,
) -> None:
    """Score runs again from their features, and check their specs and code. With the data, embed a sample again."""
    is_bundle = what.endswith(".zip") or Path(what).is_file()
    try:
        with _opened(Path(what) if is_bundle else options.opened_workspace.root, options) as workspace:
            verifier = _verifier(options, workspace, embeds=True, every_protocol=every_protocol)
            if is_bundle or not what:
                verification = verifying.verify(workspace, verifier)
            elif "-" in what and any(run.id.startswith(what) for run in workspace.runs()):
                runs = verifying.verify_runs([workspace.find_run(what)], verifier)
                verification = verifying.Verification(runs, [])
            else:
                artifacts = bundling.stored_artifacts(workspace, options.catalog, what)
                verification = verifying.verify(workspace, verifier, artifacts)
    except Damaged as error:
        print(f"Failed: {error}")
        raise typer.Exit(1) from None
    _conclude(verification)


def _conclude(verification: verifying.Verification) -> None:
    faults = verification.faults()
    for fault in faults:
        print(f"Failed: {fault}")
    for text, names in verification.unchecked().items():
        print(f"Not checked, for {names[0] if len(names) == 1 else plural(len(names), 'run')}: {text}")
    passed = [findings for findings in verification.runs.values() if not findings.faults]
    scored = sum(findings.is_scored for findings in passed)
    embedded = sum(findings.is_embedded for findings in passed)
    print(
        f"{plural(len(verification.runs), 'run')}: {scored:,} scored again and agreed, {embedded:,} also embedded "
        f"again, {len(verification.failed):,} failed."
    )
    print(verifying.CANNOT_PROVE if scored else "No score was verified.")
    if faults or not scored:
        raise typer.Exit(1)


@command(WITH_DATA)
def bundle(
    options: Options,
    target: Annotated[str, Argument(help="A table such as mine/table1, a paper such as mine, or all.")],
    file: Annotated[Path, Argument(help="The .zip file to write.")],
    with_weights: Annotated[bool, Option("--with-weights", help="Add each run's final weights.")] = False,
    with_paths: Annotated[bool, Option("--with-paths", help="Allow your home folder in your code and text.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write one file to publish, which a stranger can verify, merge and add seeds to."""
    require(file.suffix == ".zip", f"The name of {file} must end in .zip.")
    require(overwrite or not file.exists(), f"{file} exists. Choose another name, or add --overwrite.")
    workspace = options.opened_workspace
    artifacts = bundling.stored_artifacts(workspace, options.catalog, target)
    verifier = _verifier(options, workspace)
    runs = bundling.bundle(verifier, artifacts, file, with_weights=with_weights, with_paths=with_paths)
    print(f"Wrote {file}: {plural(runs, 'run')} of {some(sorted(artifacts))}, in {disk_size(file.stat().st_size)}.")


@command(f"{REPORTING} {WITH_DATA}")
def merge(
    options: Options,
    others: Annotated[list[Path], Argument(help="Bundles, or workspaces filled elsewhere.")],
    trust: Annotated[bool, Option("--trust", help="Take runs without scoring them again.")] = False,
) -> None:
    """Verify the runs of bundles or other workspaces, and copy them into this one."""
    refused = 0
    for path in others:
        with _opened(path, options) as other:
            intake = verifying.Intake(_verifier(options, other))
            merged = merge_into(options.opened_workspace, other, faults_in_files if trust else intake.faults_of)
        print(f"{path}: " + ", ".join(f"{count} {what}" for what, count in merged.counts.items()))
        if intake.unscored:
            merged.warnings.append(
                f"{plural(intake.unscored, 'run')} of an earlier format could not be scored again. `verify` does that "
                "with --data-root, or a manifest as --dataset."
            )
        for warning in merged.warnings:
            say(f"Warning: {path}: {warning}")
        refused += merged.counts["refused"]
    _, index = options.reporter.render()
    warn_of_problems(options.opened_workspace)
    print(f"Report: {index}")
    if refused:
        raise typer.Exit(1)


@contextmanager
def _opened(path: Path, options: Options) -> Iterator[Workspace]:
    """Opens a bundle, or a workspace's folder."""
    if path.is_file():
        with opened_bundle(path, options.opened_workspace) as workspace:
            yield workspace
    else:
        workspace = Workspace(path)
        require(workspace.exists, f"{path} is neither a bundle nor a workspace. Check the path.")
        yield workspace
