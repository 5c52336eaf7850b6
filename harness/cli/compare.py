"""`compare`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from harness.base.console import say
from harness.base.errors import InputError, require
from harness.base.serialisation import encode
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.index import DatasetIndex
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MANIFEST, Dataset
from harness.spec.overrides import as_typed
from harness.workspace.requests import all_requests, requests_by_group
from harness.workspace.run import Run

if TYPE_CHECKING:
    from harness.evaluation.comparison import Breakdown, Comparison

PEOPLE_SHOWN = 5  # at each end


@command("workspace data_root dataset plugin picture_seed")
def compare(
    options: Options,
    run_a: Annotated[str, Argument(help="A run's id, or its beginning: see `status`.")],
    run_b: str,
    protocol: Annotated[str, Option(help="Default: the dataset's headline protocol.")] = "",
    as_json: AsJson = False,
) -> None:
    """Show how two runs differ: in their specs, curves, cameras, people and single queries."""
    from harness.figures.comparison import curves, disagreements
    from harness.figures.grids import save_figure
    from harness.scores.runs import StoredRun

    runs = [options.opened_workspace.find_run(name) for name in (run_a, run_b)]
    folder, stored = (
        options.opened_workspace.root / "comparisons" / f"{runs[0].id}_{runs[1].id}",
        list(map(StoredRun, runs)),
    )
    a, b = (_flat(run) for run in runs)
    differing = {name: [a.get(name), b.get(name)] for name in a | b if a.get(name) != b.get(name)}
    pictures, parts = dict[str, Path](), dict[str, "Breakdown"]()
    if any(run.history for run in stored):
        named = {f"{letter}: {run.label} ({run.id})": run.curves for letter, run in zip("AB", stored, strict=True)}
        save_figure(lambda: curves(named), pictures.setdefault("curves", folder / "curves.png"))
    only_right: list[list[str]] = []
    if comparison := _comparison(options, runs, protocol.lower()):
        dataset = comparison.scorer.dataset
        cameras = list(dataset.listed_cameras) or [shot.camera for shot in dataset.shots]
        parts = {
            "protocol": comparison.by([comparison.scorer.protocol.title] * len(cameras)),
            "camera": comparison.by(cameras) if any(cameras) else {},
            "person": comparison.by([shot.person for shot in dataset.shots]),
        }
        only_right = [[dataset.shots[index].path for index in queries] for queries in comparison.only_right]
        if any(only_right):
            file = pictures["queries"] = folder / "queries.png"
            save_figure(lambda: disagreements(comparison, options.picture_seed), file)
    if as_json:
        by = {f"by_{name}": part for name, part in parts.items()}
        files = {name: str(file) for name, file in pictures.items()}
        print_json(
            {"runs": [run.id for run in runs], "spec": differing, **by, "only_right": only_right, "pictures": files}
        )
        return
    print(
        *(f"{letter}: {run.label} ({run.id}), {run.state}" for letter, run in zip("AB", stored, strict=True)),
        "",
        sep="\n",
    )
    print_table(
        ["Spec", "A", "B"],
        [[name, *("–" if v is None else as_typed(v) for v in own)] for name, own in differing.items()],
    )
    for name, part in parts.items():
        _print_breakdown(name, part)
    if only_right:
        print(f"\nIn the first draw, only A gets {len(only_right[0])} queries right, and only B {len(only_right[1])}.")
    for name, file in pictures.items():
        print(f"{name.capitalize()}: {file}")


def _flat(run: Run) -> dict[str, object]:
    spec = run.record.spec
    own = {name: value for name, value in encode(spec).items() if name not in ("method", "recipe")}
    return {
        "method": spec.method.name,
        "revision": spec.method.revision,
        **spec.method.fields,
        **encode(spec.recipe),
        **own,
    }


def _comparison(options: Options, runs: list[Run], protocol: str) -> Comparison | None:
    from harness.evaluation.comparison import Comparison
    from harness.evaluation.feature_files import read_features
    from harness.evaluation.scoring import Scorer

    tests = {(run.record.spec.dataset, run.record.spec.data, run.record.spec.trial) for run in runs}
    if len(tests) > 1 or not all(run.result() and run.features_file.exists() for run in runs):
        say("Scores are compared only between finished runs on the same data and trial.")
        return None
    dataset, trial = _dataset_of(options, runs[0]), runs[0].record.spec.trial
    chosen = dataset.declared.protocol(protocol) if protocol else dataset.declared.headline
    require(not chosen.reranked, "`compare` ranks by cosine. Give a protocol that is not re-ranked.")
    return Comparison(
        Scorer(dataset, trial, chosen), [read_features(run.features_file, dataset, trial) for run in runs]
    )


def _dataset_of(options: Options, run: Run) -> DatasetIndex:
    """From where the run's command found it, unless the options say where it is now."""
    spec = run.record.spec
    asked = [
        request.arguments for request in requests_by_group(all_requests(options.opened_workspace))[run.record.group]
    ]
    then = next(filter(None, reversed(asked)), {})
    root, typed = (next(iter(then.get(name, ())), None) for name in ("data-root", "dataset"))
    is_generated = spec.data.startswith("generated")
    found = replace(
        options,
        profile="demo" if is_generated else "paper",
        data_root=None
        if is_generated
        else options.data_root or (Path(root) if root and spec.dataset != MANIFEST else None),
        dataset=(options.dataset or typed) if spec.dataset == MANIFEST else None,
        plugin=options.plugin or [Path(file) for file in then.get("plugin", ()) if spec.dataset not in Dataset.known],
    )
    load_plugins(found.plugins)
    if found.sources.fingerprint(spec.dataset) != spec.data:
        raise InputError(f"That is not the data that {run.id} was tested on. Give --data-root or --dataset.")
    return found.sources.dataset(spec.dataset)


def _print_breakdown(name: str, part: Breakdown) -> None:
    groups = list(part)
    if name == "person":
        groups.sort(key=lambda group: part[group]["map"][0] - part[group]["map"][1])
        groups = list(dict.fromkeys(groups[:PEOPLE_SHOWN] + groups[-PEOPLE_SHOWN:]))
    header = [f"{METRIC_TITLES[metric]} {of}" for metric in ("rank1", "map") for of in ("A", "B", "B - A")]
    lines = [
        [g, *(text for a, b in part[g].values() for text in (f"{a:.2f}", f"{b:.2f}", f"{b - a:+.2f}"))] for g in groups
    ]
    if lines:
        print()
        title = {"camera": "Query's camera", "person": "People who differ most"}.get(name, "Protocol")
        print_table([title, *header], lines, text_columns=1)
