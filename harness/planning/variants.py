"""What a target becomes under `--dataset`, `--reading` and `--set`."""

from collections.abc import Sequence
from dataclasses import replace

from harness.base.errors import InputError, require
from harness.planning.jobs import Target
from harness.spec.artifacts import Changes, Claim, Column, Kind, Picture, Row, Table, columns
from harness.spec.dataset import VALIDATION, dataset_named
from harness.spec.imported import Imported
from harness.spec.overrides import as_typed


def on_dataset(target: Target, dataset: str) -> Target:
    """On a dataset that it was not declared for, a table keeps only the rows that can be run there."""
    artifact = target.artifact
    if isinstance(artifact, Picture):
        return replace(target, artifact=replace(artifact, dataset=dataset, claims=()))

    def can_move(row: Row) -> bool:
        if isinstance(row.method, Imported):
            return row.method.dataset == dataset
        return not row.is_quoted and (row.role != "rival" or row.label in target.labels)

    rows = tuple(filter(can_move, artifact.rows))
    require(bool(rows), f"{artifact.id} has no row that can be run on that dataset. Leave out --dataset.")
    labels = {row.label for row in rows}
    protocols = dataset_named(dataset).main_protocols
    metrics = dict.fromkeys(column.metric for column in artifact.columns if not column.is_cost)
    claims = {
        claim.text: replace(claim, column=Column(dataset, protocols[0], claim.column.metric), also=())
        for claim in artifact.claims
        if labels.issuperset(claim.labels)
    }
    moved = replace(
        artifact,
        rows=rows,
        columns=columns(dataset, " ".join(protocols), " ".join(metrics)),
        claims=tuple(claims.values()),
        kind="ablation" if artifact.kind == "comparison" else artifact.kind,  # nothing is published there
        guess="",
        notes=(),
    )
    return Target(moved, target.labels & labels)


def for_validation(target: Target) -> Target:
    """Nothing is published on validation identities, so only the rows that are trained here remain, and no claim."""
    artifact = target.artifact
    rows = tuple(
        replace(row, trained_on=row.trained_on + VALIDATION if row.trained_on else "") for row in changed_rows(target)
    )
    if isinstance(artifact, Picture):
        dataset = artifact.dataset + VALIDATION
        require(len(rows) == len(artifact.rows), f"{artifact.id} shows imported features, which are of the test set.")
        return _running_all(replace(artifact, dataset=dataset, rows=rows, claims=(), figure_claims=()))

    def is_kept(column: Column) -> bool:
        return column.is_cost or dataset_named(column.dataset).protocol(column.protocol).draws != "official"

    def moved(column: Column) -> Column:
        return column if column.is_cost else Column(column.dataset + VALIDATION, column.protocol, column.metric)

    shown = tuple(dict.fromkeys(map(moved, filter(is_kept, artifact.columns))))
    require(bool(rows), f"{artifact.id} has no row that is trained here. Leave out --validate.")
    kind: Kind = "sweep" if artifact.kind == "sweep" else "ablation"
    return _running_all(replace(artifact, rows=rows, columns=shown, claims=(), kind=kind, guess="", notes=()))


def under_reading(target: Target, reading: str) -> Target:
    rows = tuple(replace(row, method=row.method.under(reading)) if row.method else row for row in target.artifact.rows)
    return replace(target, artifact=replace(target.artifact, rows=rows))


def changed_rows(target: Target) -> list[Row]:
    """`--set` changes the rows that a command runs, but for imported ones."""
    return [row for row in target.artifact.rows if row.label in target.labels and row.source != "imported"]


def with_changes(target: Target, changes: Changes) -> Target:
    changed = {row.label: replace(row, changes=row.changes + changes) for row in changed_rows(target)}
    rows = tuple(changed.get(row.label) or _beside_changed_rows(row) for row in target.artifact.rows)
    return _running_all(replace(target.artifact, rows=rows))


def swept(target: Target, names: Sequence[str], combinations: Sequence[Changes]) -> Target:
    """Makes a table with each row under each combination. `names` are the fields that have several values."""
    table, rows = target.artifact, changed_rows(target)
    if not isinstance(table, Table):
        raise InputError(f"A sweep makes a table, and {table.id} is a picture. Name tables only.")

    def values(changes: Changes) -> str:
        return " ".join(f"{name}={as_typed(value)}" for name, value in changes if name in names)

    def label(row: Row, changes: Changes) -> str:
        return values(changes) if len(rows) == 1 else f"{row.label}: {values(changes)}"

    def claim_under(changes: Changes, claim: Claim) -> Claim:
        renamed = {row.label: label(row, changes) for row in rows}
        winner, *over = (renamed.get(name, name) for name in claim.labels)
        return replace(claim, text=f"{claim.text} ({values(changes)})", winner=winner, over=tuple(over))

    others = [_beside_changed_rows(row) for row in table.rows if row not in rows]
    variants = [
        Row(label(row, changes), row.method, changes=row.changes + changes, trained_on=row.trained_on)
        for row in rows
        for changes in combinations
    ]
    title = f"Sweep of {' and '.join(names)}"
    sweep = Table(
        id=table.id,
        title=f"{title} for {rows[0].label}" if len(rows) == 1 else title,
        kind="sweep",
        rows=(*others, *variants),
        claims=tuple(claim_under(changes, claim) for claim in table.claims for changes in combinations),
        columns=table.columns,
        first_trial_only=table.first_trial_only,
        repeats_are_trials=table.repeats_are_trials,
        plot="lines" if len(rows) == len(names) == 1 else "dots",
    )
    return _running_all(sweep)


def _beside_changed_rows(row: Row) -> Row:
    """A trained row that --row left out is only quoted, since its runs are not of the changed setting."""
    return row if row.source == "imported" else row.as_quoted()


def _running_all(artifact: Table | Picture) -> Target:
    return Target(artifact, frozenset(row.label for row in artifact.rows if row.method))
