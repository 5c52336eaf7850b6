"""What a run's own page shows. There may be a thousand, so its curves are inline SVG rather than drawn charts."""

from typing import NamedTuple

from harness.base.serialisation import encode
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.dataset import protocol_title
from harness.spec.imported import Imported
from harness.spec.overrides import as_typed
from reports.render.explain import Grid
from reports.stored import StoredRun

LOG_TAIL_CHARACTERS = 20_000
WIDTH, HEIGHT = 200, 80


class Sparkline(NamedTuple):
    title: str
    points: str  # in a WIDTH by HEIGHT box
    low: str
    high: str
    first_epoch: int
    last_epoch: int


def sparklines(run: StoredRun) -> list[Sparkline]:
    curves = {f"{kind}: {name}": list(curve.items()) for (kind, name), curve in run.curves.items()}
    curves["Learning rate"] = [(e.epoch, e.learning_rate) for e in run.history if e.learning_rate is not None]
    curves["Images a second"] = [(e.epoch, e.images_per_second) for e in run.history if e.images_per_second]
    return [_sparkline(title, points) for title, points in curves.items() if points]


def _sparkline(title: str, points: list[tuple[int, float]]) -> Sparkline:
    first, last = points[0][0], points[-1][0]
    low, high = min(y for _, y in points), max(y for _, y in points)
    placed = [(WIDTH * (x - first) / (last - first or 1), HEIGHT * (high - y) / (high - low or 1)) for x, y in points]
    return Sparkline(
        title, " ".join(f"{x:.1f},{y:.1f}" for x, y in (placed[0], *placed)), f"{low:.4g}", f"{high:.4g}", first, last
    )


def score_grid(run: StoredRun) -> Grid:
    lines = []
    for name, scores in run.scores.items():
        title, sizes = (
            protocol_title(run.spec.dataset, name),
            [f"{scores.queries:,}", f"{scores.gallery:,}", scores.draws],
        )
        flag = " (near chance)" if scores.near_chance else ""
        lines.append([title + flag, *(f"{scores[metric]:.2f}" for metric in METRIC_TITLES), *sizes])
        if best := run.result.best_on_test.get(name):
            title = f"{title}, best on the test set (epoch {best.epoch})"
            lines.append([title, *(f"{best[metric]:.2f}" for metric in METRIC_TITLES), "", "", ""])
    return Grid(
        "Scores, of the last epoch unless said",
        ["Protocol", *METRIC_TITLES.values(), "Queries", "Gallery", "Draws"],
        lines,
    )


def facts(run: StoredRun) -> list[tuple[str, dict[str, str]]]:
    spec, method = run.spec, run.spec.method
    groups = [
        ("Run", {name: value for name, value in encode(spec).items() if name not in ("method", "recipe")}),
        ("Method", {"name": method.name, "revision": method.revision, **method.fields}),
        *([("Recipe", encode(spec.recipe))] if method.name != Imported.name else []),
        *(("Environment", encode(environment)) for environment in run.environments),
    ]
    return [(title, {k: as_typed(v) for k, v in values.items() if v not in (None, "")}) for title, values in groups]


def log_tail(run: StoredRun) -> str:
    file = run.run.log_file
    return file.read_text(encoding="utf-8", errors="replace")[-LOG_TAIL_CHARACTERS:] if file.exists() else ""
