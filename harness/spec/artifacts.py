"""The vocabulary of declarations: tables, pictures and the claims made from them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.base.errors import require, unknown
from harness.base.serialisation import NOT_STORED, check_fields
from harness.spec.dataset import dataset_named, dataset_title
from harness.spec.imported import Imported
from harness.spec.method import Method

METRIC_TITLES = {
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "rank10": "Rank-10",
    "rank20": "Rank-20",
    "map": "mAP",
    "minp": "mINP",
}
COST_TITLES = {
    "gmacs": "G multiply-adds",
    "params_m": "Parameters, M",
    "params_one_classifier_m": "Parameters with one set of classifiers, M",
    "images_per_second": "Images a second",
}
BUILT_IN_DRAWERS = ("activations", "distributions", "examples", "schematics", "sketches")
WITHOUT_ROWS = ("examples.grayscale", "examples.masks")
Changes = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Column:
    dataset: str
    protocol: str
    metric: str
    # Set on a second reading of a published column: the protocol, or for a cost the metric, it was printed under.
    published_as: str = ""

    # These follow from the dataset, and outlive it in a stored table.
    dataset_title: str = field(default="", init=False, compare=False)
    protocol_title: str = field(default="", init=False, compare=False)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.metric in COST_TITLES or self.dataset_title:
            return
        dataset = dataset_named(self.dataset)
        object.__setattr__(self, "dataset_title", dataset.title)
        object.__setattr__(self, "protocol_title", dataset.protocol(self.protocol).title)
        if self.metric not in METRIC_TITLES:
            raise unknown("metric", self.metric, METRIC_TITLES)

    @property
    def heading(self) -> str:
        return f"{self.dataset_title}, {self.protocol_title}" if self.dataset else "Cost"

    @property
    def title(self) -> str:
        return (METRIC_TITLES | COST_TITLES)[self.metric]


def columns(dataset: str, protocols: str, metrics: str = "rank1 map") -> tuple[Column, ...]:
    """Each metric under each protocol; both are lists of names separated by spaces."""
    return tuple(Column(dataset, protocol, metric) for protocol in protocols.split() for metric in metrics.split())


@dataclass(frozen=True)
class Row:
    label: str
    method: Method | None = field(default=None, metadata=NOT_STORED)  # None: the row is quoted, not rerun
    published_as: str = ""  # its label in the published numbers, where that differs
    layer: str = ""  # in a picture: the module to look at
    dataset: str = ""  # in a cost table: the dataset whose model is counted
    changes: Changes = ()  # fields of the spec that this row sets
    rerun: bool = False  # follows from `method`, and outlives it in a stored table
    trained_on: str = ""  # a dataset whose model is scored in the other datasets' columns too
    is_imported: bool = False  # follows from `method` likewise
    is_added: bool = False  # by a plugin, to another's table
    on_request: bool = False  # quoted until `rivals` or --row has trained it
    printed_in: tuple[tuple[str, str], ...] = ()  # the tables that have its method's published numbers, and its labels

    def __post_init__(self) -> None:
        check_fields(self)
        object.__setattr__(self, "rerun", self.rerun or self.method is not None)
        object.__setattr__(self, "is_imported", self.is_imported or isinstance(self.method, Imported))
        if self.trained_on and self.method:
            require(not self.is_imported, f"The row {self.label!r} has imported features, so it is not trained here.")
            dataset_named(self.trained_on)

    def origin(self, dataset: str) -> str:
        """Where its model in that dataset's columns comes from, if it was not trained here and on that dataset."""
        is_moved = self.trained_on not in ("", dataset)
        return "trained elsewhere" if self.is_imported else f"trained on {dataset_title(self.trained_on)}" * is_moved


@dataclass(frozen=True)
class AddedRow:
    """A plugin's row, at the end of a table that it does not own."""

    table: str
    row: Row

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True)
class Claim:
    """`winner` scores higher than each of `over` in `column`."""

    text: str
    winner: str
    over: tuple[str, ...]
    column: Column
    terms: tuple[str, ...] = ()  # the loss terms that it is about: if one was idle, it was not tested
    place: int = 1  # 2: one rival may be ahead
    also: tuple[Column, ...] = ()  # it must then hold in at least half of all its columns

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.column, *self.also

    def __post_init__(self) -> None:
        check_fields(self)
        require(1 <= self.place <= len(self.over), f"The claim {self.text!r} names no row to beat.")
        require(self.winner not in self.over, f"The claim {self.text!r} sets {self.winner!r} against itself.")


