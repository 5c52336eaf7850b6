"""One cell of a table: our number with its evidence, beside the published one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev

from harness.base.console import plural
from harness.spec.artifacts import Column, Row, Table
from harness.spec.paper import Paper
from harness.spec.published import LITERATURE, Key, Published, key_of
from harness.workspace.records import TROUBLED, Metrics
from harness.workspace.requests import Request
from reports.results_file import CellResult
from reports.stored import Group, StoredRun, mean_of
from reports.verdicts.statistics import Effect

PROVENANCES = {
    "table": "printed in the table",
    "figure": "a data label in the figure",
    "prose": "stated in the prose",
    "derived": "derived from the prose by arithmetic",
    "own-paper": "from the method's own paper",
    "own-readme": "from the method's own repository",
    "secondary": "quoted by a third party",
}


def signed(value: float) -> str:
    return f"{round(value, 2) + 0:+.2f}"


@dataclass
class Cell:
    request: Request
    row: Row
    column: Column
    published: Published | None
    may_be_published: bool = False  # where we have no number, because we could not read the paper's table
    state: str = "not run"  # or quoted, finished, partial, blocked, running, interrupted, failed, collapsed, lost
    seeds: list[list[StoredRun]] = field(default_factory=list)  # for each seed that counts, its run of each trial
    values: list[float] = field(default_factory=list)  # for each of those seeds, the mean over trials
    runs: list[StoredRun] = field(default_factory=list)  # all, finished or not
    missing: list[str] = field(default_factory=list)  # the ids of those whose folder is gone
    seeds_asked: int = 0
    trials: int = 1
    name: str = ""  # the same wherever this row is shown: its first trial's group
    interval: Effect | None = None
    verdict: str | None = None
    qualifier: str = ""  # what more is known than the verdict says
    is_open: bool = False  # another run could still decide it
    untried: list[str] = field(default_factory=list)  # if it is lower: the other readings that have not been run

    def place(self, groups: Sequence[Group]) -> None:
        """`groups` holds the runs of each trial."""
        self.trials, self.runs = len(groups), [run for group in groups for run in group.runs]
        self.name, self.seeds_asked = groups[0].name, min(group.seeds_asked for group in groups)
        self.missing = [name for group in groups for name in group.missing]
        states = {run.state for run in self.runs} | ({"lost"} if self.missing else set())
        self.state = next(
            (s for s in ("running", "collapsed", "failed", "lost", "interrupted") if s in states), "not run"
        )

    def count(self, mean: float, trials: list[StoredRun]) -> None:
        """Adds a seed. A counted cost has no runs."""
        self.values.append(mean)
        self.seeds += [trials] if trials else []
        is_partial = 0 < len(trials) < self.trials and not self.request.artifact.repeats_are_trials
        self.state = "partial" if is_partial else "finished"

    @property
    def is_control(self) -> bool:
        """Another paper's method, rerun."""
        table = self.request.artifact
        is_a_rival = isinstance(table, Table) and table.compares_methods and self.row.label != table.own_row.label
        return bool(self.row.printed_in) or (is_a_rival and not self.row.is_added)

    @property
    def published_column(self) -> Column:
        column = self.column
        is_second_reading = column.published_as and column.dataset
        return replace(column, protocol=column.published_as, published_as="") if is_second_reading else column

    @property
    def interval_text(self) -> str:
        _, low, high = self.interval or (None, None, None)
        return "" if low is None or high is None else f"{max(low, 0):.2f} to {min(high, 100):.2f}"

    @property
    def shares_one_model(self) -> bool:
        """Whether a seed's trials all test the same model, and so say nothing about the noise of training."""
        return self.trials > 1 and self.row.trained_on not in ("", self.column.dataset)

    @property
    def first_look(self) -> int:
        return self.request.first_look(self.column.dataset, self.row.label)

    def active_share(self, term: str) -> float | None:
        return mean_of(run.active_share(term) for run in self.counted)

    @property
    def counted(self) -> list[StoredRun]:
        return [run for trials in self.seeds for run in trials]

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None

    @cached_property
    def deviation(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None

    @property
    def gap(self) -> float | None:
        """A score on other data has none."""
        is_comparable = self.request.setting.is_on_published_data or not self.column.dataset
        return self.mean - self.published.value if self.mean is not None and self.published and is_comparable else None

    @property
    def lost(self) -> list[str]:
        return [run.id for run in self.runs if run.state in TROUBLED] + self.missing

    @property
    def is_whole(self) -> bool:
        """Every trial is in, and no seed was lost: the mean of the survivors would flatter."""
        return self.state == "finished" and not self.lost

    @cached_property
    def trial_deviation(self) -> float | None:
        by_seed = [[self.score(run) for run in trials] for trials in self.seeds]
        return fmean(map(stdev, by_seed)) if by_seed and len(by_seed[0]) > 1 else None

    @property
    def draw_deviation(self) -> float | None:
        return mean_of(run.scores[self.column.protocol].draw_deviation.get(self.column.metric) for run in self.counted)

    @property
    def best_on_test(self) -> float | None:
        return self._mean(run.result.best_on_test.get(self.column.protocol) for run in self.counted)

    @property
    def untrained(self) -> float | None:
        return self._mean(run.result.untrained.get(self.column.protocol) for run in self.counted)

    @property
    def chance(self) -> float | None:
        return self._mean(run.scores[self.column.protocol].chance for run in self.counted)

    def _mean(self, by_run: Iterable[Metrics | None]) -> float | None:
        return mean_of(None if found is None else found[self.column.metric] for found in by_run)

    @property
    def near_chance(self) -> bool:
        return any(run.scores[self.column.protocol].near_chance for run in self.counted)

    def score(self, run: StoredRun) -> float:
        return run.scores[self.column.protocol][self.column.metric]

    @property
    def text(self) -> str:
        if self.mean is None:
            return self.state
        return f"{self.mean:.2f}" + (f" ± {self.deviation:.2f}" if self.deviation is not None else "")

    @property
    def published_text(self) -> str:
        if self.published:
            return self.published.printed
        return "not available" if self.may_be_published else "not published"

    @property
    def verdict_text(self) -> str:
        return ", ".join(filter(None, [self.verdict, self.qualifier]))

    @property
    def gap_text(self) -> str:
        return "" if self.gap is None else signed(self.gap)

    @property
    def evidence(self) -> str:
        """How much stands behind the number."""
        if not self.seeds:
            return ""
        count = len(self.seeds)
        whole = "one seed" if count == 1 else f"{count} seeds"
        parts = [
            f"{count} of {self.seeds_asked} seeds" if count < self.seeds_asked else whole,
            f"{len(self.seeds[0])} of {self.trials} trials" if self.trials > 1 else "",
            f"{plural(len(self.lost), 'run')} failed, collapsed or lost" if self.lost else "",
            "near chance" if self.near_chance else "",
            self.row.origin(self.column.dataset),
        ]
        return ", ".join(filter(None, parts))

    @property
    def caveats(self) -> list[str]:
        """What weakens the verdict."""
        table = self.request.artifact
        if not (self.verdict and self.published and isinstance(table, Table)):
            return []
        found = [
            table.guess,
            "it is one trial's score, and the published one is taken to be a mean" if table.first_trial_only else "",
            "our reading was chosen to match this number" if self.qualifier == "fitted" else "",
            departure([self]),
            "the published number is derived" if self.published.provenance == "derived" else "",
            "the published number is from another source" if self.published.artifact == LITERATURE else "",
            "this column is a second reading of the published one" if self.column.published_as else "",
        ]
        if self.untried:
            command = reading_advice(self.request, self.untried[0])
            found.append(f"these readings are untried: {', '.join(self.untried)}. This tries the first: {command}")
        return list(filter(None, found))

    def result(self, inputs: str | None) -> CellResult:
        setting, published = self.request.setting, self.published
        interval = self.interval or (None, None, None)
        return CellResult(
            artifact=self.request.artifact.id,
            row=self.row.label,
            dataset=(setting.dataset if setting.manifest else self.column.dataset) or None,
            protocol=self.column.protocol or None,
            metric=self.column.metric,
            profile=setting.profile,
            setting=setting.title,
            reproduction=setting.is_reproduction,
            state=self.state,
            published=published.value if published else None,
            reproduced=self.mean,
            gap=self.gap,
            verdict=self.verdict,
            caveats=self.caveats,
            evidence=self.evidence,
            seeds=len(self.seeds),
            values=self.values,
            low=interval[1],
            high=interval[2],
            seed_deviation=self.deviation,
            trial_deviation=self.trial_deviation,
            draw_deviation=self.draw_deviation,
            best_on_test=self.best_on_test,
            untrained=self.untrained,
            chance=self.chance,
            provenance=published.provenance if published else None,
            source=published.source if published else None,
            runs=[run.id for run in self.counted or self.runs],
            inputs=inputs,
            qualifier=self.qualifier or None,
        )


def published_for(
    request: Request, row: Row, column: Column, numbers: Mapping[Key, Published], paper: Paper | None
) -> Published | None:
    table = request.artifact
    if request.setting.dataset or not isinstance(table, Table):
        return None
    protocol, metric = column.protocol, column.metric
    if column.published_as and not column.dataset:
        metric = column.published_as
    elif column.published_as and row == table.own_row:
        protocol = column.published_as
    # Another source stands in only where the paper's own table could not be read, never for a printed dash.
    is_whole = paper is not None and paper.published_in_full
    sources = [table.published_in or table.id] + [LITERATURE] * (table.compares_methods and not is_whole)
    is_as_published = not (row.origin(column.dataset) or row.is_added)
    places = [(s, label) for s in sources[: None if is_as_published else 1] for label in (row.label, row.published_as)]
    places[2:2] = [] if row.origin(column.dataset) else row.printed_in
    keys = (key_of(source, label, column.dataset, protocol, metric) for source, label in places)
    return next(filter(None, map(numbers.get, keys)), None)


def departure(cells: Sequence[Cell]) -> str:
    found = dict.fromkeys(text for cell in cells for text in cell.request.departures.get(cell.row.label, ()))
    return f"our reading departs from print ({'; '.join(found)})" if found else ""


def reading_advice(request: Request, reading: str) -> str:
    """The command, where the request kept its own. Another reading is run on the same data."""
    return f"`{request.whole_command(reading=reading) or f'--reading {reading}'}`"
