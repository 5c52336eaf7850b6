"""Published numbers, each with its source: ours from the papers, and those that a user supplies."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from harness.base.errors import InputError, unknown
from harness.base.sheets import Line, read_sheet
from harness.spec.artifacts import COST_TITLES, METRIC_TITLES, Column, Declared, Row, Table, label_key
from harness.spec.dataset import dataset_named, dataset_typed_as

Key = tuple[str, str, str, str, str]
LARGEST_COST = 1e12
REVISION = "own-revision"  # the provenance of a number with which a method's authors replaced their own
LITERATURE = ""  # in place of an artifact, for numbers from sources other than the paper


@dataclass(frozen=True)
class Published:
    artifact: str
    row: str
    dataset: str
    protocol: str
    metric: str
    printed: str  # keeps the source's decimals
    provenance: str
    source: str
    note: str = ""

    @property
    def value(self) -> float:
        return float(self.printed)

    @property
    def key(self) -> Key:
        return key_of(self.artifact, self.row, self.dataset, self.protocol, self.metric)


def key_of(artifact: str, row: str, dataset: str, protocol: str, metric: str) -> Key:
    return artifact, label_key(row), dataset, protocol, metric


def by_key(numbers: Iterable[Published]) -> dict[Key, Published]:
    """Later numbers replace earlier ones."""
    return {number.key: number for number in numbers}


def published_for(
    table: Table, row: Row, column: Column, numbers: Mapping[Key, Published], *, published_in_full: bool
) -> Published | None:
    """A cell's number is the first that exists of: its own table's, its method's in another table, the literature's.

    A method that we rerun is held to its authors' revision before all of those.
    """
    labels = row.label, row.published_as
    if row.source_on(column.dataset) == "trained" and table.kind == "comparison":
        for label in labels:
            number = numbers.get(key_of(LITERATURE, label, column.dataset, column.protocol, column.metric))
            if number and number.provenance == REVISION:
                return number

    places = [(table.published_in or table.id, label) for label in labels]
    if row.source_on(column.dataset) in ("trained", "quoted"):  # else it is not the model that was published
        places += row.printed_in
        # Another source stands in only where the paper's own table could not be read, never for a printed dash.
        if table.kind == "comparison" and not published_in_full and row.role != "added":
            places += [(LITERATURE, label) for label in labels]

    protocol, metric = column.protocol, column.metric
    if column.published_as and column.is_cost:
        metric = column.published_as
    elif column.published_as and row.role == "own":
        protocol = column.published_as
    for artifact, label in places:
        if number := numbers.get(key_of(artifact, label, column.dataset, protocol, metric)):
            return number
    return None


def read_published(path: Path, artifacts: Collection[str]) -> list[Published]:
    numbers: dict[Key, Published] = {}
    for line in read_sheet(path, ("row", "metric"), {"method": "row", "table": "artifact"}):
        if "value" not in line.cells:
            raise InputError(f"{path} has no column value.")
        if line.cells["value"].lower() in ("", "n/a", "-", "–", "—"):
            continue
        try:
            number = _parse(line, path, artifacts)
        except InputError as error:
            raise InputError(f"{line.where}: {error}") from error
        if numbers.setdefault(number.key, number).value != number.value:
            raise InputError(f"{line.where} gives a second value for {number.row}'s {number.metric}. Keep one.")
    return list(numbers.values())


def _parse(line: Line, path: Path, artifacts: Collection[str]) -> Published:
    cells = line.cells
    metric = re.sub(r"^r(?=\d)", "rank", re.sub(r"[\s@=%()-]", "", cells["metric"].lower()))
    if metric not in METRIC_TITLES | COST_TITLES:
        raise unknown("metric", cells["metric"], METRIC_TITLES | COST_TITLES)
    artifact = _artifact(cells.get("artifact", ""), path, artifacts)
    typed = dataset_typed_as(cells.get("dataset", ""))
    dataset = typed.name if typed else cells.get("dataset", "").lower()
    protocol = cells.get("protocol", "").lower()
    if metric in METRIC_TITLES and (artifact or protocol):
        dataset_named(dataset).protocol(protocol)
    printed = cells["value"].removesuffix("%").strip().replace(",", ".")
    largest = 100 if metric in METRIC_TITLES else LARGEST_COST
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", printed) or float(printed) > largest:
        raise InputError(f"the value {cells['value']!r} is not a number such as 72.68.")
    if metric in METRIC_TITLES and 0 < float(printed) <= 1 and not cells["value"].endswith("%"):
        raise InputError(f"{printed} may be a fraction. Give percentages: 72.68, not 0.7268; or write {printed}%.")
    provenance = cells.get("provenance", "").lower() or "table"
    source = cells.get("source") or path.name
    return Published(
        artifact, cells["row"], dataset, protocol, metric, printed, provenance, source, cells.get("note", "")
    )


def _artifact(name: str, path: Path, artifacts: Collection[str]) -> str:
    name = "".join(name.lower().split()).replace("figure", "fig")
    if not name and path.stem == "literature":
        return LITERATURE
    matches = [artifact for artifact in artifacts if name in (artifact, artifact.split("/")[1])]
    if len(matches) > 1:
        matches = [artifact for artifact in matches if artifact.split("/")[0] in path.stem.lower()] or matches
    if len(matches) > 1:
        raise InputError(f"{name!r} could be {' or '.join(matches)}. Write one of those.")
    if not matches:
        raise unknown("artifact", name, artifacts)
    return matches[0]


def doubts(numbers: Iterable[Published], artifacts: Mapping[str, Declared]) -> list[str]:
    """Warns of each number that no column would show, and each new row that is spelt nearly like one of ours."""
    warnings = []
    for number in numbers:
        if number.artifact == LITERATURE:
            continue
        artifact = artifacts[number.artifact]
        shown = artifact.columns if isinstance(artifact, Table) else ()
        place = (number.dataset, number.protocol, number.metric)
        if place not in {(column.dataset, column.protocol, column.metric) for column in shown}:
            warnings.append(
                f"{artifact.id} has no column {' '.join(place).strip()}, so {number.row}'s number is not shown."
            )
        labels = {label_key(name): row.label for row in artifact.rows for name in (row.label, row.published_as) if name}
        if label_key(number.row) not in labels and (near := get_close_matches(label_key(number.row), labels, 1, 0.75)):
            warnings.append(f"{number.row!r} becomes a new row of {artifact.id}. Did you mean {labels[near[0]]!r}?")
    return list(dict.fromkeys(warnings))
