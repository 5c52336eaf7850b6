"""One cell of a table, in words: our number with its evidence, beside the published one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev

from harness.base.console import plural
from harness.data.masks.sources import is_from_sam
from harness.scores.runs import Group, StoredRun
from harness.scores.versions import Version
from harness.spec.artifacts import Column, Row, Table
from harness.spec.published import LITERATURE, Published
from harness.verdicts.measurements import Measurement, mean_of
from harness.verdicts.numbers import IN_DOUBT, NOT_TESTED, NumberVerdict
from harness.verdicts.statistics import Effect
from harness.workspace.records import Metrics
from harness.workspace.requests import Request
from reports.edits import edits_in_brief

PROVENANCES = frozendict(
    {
        "table": "printed in the table",
        "figure": "a data label in the figure",
        "prose": "stated in the prose",
        "derived": "derived from the prose by arithmetic",
        "own-paper": "from the method's own paper",
        "own-readme": "from the method's own repository",
        "own-revision": "its authors' revision of the number in their paper",
        "secondary": "quoted by a third party",
    }
)
TELLING_STATES = ("running", "collapsed", "failed", "lost", "interrupted")  # a cell with no score shows the first
NOT_PUBLISHED, NOT_AVAILABLE = "not published", "not available"
ON_THE_CONTROL = "this dataset's control missed its own number, so no absolute score counts against the paper"


def signed(value: float) -> str:
    return f"{round(value, 2) + 0:+.2f}"  # adding 0 takes the sign from -0.0


@dataclass(frozen=True, eq=False)
class Cell:
    version: Version
    ours: Measurement[StoredRun]
    judged: NumberVerdict = field(default_factory=NumberVerdict)
    untried_readings: Sequence[str] = ()  # that would change its row, and under which that has not been run

    @property
    def request(self) -> Request:
        return self.version.request

    @property
    def row(self) -> Row:
        return self.ours.row

    @property
    def column(self) -> Column:
        return self.ours.column

    @property
    def published(self) -> Published | None:
        return self.ours.published

    @property
    def verdict(self) -> str | None:
        return self.judged.verdict

    @property
    def outcome(self) -> str | None:
        """A number that was not tested is counted apart from those that more runs could decide."""
        return NOT_TESTED if self.judged.qualifier == NOT_TESTED else self.verdict

    @property
    def is_control(self) -> bool:
        """It is then its dataset's control number, in whichever table."""
        return self.verdict in ("passed", "missed")

    @property
    def is_adjusted(self) -> bool:
        """It lacks some trials, and other rows have shown how much harder or easier those are."""
        last, mean = self.judged.last, self.ours.mean
        return last is not None and mean is not None and abs(last.mean - mean) > 1e-6

    @property
    def mean(self) -> float | None:
        """This is our number: the last epoch's mean over all the dataset's trials, or a cost."""
        return self.judged.last.mean if self.judged.last and self.is_adjusted else self.ours.mean

    @property
    def best_epoch_mean(self) -> float | None:
        """This is the other end of our range. Features from elsewhere have no epochs, and so no such end."""
        has_epochs = any(run.result.best_on_test for run in self.ours.runs)
        return self.judged.best.mean if self.judged.best and has_epochs else None

    @property
    def is_best_epoch_estimated(self) -> bool:
        """Its protocol is not followed during training, so it takes the gain of one that is."""
        return self.best_epoch_mean is not None and self.best_on_test is None

    @property
    def is_short_of_runs(self) -> bool:
        """Some run that was asked for has failed, collapsed, been lost, or not finished."""
        return bool(self.ours.lost) or any(run.state != "finished" for run in self.all_runs)

    @property
    def groups(self) -> Sequence[Group]:
        return self.version.groups.get((self.column.dataset, self.row.label), ())

    @cached_property
    def all_runs(self) -> list[StoredRun]:
        """These include the runs that are unfinished, or do not count."""
        return [*group.runs for group in self.groups]

    @cached_property
    def state(self) -> str:
        if self.row.is_quoted:
            return "quoted"
        if self.ours.values:
            return "partial" if self.ours.is_partial else "finished"
        if not self.groups and self.column.dataset in self.request.blocked:
            return "blocked"
        states = {run.state for run in self.all_runs}
        if any(group.missing for group in self.groups):
            states.add("lost")
        return next((state for state in TELLING_STATES if state in states), "not run")

    @property
    def published_column(self) -> Column:
        if self.column.published_as and not self.column.is_cost:
            return replace(self.column, protocol=self.column.published_as, published_as="")
        return self.column

    @property
    def gap(self) -> float | None:
        """A score on other data than the paper's has none."""
        is_comparable = self.request.setting.is_on_published_data or self.column.is_cost
        if self.mean is None or self.published is None or not is_comparable:
            return None
        return self.mean - self.published.value

    @cached_property
    def standard_deviation_over_trials(self) -> float | None:
        by_seed = [[run.score(self.column) for run in trials] for trials in self.ours.seeds if len(trials) > 1]
        return fmean(map(stdev, by_seed)) if by_seed else None

    @property
    def standard_deviation_over_draws(self) -> float | None:
        column = self.column
        return mean_of(run.scores[column.protocol].draw_deviation.get(column.metric) for run in self.ours.runs)

    @property
    def best_on_test(self) -> float | None:
        return self._mean(run.result.best_on_test.get(self.column.protocol) for run in self.ours.runs)

    @property
    def untrained(self) -> float | None:
        return self._mean(run.result.untrained.get(self.column.protocol) for run in self.ours.runs)

    @property
    def chance(self) -> float | None:
        return self._mean(run.scores[self.column.protocol].chance for run in self.ours.runs)

    def _mean(self, by_run: Iterable[Metrics | None]) -> float | None:
        return mean_of(None if metrics is None else metrics[self.column.metric] for metrics in by_run)

    @property
    def text(self) -> str:
        if self.mean is None:
            return self.state
        if self.ours.standard_deviation is None:
            return f"{self.mean:.2f}"
        return f"{self.mean:.2f} ± {self.ours.standard_deviation:.2f}"

    @property
    def best_epoch_text(self) -> str:
        return "" if self.best_epoch_mean is None else f"{self.best_epoch_mean:.2f}"

    @property
    def range_text(self) -> str:
        """Gives both ends of the range that a published number is set against: the last epoch, and the best."""
        last, best = (f"{end.mean:.2f}" if end else "" for end in (self.judged.last, self.judged.best))
        return last if best == last else f"{last} to {best}"

    @property
    def interval_text(self) -> str:
        return _interval_text(self.judged.last)

    @property
    def best_interval_text(self) -> str:
        return _interval_text(self.judged.best)

    @property
    def published_text(self) -> str:
        if self.published:
            return self.published.printed
        return NOT_PUBLISHED if self._is_known_to_be_unpublished() else NOT_AVAILABLE

    def _is_known_to_be_unpublished(self) -> bool:
        """Another paper's method may have a number that we lack, unless this paper prints a dash for it."""
        version, table = self.version, self.request.artifact
        is_the_papers_table = version.paper is not None and not self.request.setting.dataset
        if not is_the_papers_table or table.kind == "readings":
            return self.row.role == "own"
        if not version.published_in_full or self.row in version.supplied_rows or not isinstance(table, Table):
            return False
        if self.row.role == "own" and table.kind != "cost":  # a table of costs also counts other papers' methods
            return True
        printed = [
            place
            for place, cell in version.measured.cells.items()
            if cell.published and cell.published.artifact == (table.published_in or table.id)
        ]
        has_the_row = any(label == self.row.label for label, _ in printed)
        has_the_column = not self.column.published_as and any(column == self.column for _, column in printed)
        return has_the_row and has_the_column

    @property
    def verdict_text(self) -> str:
        return ", ".join(filter(None, [self.verdict, self.judged.qualifier]))

    @property
    def gap_text(self) -> str:
        return "" if self.gap is None else signed(self.gap)

    @cached_property
    def evidence(self) -> str:
        """Says how much stands behind the number."""
        ours = self.ours
        if not ours.seeds:
            return ""
        count, asked = len(ours.seeds), min(group.seeds_asked for group in self.groups)
        seeds = "one seed" if count == 1 else f"{count} seeds"
        parts = [f"{count} of {asked} seeds" if count < asked else seeds]
        if len({len(trials) for trials in ours.seeds}) > 1:
            parts.append(f"{len(ours.runs)} runs on {ours.trials} trials")
        elif ours.trials > 1:
            parts.append(f"{len(ours.seeds[0])} of {ours.trials} trials")
        if self.is_adjusted:
            parts.append("adjusted to all of them")
        if ours.lost:
            parts.append(f"{plural(len(ours.lost), 'run')} failed, collapsed or lost")
        if ours.relapsed:
            parts.append(f"{plural(len(ours.relapsed), 'run')} fell back to chance in training")
        if any(run.scores[self.column.protocol].near_chance for run in ours.runs):
            parts.append("near chance")
        if origin := self.row.origin(self.column.dataset):
            parts.append(origin)
        parts += edits_in_brief(ours.runs)
        return ", ".join(parts)

    @property
    def readings_to_try(self) -> Sequence[str]:
        """A number that is lower than the paper's may be so because we misread the paper."""
        return self.untried_readings if self.verdict == "lower" and self.ours.runs else ()

    @cached_property
    def caveats(self) -> list[str]:
        """Says what weakens the verdict."""
        if not (self.verdict and self.published):
            return []
        table = self.request.artifact
        caveats = [table.guess] if table.guess else []
        if table.first_trial_only:
            caveats.append("it is one trial's score, and the published one is taken to be a mean")
        if self.judged.qualifier == "fitted":
            caveats.append("our reading was chosen to match this number")
        if self.judged.qualifier == IN_DOUBT:
            caveats.append(ON_THE_CONTROL)
        caveats += departures(self.request, [self.row.label])
        caveats += on_masks(self.ours.runs)
        if self.published.provenance == "derived":
            caveats.append("the published number is derived")
        if self.published.artifact == LITERATURE:
            caveats.append("the published number is from another source")
        if self.column.published_as:
            caveats.append("this column is a second reading of the published one")
        return caveats + on_untried(self.request, self.readings_to_try)


