"""The tidy frame of scores from which tables, charts and exports take their numbers."""

from collections.abc import Sequence

import pandas as pd

from harness.spec.artifacts import METRIC_TITLES, Table
from reports.pages import Page

CELL = ["row", "dataset", "protocol", "metric"]
COLUMNS = ["paper", "artifact", *CELL, "setting", "run", "seed", "trial", "value", "counted", "page"]
PLACE = ["paper", "artifact", "setting", "page"]


def tidy(pages: Sequence[Page]) -> pd.DataFrame:
    """A line for each finished run, protocol and metric, under each row that shows the run."""
    scored = pd.DataFrame(
        [
            (*_place(page), row, dataset, protocol, run.id, *run.repeat, len(trials), *scores.by_name().values())
            for page in pages
            for (dataset, row), trials in page.groups.items()
            for group in trials
            for run in group.runs
            for protocol, scores in run.scores.items()
        ],
        columns=[*PLACE, *CELL[:-1], "run", "seed", "trial", "trials", *METRIC_TITLES],
    ).sort_values(["seed", "trial"], kind="stable")
    scored["counted"] = _is_counted(scored)
    frame = scored.melt([name for name in scored if name not in METRIC_TITLES], var_name="metric")
    costs = [
        (*_place(page), row, "", "", metric, value, True)
        for page in pages
        if page.record and isinstance(page.artifact, Table)
        for row, numbers in page.record.numbers.items()
        for metric, value in numbers.items()
        if any(column.metric == metric for column in page.artifact.columns)
    ]
    if costs:
        counted = pd.DataFrame(costs, columns=[*PLACE, *CELL, "value", "counted"])
        frame = pd.concat([frame, counted], ignore_index=True) if len(frame) else counted
    return frame.reindex(columns=COLUMNS).astype({"seed": "Int64", "trial": "Int64", "value": float, "counted": bool})


def _place(page: Page) -> tuple[str, ...]:
    return page.artifact.paper, page.artifact.id, page.request.setting.title, page.name


def _is_counted(scored: pd.DataFrame) -> pd.Series:
    """Trials differ in difficulty, so only seeds that have them all count. While none has, the furthest one does."""
    row = [scored[name] for name in ("page", *CELL[:-1])]
    done = scored.groupby([*row, scored["seed"]])["trial"].transform("size")
    furthest = scored["seed"].where(done == done.groupby(row).transform("max")).groupby(row).transform("min")
    return (done == scored["trials"]) | (scored["seed"] == furthest)


def fill_cells(pages: Sequence[Page], frame: pd.DataFrame) -> None:
    """Gives each page its lines of the frame, and each cell its counted runs and each seed's mean over trials."""
    counted, runs = frame[frame["counted"]], {run.id: run for page in pages for run in page.runs}
    by_page = dict(list(counted.groupby("page")))
    for page in pages:
        page.frame = by_page.get(page.name)
    cells = [(page.name, cell) for page in pages for cell in page.claimed_cells]
    places = [(name, c.row.label, c.column.dataset, c.column.protocol, c.column.metric) for name, c in cells]
    shown = counted.merge(pd.DataFrame(places, columns=["page", *CELL], dtype=str).reset_index(names="cell"))
    seeds, ids = shown.groupby([shown["cell"], shown["seed"].fillna(0).astype(int)]), shown["run"].to_numpy()
    lines = seeds.indices
    for (number, seed), mean in seeds["value"].mean().items():
        _, cell = cells[number]
        cell.count(mean, [runs[name] for name in ids[lines[number, seed]]] if cell.column.dataset else [])
