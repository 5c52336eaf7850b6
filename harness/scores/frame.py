"""Every score as one tidy frame, for users' own analyses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from harness.base.errors import require
from harness.scores.versions import StoredScores, Version
from harness.spec.setting import Setting
from harness.workspace.store import Workspace

COLUMNS = [
    "paper", "artifact", "row", "dataset", "protocol", "metric", "setting", "run", "seed", "trial", "value", "counted",
    "page",
]  # fmt: skip


def results(workspace: str | Path = "workspace") -> pd.DataFrame:
    """Gives every score in a workspace. It needs no data, plugin or GPU."""
    opened = Workspace(Path(workspace).expanduser())
    require(opened.exists, f"{opened.root} is not a workspace.")
    return tidy(StoredScores(opened).versions())


def tidy(versions: Sequence[Version]) -> pd.DataFrame:
    """The frame has a line for each finished run, protocol and metric, under each row that shows the run.

    Results on different inputs never share a `row` and a `setting`, so that no grouping averages them.
    """
    titles = _distinct_titles({version.request.setting for version in versions})
    lines = []
    for version in versions:
        artifact, setting = version.request.artifact, titles[version.request.setting]
        for label, dataset, protocol, metric, *of_the_run in _scores(version):
            row = label if version.is_latest else f"{label} ({version.inputs})"
            lines.append(
                (artifact.paper, artifact.id, row, dataset, protocol, metric, setting, *of_the_run, version.name)
            )
    return pd.DataFrame(lines, columns=COLUMNS).astype(
        {"seed": "Int64", "trial": "Int64", "value": float, "counted": bool}
    )


def _scores(version: Version) -> Iterator[tuple]:
    """Yields the row, dataset, protocol, metric, run, seed, trial, value, and whether it counts."""
    for (dataset, label), trials in version.groups.items():
        runs = [*group.runs for group in trials]
        for protocol in dict.fromkeys(protocol for run in runs for protocol in run.scores):
            counted = {*seed for seed in version.counted_seeds(dataset, label, protocol)}
            for run in runs:
                if protocol in run.scores:
                    for metric, value in run.scores[protocol].by_name().items():
                        yield label, dataset, protocol, metric, run.id, run.seed, run.trial, value, run in counted
    for (label, column), cell in version.measured.cells.items():
        if cell.cost is not None:
            yield label, "", "", column.metric, None, None, None, cell.cost, True


def _distinct_titles(settings: set[Setting]) -> dict[Setting, str]:
    """Two files of weights, or two manifests of one name, give two settings with one title."""
    by_title = defaultdict(list)
    for setting in settings:
        by_title[setting.title].append(setting)
    return {
        setting: title if len(alike) == 1 else f"{title} ({setting.key})"
        for title, alike in by_title.items()
        for setting in alike
    }
