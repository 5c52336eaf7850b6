"""The vocabulary of declarations: tables, pictures and the claims made from them."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from harness.base.errors import InputError, require, unknown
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
DRAWERS_OF_NO_IMAGE = ("distributions", "schematics", "sketches")
DRAWERS_WITHOUT_ROWS = ("examples.grayscale", "examples.masks")
MOST_SEEDS = 100
LAST_SEED = 10_000  # that --first-seed takes
Changes = tuple[tuple[str, Any], ...]
if TYPE_CHECKING:
    Drawer = str | Callable[[Any], object]
else:
    Drawer = str  # a function becomes its name, which msgspec can store

Source = Literal[
    "trained",  # here, on each column's dataset
    "transferred",  # trained here on one dataset, and scored on the others
    "imported",  # features that other code computed
    "quoted",  # published numbers only
]
Role = Literal[
    "own",  # the method that the table is about, or a variant of it
    "control",  # another paper's method, which the table trains beside its own
    "rival",  # another paper's method, which is quoted until some other command has trained it
    "added",  # a plugin's row in a table that it does not own
]
Kind = Literal[
    "ablation",  # variants, all judged by the numbers that we get for them
    "comparison",  # different papers' methods, so a rival may stand on its published number
    "sweep",  # values of one option; it is trained after the main tables
    "readings",  # other readings of a paper, each shown as its difference from the first row
    "control",  # one number of a method with released code, which tests the set-up on its dataset
    "cost",  # sizes of models, with no scores
]


def _derive(record: object, **values: object) -> None:
    """Sets the fields of a frozen record that follow from its others."""
    for name, value in values.items():
        object.__setattr__(record, name, value)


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
        if self.is_cost or self.dataset_title:
            return
        dataset = dataset_named(self.dataset)
        _derive(self, dataset_title=dataset.title, protocol_title=dataset.protocol(self.protocol).title)
        if self.metric not in METRIC_TITLES:
            raise unknown("metric", self.metric, METRIC_TITLES)

    @property
    def is_cost(self) -> bool:
        return self.metric in COST_TITLES

    @property
    def heading(self) -> str:
        return "Cost" if self.is_cost else f"{self.dataset_title}, {self.protocol_title}"

    @property
    def title(self) -> str:
        return (METRIC_TITLES | COST_TITLES)[self.metric]


def columns(dataset: str, protocols: str, metrics: str = "rank1 map") -> tuple[Column, ...]:
    """Gives each metric under each protocol. Both are lists of names separated by spaces."""
    return tuple(Column(dataset, protocol, metric) for protocol in protocols.split() for metric in metrics.split())


def costs(metrics: str = "params_m gmacs images_per_second") -> tuple[Column, ...]:
    """Gives a column for each of the costs, which are separated by spaces."""
    for metric in metrics.split():
        if metric not in COST_TITLES:
            raise unknown("cost", metric, COST_TITLES)
    return tuple(Column("", "", metric) for metric in metrics.split())


@dataclass(frozen=True)
class Row:
    label: str
    method: Method | None = field(default=None, metadata=NOT_STORED)
    _: KW_ONLY
    role: Role | None = None  # by default `own` with a method, and `rival` without
    trained_on: str = ""  # a dataset whose model is scored in the other datasets' columns too
    source: Source = field(default="quoted", init=False)  # follows from those, and outlives a stored row's method
    changes: Changes = ()  # fields of the method or the recipe that this row sets
    repeats: int = 0  # that a reproduction gives it without --seeds; 0 for the fewest that can give verdicts
    published_as: str = ""  # its label in the published numbers, where that differs
    printed_in: tuple[tuple[str, str], ...] = ()  # other tables that have its method's numbers, and its label there
    layer: str = ""  # in a picture: the module to look at
    dataset: str = ""  # in a cost table or a schematic: the dataset whose model is meant
    cite: str = ""  # its paper's key in the user's own bibliography
    venue: str = ""  # where and when that appeared

    def __post_init__(self) -> None:
        check_fields(self)
        if isinstance(self.method, Imported):
            _derive(self, source="imported")
        elif self.method and self.trained_on:
            dataset_named(self.trained_on)
            _derive(self, source="transferred")
        elif self.method:
            _derive(self, source="trained")
        require(
            re.fullmatch(r"[A-Za-z0-9_:./+-]*", self.cite) is not None,
            f"The row {self.label!r} cites {self.cite!r}. Give a BibTeX key, of letters, digits and _ : . / + -.",
        )
        require(0 <= self.repeats <= MOST_SEEDS, f"The row {self.label!r} can have up to {MOST_SEEDS} repeats.")
        _derive(self, role=self.role or ("rival" if self.is_quoted else "own"))
        require(
            self.source == "transferred" or not self.trained_on,
            f"The row {self.label!r} is {self.source}, so it is not trained here. Leave out trained_on.",
        )
        require(
            not (self.is_quoted and self.role == "control"),
            f"The row {self.label!r} is a control, so it needs a method to train.",
        )

    @property
    def is_quoted(self) -> bool:
        return self.source == "quoted"

    def source_on(self, dataset: str) -> Source:
        """A transferred row is a trained one in the columns of its own dataset."""
        return "trained" if self.source == "transferred" and dataset == self.trained_on else self.source

    def origin(self, dataset: str = "") -> str:
        """Says where its model comes from, unless it was trained here and on that dataset."""
        match self.source_on(dataset):
            case "imported":
                return "trained elsewhere"
            case "transferred":
                return f"trained on {dataset_title(self.trained_on)}"
        return ""

    def as_quoted(self) -> Row:
        printed_in = () if self.source == "transferred" else self.printed_in  # those are of models trained in place
        role = "rival" if self.role == "control" else self.role
        return Row(
            self.label,
            role=role,
            published_as=self.published_as,
            printed_in=printed_in,
            cite=self.cite,
            venue=self.venue,
        )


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
    is_best: bool = False  # it is also set against rows that a user's published numbers add to its table
    needs_reading: str = ""  # under any other reading of the paper, it is not tested

    def __post_init__(self) -> None:
        check_fields(self)
        require(1 <= self.place <= len(set(self.over)), f"The claim {self.text!r} names no row to beat.")
        require(self.winner not in self.over, f"The claim {self.text!r} sets {self.winner!r} against itself.")
        require(
            not any(column.is_cost for column in self.columns),
            f"The claim {self.text!r} is about a cost. A claim compares scores.",
        )

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.column, *self.also

    @property
    def labels(self) -> tuple[str, ...]:
        return self.winner, *self.over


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
        labels = [row.label for row in self.rows]
        require(len(set(labels)) == len(labels), f"Two rows of {self.id} have one label.")
        for claim in self.claims:
            for label in claim.labels:
                if label not in labels:
                    raise unknown(f"row of {self.id}", label, labels)

    @property
    def paper(self) -> str:
        return self.id.split("/")[0]

    @property
    def number(self) -> str:
        return self.id.split("/")[1]

    @property
    def noun(self) -> str:
        """What its paper calls it. A sweep is a Table that is printed as a figure."""
        return "figure" if self.number.startswith("fig") else "table"

    def row(self, label: str) -> Row:
        return next(row for row in self.rows if row.label == label)


@dataclass(frozen=True, kw_only=True)
class Table(Artifact):
    columns: tuple[Column, ...]
    kind: Kind = "ablation"
    ticks: tuple[str, ...] = ()  # components, ticked where a row's label names them between plus signs
    plot: Literal["dots", "lines"] = "dots"
    guess: str = ""  # what we had to guess about the setting; each verdict repeats it
    fitted: tuple[str, ...] = ()  # metrics that our reading was chosen to match, so that agreeing proves nothing
    published_in: str = ""  # the id of the table that its published numbers are printed in, if not this one

    # Other ways to give two of the kinds. Nothing reads them but the constructor.
    compares_methods: bool = field(default=False, repr=False, metadata=NOT_STORED)
    is_sweep: bool = field(default=False, repr=False, metadata=NOT_STORED)

    figure_claims: ClassVar[tuple[FigureClaim, ...]] = ()
    shows_people: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.rows and self.columns), f"{self.id} needs rows and columns.")
        _derive(self, kind=self._declared_kind(), compares_methods=False, is_sweep=False)
        for claim in self.claims:
            is_shown = set(claim.columns) <= set(self.columns)
            require(is_shown, f"The claim {claim.text!r} needs a column that {self.id} lacks.")
        require(
            not (self.kind == "readings" and self.claims),
            f"{self.id} is a table of readings, which get too few runs for a claim.",
        )
        require(
            self.kind != "control" or (len(self.rows), len(self.columns), self.claims) == (1, 1, ()),
            f"{self.id} is a control, so it has one row, one column and no claim.",
        )

    def _declared_kind(self) -> Kind:
        if not self.datasets:
            return "cost"
        require(self.kind != "cost", f"{self.id} has columns of scores, so it is no cost table.")
        kinds: set[Kind] = {self.kind} - {"ablation"}
        if self.compares_methods:
            kinds.add("comparison")
        if self.is_sweep:
            kinds.add("sweep")
        require(len(kinds) < 2, f"{self.id} is declared as {' and as '.join(sorted(kinds))}. Choose one kind.")
        return kinds.pop() if kinds else "ablation"

    @property
    def datasets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.dataset for column in self.columns if not column.is_cost))

    def ticks_of(self, row: Row) -> list[bool]:
        return [label_key(tick) in label_parts(row.label) for tick in self.ticks]


@dataclass(frozen=True, kw_only=True)
class Picture(Artifact):
    draw: Drawer  # a function, or its name: "module.function" for one of harness.figures, and else its full name
    dataset: str = ""  # empty for a schematic, which needs neither data nor training
    needs_masks: bool = False
    # The datasets' agreements restrict sharing such a picture, so one of a dataset does unless it says otherwise.
    shows_people: bool | None = None
    figure_claims: tuple[FigureClaim, ...] = ()
    first_trial_only: bool = True

    kind: ClassVar[str] = "picture"
    guess: ClassVar[str] = ""

    def __post_init__(self) -> None:
        if callable(self.draw):
            _derive(self, draw=self._name_of(self.draw))
        super().__post_init__()
        _derive(self, draw=str(self.draw).removeprefix("harness.figures."))
        module = str(self.draw).partition(".")[0]
        if self.shows_people is None:
            _derive(self, shows_people=bool(self.dataset) and module not in DRAWERS_OF_NO_IMAGE)
        if module in BUILT_IN_DRAWERS:
            is_schematic = module == "schematics"
            require(bool(self.dataset) != is_schematic, f"{self.id} needs a dataset, unless it is a schematic.")
            has_rows = bool(self.rows) and not any(row.is_quoted for row in self.rows)
            require(has_rows or self.draw in DRAWERS_WITHOUT_ROWS, f"{self.id} needs rows, each with a method.")
            _derive(self, shows_people=self.shows_people or module not in DRAWERS_OF_NO_IMAGE)
        if module == "activations" or self.draw == "examples.masks":
            _derive(self, needs_masks=True)

    def _name_of(self, function: Callable[[Any], object]) -> str:
        require(
            inspect.isfunction(function) and function.__qualname__.isidentifier(),
            f"{self.id} must be drawn by a function that is defined with def, at the top level of a file.",
        )
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise InputError(
                f"{function.__name__}, which draws {self.id}, must take one argument: the Scene."
            ) from None
        return f"{function.__module__}.{function.__name__}"

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,) if self.dataset else ()

    @property
    def columns(self) -> tuple[Column, ...]:
        """A picture prints no scores, but its claims are judged on some."""
        return tuple(dict.fromkeys(column for claim in self.claims for column in claim.columns))

    @property
    def drawer(self) -> tuple[str, str]:
        """The drawing function's module, and its name there."""
        module, _, function = str(self.draw).rpartition(".")
        return f"harness.figures.{module}" if module in BUILT_IN_DRAWERS else module, function


Declared = Table | Picture


def label_key(label: str) -> str:
    """Rows' labels match whatever their letter case and spacing."""
    return "".join(label.casefold().split())


def label_parts(label: str) -> frozenset[str]:
    return frozenset(label_key(label).split("+"))


def quoted(labels: str) -> tuple[Row, ...]:
    """Makes a quoted row for each of the labels, which are separated by spaces."""
    return tuple(Row(label) for label in labels.split())


def is_best(text: str, winner: str, rows: Iterable[Row], column: Column, *terms: str) -> Claim:
    rivals = tuple(row.label for row in rows if row.label != winner)
    return Claim(text, winner, rivals, column, terms, is_best=True)
