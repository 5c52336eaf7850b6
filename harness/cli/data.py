"""`check-data`, `shapes` and `score`: commands on datasets."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace
from typer import Option

from harness.base.console import say, with_progress
from harness.base.errors import InputError, MissingData, require, some
from harness.base.processes import cpu_count
from harness.base.serialisation import encode
from harness.cli.options import DATA, AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.fingerprint import contents_of
from harness.data.index import DatasetIndex
from harness.data.masks.sources import describe_source, is_supplied, mask_source, sam_folder, training_masks
from harness.planning.plugins import load_plugins
from harness.runtime.gpus import usable_devices
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MANIFEST, Dataset, dataset_named
from harness.spec.profiles import recipe_for

CHECKED_AT_ONCE = 256


def _datasets(options: Options, names: Iterable[str]) -> tuple[list[DatasetIndex], list[str]]:
    """The one asked for, or those of `names` that are there, and why the others are not."""
    found, absent = [], []
    for name in [options.dataset_name] if options.dataset else names:
        try:
            found.append(options.sources.dataset(name))
        except MissingData as error:
            absent.append(str(error))
    if not found:
        raise InputError(" ".join(absent))
    if options.sources.generated:
        say("These are the demo's generated images. Give --data-root or --dataset for real ones.")
    return found, absent


@command(DATA)
def check_data(options: Options, as_json: AsJson = False) -> None:
    """Verify datasets: their indexes, their counts, and that every image can be read."""
    load_plugins(options.plugins)
    datasets, absent = _datasets(options, [name for name in Dataset.known if name != MANIFEST])
    for dataset in datasets:
        _check_images(dataset)
    counts = [
        {"name": d.name, **d.counts()._asdict(), "trials": len(d.splits), "folder": str(d.folder)}
        | {"test_images_also_in_training": _copies(d, options.opened_workspace.cache)}
        for d in datasets
    ]
    if as_json:
        print_json({"datasets": counts, "generated": options.sources.generated, "missing": absent})
        return
    names = [name for name in counts[0] if name not in ("name", "folder")]
    lines = [[name.replace("_", " "), *(f"{found[name]:,}" for found in counts)] for name in names]
    print_table(["", *(dataset.title for dataset in datasets)], lines, text_columns=1)
    print("Every image can be read.", *absent, sep="\n")


def _copies(dataset: DatasetIndex, cache: Path) -> int:
    """In the worst trial. A released dataset is used as it is, or its scores could not be compared with others'."""
    contents = (dataset.contents or contents_of(dataset.files, cache)).of_each
    trained = [{contents[index] for index in split.train} for split in dataset.splits.values()]
    return max(
        sum(contents[i] in seen for i in s.test) for s, seen in zip(dataset.splits.values(), trained, strict=True)
    )


def _check_images(dataset: DatasetIndex) -> None:
    from harness.data.images import image_problem, refuse_rainbow
    from harness.evaluation.scoring import all_scorers

    problems: list[str] = []
    with ThreadPoolExecutor(cpu_count()) as pool:
        for start in with_progress(range(0, len(dataset.files), CHECKED_AT_ONCE), f"Checking {dataset.title}"):
            problems += filter(None, pool.map(image_problem, dataset.files[start : start + CHECKED_AT_ONCE]))
    total = len(dataset.files)
    require(not problems, f"Of {total:,} images expected, {total - len(problems):,} can be read. {some(problems)}")
    refuse_rainbow(dataset)
    all_scorers(dataset, 1)


@command(f"{DATA} masks device")
def shapes(options: Options, as_json: AsJson = False) -> None:
    """Make shape masks, or check your own, and write a contact sheet."""
    from harness.data.masks.review import describe, refuse_unusable, review, write_contact_sheet

    sources, results = options.sources, []
    rows = [(row.method, name) for a in options.catalog.listed for row in a.rows for name in a.datasets]
    methods = {name: method for method, name in rows if method and method.needs_masks}
    datasets, _ = _datasets(options, sorted(methods))
    options.opened_workspace.create()
    for dataset in datasets:
        name, method = dataset.name, methods.get(dataset.name) or next(iter(methods.values()))
        recipe = recipe_for(method, name, options.chosen_profile)
        supplied, images = is_supplied(sources, dataset), sources.images(name, recipe)
        masks = training_masks(sources, name, recipe, "cpu" if supplied else usable_devices(options.device)[0])
        shares, sheet = review(dataset, masks), options.opened_workspace.root / "shapes" / f"{name}.png"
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


@command(DATA)
def score(
    options: Options,
    features: Annotated[Path, typer.Argument(help="An .npz, .mat or .pt file: see docs/protocols.md.")],
    protocol: Annotated[list[str], Option(help="all, indoor, v2i, i2v, all-reranked, ... It may be repeated.")],
    trial: Annotated[int | None, Option(help="For a dataset with several, such as RegDB.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score anyone's features by cosine similarity."""
    from harness.evaluation.feature_files import read_features
    from harness.evaluation.scoring import Scorer

    require(bool(options.dataset), "Give --dataset: sysu, regdb, llcm, or the path of a manifest CSV.")
    chosen = [dataset_named(options.dataset_name).protocol(name.lower()) for name in protocol]
    (dataset,), _ = _datasets(options, ())
    if trial is None and dataset.declared.trials > 1:
        say("Scoring trial 1. It is fair only to a model trained on that trial: name another with --trial.")
    trial = 1 if trial is None else trial
    directions = {one.infrared_queries for one in chosen}
    vectors = read_features(features, dataset, trial, directions.pop() if len(directions) == 1 else None)
    if vectors.is_one_draw:
        is_single_shot = all(one.draws == "seeded" for one in chosen)
        require(
            is_single_shot, f"{features} holds one draw of a single-shot gallery, which these protocols do not use."
        )
        say("Warning: this file's gallery is one draw. Published numbers are means of ten: save every test image.")
    found = {one: Scorer(dataset, trial, one).beside_chance(vectors) for one in chosen}
    if vectors.is_one_draw:
        found = {one: replace(scores, draws="given", draw_deviation={}) for one, scores in found.items()}
    if any(scores.near_chance for scores in found.values()):
        say("Warning: these scores are near chance. Check that each feature is in the same row as its path.")
    if as_json:
        each = [{"dataset": dataset.name, "protocol": p.name, "trial": trial, **encode(s)} for p, s in found.items()]
        print_json(each if len(protocol) > 1 else each[0])
        return
    for one, scores in found.items():
        draws = {"none": "", "given": ", one draw"}.get(scores.draws, f", mean of 10 {one.draws} draws")
        print(f"{dataset.title}, {one.title}: {scores.queries:,} queries, {scores.gallery:,} gallery images{draws}")
        print_table(
            list(METRIC_TITLES.values()), [[f"{scores[metric]:.2f}" for metric in METRIC_TITLES]], text_columns=0
        )
