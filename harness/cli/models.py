"""Commands on trained models: `export-weights`, `embed` and `import-checkpoint`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace
from typer import Argument, Option
lazy import numpy as np
lazy import torch

from harness.base.errors import require, unknown
from harness.cli.options import DATA, REPORTING, Options, command
from harness.cli.output import print_pages, warn_of_problems
from harness.data.datasets import SYSU
from harness.spec.dataset import MANIFEST
from harness.spec.method import Method
lazy from harness.data.loose_images import LooseImage, images_under
lazy from harness.evaluation.feature_files import write_features
lazy from harness.execution import released
lazy from harness.planning.models import load_model
lazy from harness.runtime.gpus import usable_devices
lazy from harness.tracking.mirror import Mirror
lazy from harness.workspace.checksums import read_weights, write_weights
lazy from harness.workspace.stored_code import later_code

Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


def _check_output(file: Path, suffix: str, overwrite: bool) -> None:
    require(file.suffix == suffix, f"The name of {file} must end in {suffix}.")
    require(overwrite or not file.exists(), f"{file} exists. Choose another name, or add --overwrite.")


@command("workspace")
def export_weights(
    options: Options,
    run: Annotated[str, Argument(help="A run's id, or its beginning: see `status`.")],
    file: Annotated[Path, Argument(help="The .safetensors file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a finished run's weights, with its spec inside, as safetensors."""
    source = options.opened_workspace.find_run(run)
    state = source.status().state
    require(state == "finished", f"The run {source.id} is {state}, so it has no final weights.")
    require(source.weights_file.exists(), f"{source.weights_file} has been removed.")
    _check_output(file, ".safetensors", overwrite)
    content, record = read_weights(source.weights_file)
    carried_to = list(later_code(source).carried_to)
    write_weights(file, content, replace(record, code=source.record.code, carried_to=carried_to))
    print(f"Wrote {file}. Load it with harness.load_model({str(file)!r}).")


@command(f"{DATA} device")
def embed(
    options: Options,
    model: Annotated[Path, Argument(help="A file from `export-weights`.")],
    file: Annotated[Path, Argument(help="The .npz file to write, in the form that `score` reads.")],
    folder: Annotated[
        Path | None, Option(help="Embed every image under this folder, not --dataset's test set.")
    ] = None,
    modality: Annotated[Literal["visible", "infrared"] | None, Option(help="Of the folder's images.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the features of a dataset's test images, or of a folder of images."""
    _check_output(file, ".npz", overwrite)
    require(bool(folder or options.dataset), "Give --dataset or --folder, to say which images to embed.")
    trained = load_model(model, device=usable_devices(options.device)[0], plugins=options.plugins)
    if folder:
        images = [image._replace(infrared=image.modality(modality)) for image in images_under(folder)]
    else:
        dataset = options.sources.dataset(options.dataset_name)
        test = dataset.split(trained.spec.trial if trained.spec.dataset == dataset.name else 1).test
        shots = dataset.shots
        images = [LooseImage(shots[index].path, dataset.files[index], shots[index].infrared) for index in test]
    paths = []
    by_modality = []
    for infrared in (False, True):
        chosen = [image for image in images if image.infrared == infrared]
        if chosen:
            paths += [image.path for image in chosen]
            by_modality.append(trained.embed([image.file for image in chosen], infrared=infrared))
    vectors = np.concatenate(by_modality)
    require(bool(np.isfinite(vectors).all()), f"{model} gives features that are not finite, so none were written.")
    write_features(file, paths, vectors, trained.trained_on)
    print(f"Wrote the features of {len(images):,} images to {file}.")


@command(f"{REPORTING} data_root dataset device")
def import_checkpoint(
    options: Options,
    checkpoint: Annotated[Path, Argument(help="Saved by a method's released code.")],
    method: Annotated[str, Option(help="agw, caj, deen, dns, hct or pmt.")],
    trial: Annotated[int | None, Option(help="On RegDB: the trial that it was trained on.")] = None,
) -> None:
    """Score a released checkpoint beside its authors' number, as a test of our data path and evaluator."""
    known = {name: kind for name, kind in Method.known.items() if vars(kind).get("released")}
    method = method.lower()
    if method not in known:
        raise unknown("method with released code called", method, known)
    name = options.dataset_name or SYSU.name
    require(name != MANIFEST, "Give --dataset sysu, regdb or llcm: the one that the checkpoint was trained on.")
    require(options.data_root is not None, "Give --data-root: a checkpoint is scored on the real images.")

    words = [str(checkpoint.absolute()), "--method", method, "--dataset", name]
    if trial:
        words += ["--trial", str(trial)]
    words += ["--data-root", str(options.sources.data_root)]
    again = shlex.join(["python", "-m", "harness", "import-checkpoint", *words])
    device = torch.device(usable_devices(options.device)[0])
    request = released.import_checkpoint(
        checkpoint, known[method](), name, trial, options.opened_workspace, options.sources, device, again
    )
    Mirror(options.opened_workspace).try_sync()
    report, index = options.reporter.render()
    warn_of_problems(options.opened_workspace)
    print_pages([page for page in report.pages if page.artifact.id == request.artifact.id], report.workspace)
    print(f"Report: {index}")