@dataclass(frozen=True)
class FigureClaim:
    """Among a figure's numbers, the one whose title begins with `measure` is larger in one panel than in another."""

    text: str
    measure: str
    larger: str
    smaller: str


@dataclass(frozen=True, kw_only=True)
class Artifact:
    id: str
    title: str
    rows: tuple[Row, ...] = ()
    claims: tuple[Claim, ...] = ()
    first_trial_only: bool = False
    repeats_are_trials: bool = False  # a repeat is the dataset's next trial, and not another seed of all of them
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_fields(self)
        require(
            re.fullmatch(r"[a-z0-9][a-z0-9_-]*/[a-z0-9][a-z0-9_-]*", self.id) is not None,
            f"The id {self.id!r} must look like 'paper/table1': lower-case letters, digits, - and _.",
        )
        require(len({row.label for row in self.rows}) == len(self.rows), f"Two rows of {self.id} have one label.")
        labels = [row.label for row in self.rows]
        for label in (label for claim in self.claims for label in (claim.winner, *claim.over) if label not in labels):
            raise unknown(f"row of {self.id}", label, labels)

    @property
    def paper(self) -> str:
        return self.id.split("/")[0]

    @property
    def number(self) -> str:
        return self.id.split("/")[1]

    @property
    def kind(self) -> str:
        return "figure" if self.number.startswith("fig") else "table"

    @property
    def datasets(self) -> tuple[str, ...]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Table(Artifact):
    columns: tuple[Column, ...]
    ticks: tuple[str, ...] = ()  # components, ticked where a row's label names them between plus signs
    plot: Literal["dots", "lines"] = "dots"
    compares_methods: bool = False  # rows are different papers: mark the best, and quote other sources too
    against_first_row: bool = False  # chart each row as its difference from the first
    guess: str = ""  # what we had to guess about the setting; each verdict repeats it
    is_sweep: bool = False  # it is trained after the main tables
    fitted: tuple[str, ...] = ()  # metrics that our reading was chosen to match, so that agreeing proves nothing
    is_only_shown: bool = field(default=False, compare=False, metadata=NOT_STORED)  # it trains no row itself
    published_in: str = ""  # the id of the table that its published numbers are printed in, if not this one

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.rows and self.columns), f"{self.id} needs rows and columns.")
        for claim in self.claims:
            is_shown = set(claim.columns) <= set(self.columns)
            require(is_shown, f"The claim {claim.text!r} needs a column that {self.id} lacks.")

    @property
    def datasets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.dataset for column in self.columns if column.dataset))

    @property
    def own_row(self) -> Row:
        """In a comparison, the paper's own method comes last."""
        return [row for row in self.rows if not row.is_added][-1]

    @property
    def counts_cost(self) -> bool:
        return any(not column.dataset for column in self.columns)


@dataclass(frozen=True, kw_only=True)
class Picture(Artifact):
    draw: str  # a function of harness.figures as "module.function", or any other by its full name
    dataset: str = ""  # empty for a schematic, which needs neither data nor training
    needs_masks: bool = False
    shows_people: bool = False  # the datasets' agreements restrict sharing such a picture
    figure_claims: tuple[FigureClaim, ...] = ()
    first_trial_only: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        module = self.draw.partition(".")[0]
        if module in BUILT_IN_DRAWERS:
            require(
                bool(self.dataset) != (module == "schematics"), f"{self.id} needs a dataset, unless it is a schematic."
            )
            has_rows = bool(self.rows) and all(row.rerun for row in self.rows)
            require(has_rows or self.draw in WITHOUT_ROWS, f"{self.id} needs rows, each with a method.")
            uses_masks = module == "activations" or self.draw == "examples.masks"
            object.__setattr__(self, "needs_masks", self.needs_masks or uses_masks)
            object.__setattr__(self, "shows_people", self.shows_people or module in ("activations", "examples"))

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,) if self.dataset else ()

    @property
    def drawer(self) -> tuple[str, str]:
        """Its module, and its name there."""
        module, _, function = self.draw.rpartition(".")
        return f"harness.figures.{module}" if module in BUILT_IN_DRAWERS else module, function


Declared = Table | Picture


def label_key(label: str) -> str:
    """Rows' labels match whatever their letter case and spacing."""
    return "".join(label.casefold().split())


def quoted(labels: str) -> tuple[Row, ...]:
    """Rows that are not rerun, from labels separated by spaces."""
    return tuple(Row(label) for label in labels.split())


def is_best(text: str, winner: str, rows: Iterable[Row], column: Column, *terms: str) -> Claim:
    return Claim(text, winner, tuple(row.label for row in rows if row.label != winner), column, terms)
