"""`compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.base.console import say
from harness.base.errors import InputError, require
from harness.base.serialisation import encode
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.index import DatasetIndex
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import MANIFEST, Dataset, whole_dataset
from harness.spec.overrides import as_typed
from harness.workspace.requests import Arguments, all_requests, requests_by_group
from harness.workspace.run import Run
from harness.workspace.store import Workspace
lazy from harness.evaluation.comparison import Breakdown, Comparison
lazy from harness.evaluation.feature_files import read_features
lazy from harness.evaluation.scoring import Scorer
lazy from harness.figures.comparison import curves, disagreements
lazy from harness.figures.stamps import plain_text, run_line, save_stamped
lazy from harness.scores.runs import StoredRun

IDENTITIES_SHOWN = 5  # at each end
BREAKDOWN_TITLES = {"protocol": "Protocol", "camera": "Query's camera", "person": "Identities that differ most"}


@command("workspace data_root dataset plugin picture_seed")
def compare(
    options: Options,
    run_a: Annotated[str, Argument(help="A run's id, or its beginning: see `status`.")],
    run_b: str,
    protocol: Annotated[str, Option(help="Default: the dataset's headline protocol.")] = "",
    as_json: AsJson = False,
) -> None:
    """Show how two runs differ: in their specs, curves, cameras, identities and single queries."""
    runs = [options.opened_workspace.find_run(name) for name in (run_a, run_b)]
    folder = options.opened_workspace.root / "comparisons" / f"{runs[0].id}_{runs[1].id}"
    by_title = {
        f"{letter}: {stored.label} ({stored.id})": stored
        for letter, stored in zip("AB", map(StoredRun, runs), strict=True)
    }
    a, b = (_flat(run) for run in runs)
    differing = {name: [a.get(name), b.get(name)] for name in a | b if a.get(name) != b.get(name)}

    stamp = [run_line(letter, run.id, run.record.spec) for letter, run in zip("AB", runs, strict=True)]
    figures: dict[str, Path] = {}
    if any(run.history for run in by_title.values()):
        figures["curves"] = folder / "curves.png"
        named = {title: run.curves for title, run in by_title.items()}
        with plain_text():
            save_stamped(curves(named), stamp, figures["curves"])
    breakdowns: dict[str, Breakdown] = {}
    only_right: list[list[str]] = []
    if comparison := _comparison(options, runs, protocol.lower()):
        breakdowns = _breakdowns(comparison)
        shots = comparison.scorer.dataset.shots
        only_right = [[shots[index].path for index in queries] for queries in comparison.only_right]
        if any(only_right):
            figures["queries"] = folder / "queries.png"
            seed = options.picture_seed
            with plain_text():
                save_stamped(disagreements(comparison, seed), [f"Picture seed {seed}", *stamp], figures["queries"])

    if as_json:
        print_json(
            {
                "runs": [run.id for run in runs],
                "spec": differing,
                **{f"by_{name}": breakdown for name, breakdown in breakdowns.items()},
                "only_right": only_right,
                "pictures": {name: str(file) for name, file in figures.items()},
            }
        )
        return
    for title, run in by_title.items():
        print(f"{title}, {run.state}")
    print()
    print_table(["Spec", "A", "B"], [[name, *map(_as_cell, pair)] for name, pair in differing.items()])
    for name, breakdown in breakdowns.items():
        _print_breakdown(name, breakdown)
    if only_right:
        print(f"\nIn the first draw, only A gets {len(only_right[0])} queries right, and only B {len(only_right[1])}.")
    for name, file in figures.items():
        print(f"{name.capitalize()}: {file}")


def _as_cell(value: object) -> str:
    return "–" if value is None else as_typed(value)


def _flat(run: Run) -> dict[str, object]:
    spec = run.record.spec
    of_the_run = {name: value for name, value in encode(spec).items() if name not in ("method", "recipe")}
    return {
        "method": spec.method.name,
        "revision": spec.method.revision,
        **spec.method.fields,
        **encode(spec.recipe),
        **of_the_run,
    }


def _comparison(options: Options, runs: list[Run], protocol: str) -> Comparison | None:
    tests = {(run.record.spec.dataset, run.record.spec.data, run.record.spec.trial) for run in runs}
    if len(tests) > 1 or not all(run.result() and run.features_file.exists() for run in runs):
        say("Scores are compared only between finished runs on the same data and trial.")
        return None
    dataset = _dataset_of(options, runs[0])
    trial = runs[0].record.spec.trial
    chosen = dataset.declared.protocol(protocol) if protocol else dataset.declared.headline
    require(not chosen.reranked, "`compare` ranks by cosine. Give a protocol that is not re-ranked.")
    scorer = Scorer(dataset, trial, chosen)
    return Comparison(scorer, [read_features(run.features_file, dataset, trial) for run in runs])


def _breakdowns(comparison: Comparison) -> dict[str, Breakdown]:
    dataset = comparison.scorer.dataset
    cameras = list(dataset.listed_cameras) or [shot.camera for shot in dataset.shots]
    return {
        "protocol": comparison.by([comparison.scorer.protocol.title] * len(cameras)),
        "camera": comparison.by(cameras) if any(cameras) else {},
        "person": comparison.by([shot.person for shot in dataset.shots]),
    }


def _dataset_of(options: Options, run: Run) -> DatasetIndex:
    """Reads it from where the run's command found it, unless the options say where it is now."""
    spec = run.record.spec
    earlier = _last_arguments(options.opened_workspace, run)
    data_root = options.data_root
    manifest = None
    if whole_dataset(spec.dataset) == MANIFEST:
        manifest = options.dataset or next(iter(earlier.get("dataset", ())), None)
    elif not data_root and earlier.get("data-root"):
        data_root = Path(earlier["data-root"][0])
    plugins = options.plugin
    if not plugins and whole_dataset(spec.dataset) not in Dataset.known:
        plugins = [Path(file) for file in earlier.get("plugin", ())]

    if spec.data.startswith("generated"):
        located = replace(options, profile="demo", data_root=None, dataset=manifest, plugin=plugins)
    else:
        located = replace(options, profile="paper", data_root=data_root, dataset=manifest, plugin=plugins)
    load_plugins(located.plugins)
    if located.sources.fingerprint(spec.dataset) != spec.data:
        raise InputError(f"That is not the data that {run.id} was tested on. Give --data-root or --dataset.")
    return located.sources.dataset(spec.dataset)


def _last_arguments(workspace: Workspace, run: Run) -> Arguments:
    for request in reversed(requests_by_group(all_requests(workspace))[run.record.group]):
        if request.arguments:
            return request.arguments
    return {}


def _print_breakdown(name: str, breakdown: Breakdown) -> None:
    groups = list(breakdown)
    if name == "person":
        groups.sort(key=lambda group: breakdown[group]["map"][0] - breakdown[group]["map"][1])
        groups = list(dict.fromkeys(groups[:IDENTITIES_SHOWN] + groups[-IDENTITIES_SHOWN:]))
    lines = []
    for group in groups:
        line = [group]
        for a, b in breakdown[group].values():
            line += [f"{a:.2f}", f"{b:.2f}", f"{b - a:+.2f}"]
        lines.append(line)
    if lines:
        header = [f"{METRIC_TITLES[metric]} {of}" for metric in ("rank1", "map") for of in ("A", "B", "B - A")]
        print()
        print_table([BREAKDOWN_TITLES[name], *header], lines, text_columns=1)