def on_untried(request: Request, readings: Sequence[str]) -> list[str]:
    """Gives the caveat on these readings, if there are any."""
    if not readings:
        return []
    command = reading_advice(request, readings[0])
    return [f"these readings are untried: {', '.join(readings)}. This tries the first: {command}"]


def departures(request: Request, labels: Iterable[str]) -> list[str]:
    """Gives the caveat on where these rows are not as their paper prints them, if there is any such place."""
    places = dict.fromkeys([*request.departures.get(label, ()) for label in labels])
    return [f"our reading departs from print ({'; '.join(places)})"] if places else []


def mask_sources(runs: Iterable[StoredRun]) -> list[str]:
    sources = {run.spec.masks for run in runs} - {""}
    return sorted({"SAM's masks" if is_from_sam(source) else "supplied masks" for source in sources})


def on_masks(runs: Iterable[StoredRun]) -> list[str]:
    """Gives the caveat on these runs' masks, if they use any. No paper here has released its own."""
    sources = mask_sources(runs)
    return [f"it uses {' and '.join(sources)} in place of the paper's"] if sources else []


def _interval_text(effect: Effect | None) -> str:
    _, low, high = effect or (None, None, None)
    return "" if low is None or high is None else f"{max(low, 0):.2f} to {min(high, 100):.2f}"


def reading_advice(request: Request, reading: str) -> str:
    """Gives the command that runs another reading on the same data, or just its option if the request kept none."""
    return f"`{request.whole_command(reading=reading) or f'--reading {reading}'}`"
