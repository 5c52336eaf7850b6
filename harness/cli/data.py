"""`check-data`, `shapes` and `score`: commands on datasets."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec.structs import replace
from typer import Option

from harness.base.console import say, with_progress
from harness.base.errors import InputError, MissingData, require, some
from harness.base.processes import cpu_count
from harness.base.serialisation import encode
from harness.cli.options import DATA, AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.index import DatasetIndex
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MANIFEST, Dataset, dataset_named
from harness.spec.method import Method
from harness.spec.profiles import recipe_for
from harness.spec.protocol import Protocol
from harness.workspace.records import Scores
lazy from harness.data.fingerprint import contents_of
lazy from harness.data.images import image_problem, refuse_rainbow, tint
lazy from harness.data.masks.review import describe, refuse_unusable, review, write_contact_sheet
lazy from harness.data.masks.sources import describe_source, is_supplied, mask_source, sam_folder, training_masks
lazy from harness.evaluation.feature_files import read_features
lazy from harness.evaluation.scoring import Features, Scorer, all_scorers
lazy from harness.runtime.gpus import usable_devices

CHECKED_AT_ONCE = 256


def _datasets(options: Options, names: Iterable[str]) -> tuple[list[DatasetIndex], list[str]]:
    """Returns the one asked for, or those of `names` that are there, and why the others are not."""
    if options.dataset:
        names = [options.dataset_name]
    present = []
    absent = []
    for name in names:
        try:
            present.append(options.sources.dataset(name))
        except MissingData as error:
            absent.append(str(error))
    if not present:
        raise InputError(" ".join(absent))
    if options.sources.generated:
        say("These are the demo's generated images. Give --data-root or --dataset for real ones.")
    return present, absent


@command(DATA)
def check_data(options: Options, as_json: AsJson = False) -> None:
    """Verify datasets: their indexes, their counts, and that every image can be read."""
    load_plugins(options.plugins)
    datasets, absent = _datasets(options, [name for name in Dataset.known if name != MANIFEST])
    for dataset in datasets:
        _check_images(dataset)
    counts = [
        {
            "name": dataset.name,
            **dataset.counts()._asdict(),
            "trials": len(dataset.splits),
            "folder": str(dataset.folder),
            "test_images_also_in_training": _copies(dataset, options.opened_workspace.cache),
            "infrared_tint_in_levels": round(tint(dataset.infrared_files), 1),
        }
        for dataset in datasets
    ]
    if as_json:
        print_json({"datasets": counts, "generated": options.sources.generated, "missing": absent})
        return
    names = [name for name in counts[0] if name not in ("name", "folder")]
    lines = [[name.replace("_", " "), *(f"{column[name]:,}" for column in counts)] for name in names]
    print_table(["", *(dataset.title for dataset in datasets)], lines, text_columns=1)
    for dataset, column in zip(datasets, counts, strict=True):
        if column["infrared_tint_in_levels"]:
            print(f"{dataset.title}'s infrared is tinted. It is read as gray, except for an imported checkpoint.")
    print("Every image can be read.", *absent, sep="\n")


def _copies(dataset: DatasetIndex, cache: Path) -> int:
    """Counts the test images that are also in training, in the worst trial.

    A released dataset is used as it is, or its scores could not be compared with others'.
    """
    contents = (dataset.contents or contents_of(dataset.files, cache)).of_each
    by_trial = []
    for split in dataset.splits.values():
        trained = {contents[index] for index in split.train}
        by_trial.append(sum(contents[index] in trained for index in split.test))
    return max(by_trial)


def _check_images(dataset: DatasetIndex) -> None:
    problems: list[str] = []
    with ThreadPoolExecutor(cpu_count()) as pool:
        for start in with_progress(range(0, len(dataset.files), CHECKED_AT_ONCE), f"Checking {dataset.title}"):
            files = dataset.files[start : start + CHECKED_AT_ONCE]
            problems += [problem for problem in pool.map(image_problem, files) if problem]
    total = len(dataset.files)
    require(not problems, f"Of {total:,} images expected, {total - len(problems):,} can be read. {some(problems)}")
    refuse_rainbow(dataset.infrared_files)
    all_scorers(dataset, 1)


@command(f"{DATA} masks device")
def shapes(options: Options, as_json: AsJson = False) -> None:
    """Make shape masks, or check your own, and write a contact sheet."""
    sources = options.sources
    methods = _masked_methods(options)
    datasets, _ = _datasets(options, sorted(methods))
    options.opened_workspace.create()
    results = []
    for dataset in datasets:
        name = dataset.name
        method = methods.get(name) or next(iter(methods.values()))
        recipe = recipe_for(method, name, options.chosen_profile)
        supplied = is_supplied(sources, dataset)
        images = sources.images(name, recipe)
        masks = training_masks(sources, name, recipe, "cpu" if supplied else usable_devices(options.device)[0])
        shares = review(dataset, masks)
        sheet = options.opened_workspace.root / "shapes" / f"{name}.png"
        write_contact_sheet(sheet, dataset, images, masks)
        source = describe_source(mask_source(sources, name))
        results.append({"name": name, "source": source, "contact_sheet": str(sheet), **shares})
        if not as_json:
            print(f"{dataset.title}: masks are {source}: {describe(shares)}.\nContact sheet: {sheet}")
            if not supplied:
                print(f"Masks: {sam_folder(sources, dataset)}")
        refuse_unusable(dataset, shares)
    if as_json:
        print_json({"datasets": results})


def _masked_methods(options: Options) -> dict[str, Method]:
    """Gives, by dataset, the last listed method that trains on it with masks."""
    methods: dict[str, Method] = {}
    for artifact in options.catalog.listed:
        for row in artifact.rows:
            if row.method and row.method.needs_masks:
                methods |= dict.fromkeys(artifact.datasets, row.method)
    return methods


@command(DATA)
def score(
    options: Options,
    features: Annotated[Path, typer.Argument(help="An .npz, .mat or .pt file: see docs/protocols.md.")],
    protocol: Annotated[list[str], Option(help="all, indoor, v2i, i2v, all-reranked, ... It may be repeated.")],
    trial: Annotated[int | None, Option(help="For a dataset with several, such as RegDB.")] = None,
    queries: Annotated[
        Literal["visible", "infrared"] | None, Option(help="The modality of the file's queries, if it has no paths.")
    ] = None,
    in_name_order: Annotated[
        bool,
        Option("--in-name-order", help="With no paths: each identity's rows in a camera follow the images' names."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score anyone's features by cosine similarity."""
    require(bool(options.dataset), "Give --dataset: sysu, regdb, llcm, or the path of a manifest CSV.")
    chosen = [dataset_named(options.dataset_name).protocol(name.lower()) for name in protocol]
    (dataset,), _ = _datasets(options, ())
    require(
        trial is not None or dataset.declared.trials == 1,
        "Give --trial, the trial that the model was trained on. Any other would test it on identities it has seen.",
    )
    trial = 1 if trial is None else trial
    infrared_queries = None if queries is None else queries == "infrared"
    read = read_features(features, dataset, trial, infrared_queries, protocols=chosen, in_name_order=in_name_order)
    by_protocol = _score_features(features, read, dataset, trial, chosen)
    if any(scores.near_chance for scores in by_protocol.values()):
        say("Warning: these scores are near chance. Check that each feature is in the same row as its path.")
    if as_json:
        records = [
            {"dataset": dataset.name, "protocol": scored.name, "trial": trial, **encode(scores)}
            for scored, scores in by_protocol.items()
        ]
        print_json(records if len(protocol) > 1 else records[0])
        return
    for scored, scores in by_protocol.items():
        _print_scores(dataset, scored, scores)


def _score_features(
    file: Path, features: Features, dataset: DatasetIndex, trial: int, protocols: list[Protocol]
) -> dict[Protocol, Scores]:
    if features.is_one_draw:
        is_single_shot = all(protocol.draws == "seeded" for protocol in protocols)
        require(is_single_shot, f"{file} holds one draw of a single-shot gallery, which these protocols do not use.")
        say("Warning: this file's gallery is one draw. Published numbers are means of ten: save every test image.")
    by_protocol = {}
    for protocol in protocols:
        scores = Scorer(dataset, trial, protocol).beside_chance(features)
        if features.is_one_draw:
            scores = replace(scores, draws="given", draw_deviation={})
        by_protocol[protocol] = scores
    return by_protocol


def _print_scores(dataset: DatasetIndex, protocol: Protocol, scores: Scores) -> None:
    heading = f"{dataset.title}, {protocol.title}: {scores.queries:,} queries, {scores.gallery:,} gallery images"
    if scores.draws == "given":
        heading += ", one draw"
    elif scores.draws != "none":
        heading += f", mean of 10 {protocol.draws} draws"
    print(heading)
    print_table(list(METRIC_TITLES.values()), [[f"{scores[metric]:.2f}" for metric in METRIC_TITLES]], text_columns=0)
