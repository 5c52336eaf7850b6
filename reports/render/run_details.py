"""What a run's own page shows. There may be a thousand, so its curves are inline SVG rather than drawn charts."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

lazy import pandas as pd

from harness.base.serialisation import encode
from harness.scores.runs import TEST_MAP, StoredRun
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import protocol_title
from harness.spec.imported import Imported
from harness.spec.overrides import as_typed
from reports.edits import edits_in_full
from reports.pages import Report
from reports.render.explain import Grid

LOG_TAIL_CHARACTERS = 20_000
WIDTH, HEIGHT = 2000, 800  # fine enough for whole numbers, which are quick to write


class Sparkline(NamedTuple):
    title: str
    points: str  # in a WIDTH by HEIGHT box
    low: str
    high: str
    first_epoch: int
    last_epoch: int
    released: str  # the points of its authors' own run, if they published its log


def sparklines(run: StoredRun, report: Report) -> list[Sparkline]:
    curves = dict(run.curves)
    curves["Learning rate", ""] = {e.epoch: e.learning_rate for e in run.history if e.learning_rate is not None}
    curves["Images a second", ""] = {e.epoch: e.images_per_second for e in run.history if e.images_per_second}
    is_as_released = any(page.request.setting.is_reproduction for page, _ in report.rows_by_run.get(run.id, ()))
    released = {**_released_curves(paper.curves) for paper in report.papers if paper.curves} if is_as_released else {}
    spec = run.spec
    return [
        _sparkline(
            f"{kind}: {name}".removesuffix(": "),
            curve,
            released.get((spec.method.name, spec.dataset, spec.trial, name), {}) if kind == TEST_MAP else {},
        )
        for (kind, name), curve in curves.items()
        if curve
    ]


@cache
def _released_curves(file: Path) -> dict[tuple, dict[int, float]]:
    runs = pd.read_csv(file).groupby(["method", "dataset", "trial", "protocol"])
    return {key: dict(zip(log["epoch"], log["map"], strict=True)) for key, log in runs}


def _sparkline(title: str, ours: Mapping[int, float], released: Mapping[int, float]) -> Sparkline:
    epochs = [*ours, *released]
    values = [*ours.values(), *released.values()]
    first, last = min(epochs), max(epochs)
    low, high = min(values), max(values)
    across, down = WIDTH / (last - first or 1), HEIGHT / (high - low or 1)

    def points(curve: Mapping[int, float]) -> str:
        placed = [f"{int(across * (x - first))},{int(down * (high - y))}" for x, y in curve.items()]
        return " ".join(placed[:1] + placed)  # a lone point is drawn only if it is there twice

    return Sparkline(title, points(ours), f"{low:.4g}", f"{high:.4g}", first, last, points(released))


def score_grid(run: StoredRun) -> Grid:
    lines = []
    for name, scores in run.scores.items():
        title = protocol_title(run.spec.dataset, name)
        sizes = [f"{scores.queries:,}", f"{scores.gallery:,}", scores.draws]
        flag = " (near chance)" if scores.near_chance else ""
        lines.append([title + flag, *(f"{scores[metric]:.2f}" for metric in METRIC_TITLES), *sizes])
        if best := run.result.best_on_test.get(name):
            title = f"{title}, at its best (epoch {best.epoch})"
            lines.append([title, *(f"{best[metric]:.2f}" for metric in METRIC_TITLES), "", "", ""])
    return Grid(
        "Scores, of the last epoch unless said",
        ["Protocol", *METRIC_TITLES.values(), "Queries", "Gallery", "Draws"],
        lines,
    )


def facts(run: StoredRun) -> list[tuple[str, dict[str, str]]]:
    spec = encode(run.spec)
    method = run.spec.method
    groups = [
        ("Run", {name: value for name, value in spec.items() if name not in ("method", "recipe")}),
        ("Method", {"name": method.name, "revision": method.revision, **method.fields}),
    ]
    if method.name != Imported.name:
        groups.append(("Recipe", spec["recipe"]))
    groups += [("Environment", encode(environment)) for environment in run.environments]
    return [(title, {k: as_typed(v) for k, v in values.items() if v not in (None, "")}) for title, values in groups]


def edits(run: StoredRun) -> list[str]:
    return edits_in_full([run])


def log_tail(run: StoredRun) -> str:
    file = run.run.log_file
    return file.read_text(encoding="utf-8", errors="replace")[-LOG_TAIL_CHARACTERS:] if file.exists() else ""
