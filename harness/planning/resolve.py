"""Turns a declaration and the user's options into the exact runs behind each of its rows."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from harness.base.errors import InputError, MissingData, require, unknown
from harness.base.files import digest
from harness.base.serialisation import encode
from harness.data.masks.sources import mask_source
from harness.data.sources import Sources
from harness.methods import COMMON_ASSUMPTIONS
from harness.planning.catalog import is_only_shown
from harness.planning.revisions import code_digest, stored_revision, where_in_users_code
from harness.spec.artifacts import Changes, Claim, Column, Declared, Picture, Row, Table, columns, label_key
from harness.spec.dataset import MANIFEST, dataset_named
from harness.spec.imported import Imported
from harness.spec.method import Method
from harness.spec.overrides import OF_THE_RUN, Override, as_typed, changed, parse_overrides, settable
from harness.spec.profiles import recipe_for, trials
from harness.spec.protocol import RERANKED
from harness.spec.recipe import Recipe
from harness.spec.run import IMAGENET, Precision, RunSpec
from harness.workspace.requests import Request, Setting
from harness.workspace.store import Workspace

DRAWING_REVISION = 2  # raise it when a picture would now be drawn differently


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    profile: str = "paper"
    dataset: str = ""  # puts every run on this one
    row: str = ""
    overrides: Sequence[str] = ()
    precision: Precision = "mixed"
    picture_seed: int = 0
    seeds: int | None = None  # None: the fewest that can give verdicts
    reading: str = ""


@dataclass
class Job:
    """One artifact, resolved."""

    artifact: Declared
    setting: Setting
    specs: dict[str, dict[str, list[RunSpec]]] = field(default_factory=dict)  # by dataset, row and trial; seed 0
    wanted_rows: list[str] = field(default_factory=list)
    blocked: dict[str, InputError] = field(default_factory=dict)  # by dataset
    picture: str = ""
    repeats: dict[tuple[str, str], int] = field(default_factory=dict)  # by dataset and wanted row
    models: dict[str, RunSpec] = field(default_factory=dict)  # by group: those that are scored on another dataset

    def runs(self) -> Iterator[tuple[int, str, RunSpec]]:
        """Each wanted run, after its repeat and its row. A repeat is a seed of every trial, or else the next trial."""
        for (dataset, label), count in self.repeats.items():
            trials = self.specs[dataset][label]
            for repeat in range(count):
                seed, position = divmod(repeat, len(trials)) if self.artifact.repeats_are_trials else (repeat, None)
                for spec in trials if position is None else [trials[position]]:
                    if spec.source:
                        yield repeat, label, replace(self.models[spec.weights], seed=seed)
                    yield repeat, label, replace(spec, seed=seed) if seed else spec

    def first_specs(self) -> dict[str, RunSpec]:
        """By row, the run that a picture shows."""
        return {label: specs[0] for rows in self.specs.values() for label, specs in rows.items()}

    def reranked(self, dataset: str) -> set[str]:
        """The re-ranked protocols that it shows. Every other is scored whether it is shown or not."""
        shown = [*getattr(self.artifact, "columns", ()), *(c for claim in self.artifact.claims for c in claim.columns)]
        return {c.protocol for c in shown if c.dataset == dataset and c.protocol.endswith(RERANKED)}

    def request(self) -> Request:
        groups = {d: {row: [s.group for s in specs] for row, specs in rows.items()} for d, rows in self.specs.items()}
        for label, (spec, *_) in (pair for rows in self.specs.values() for pair in rows.items()):
            if spec.source:
                groups.setdefault(spec.trained_on, {}).setdefault(label, [spec.weights])
        own = [text for row in self.artifact.rows if row.method for text in row.method.assumptions]
        assumptions = tuple(dict.fromkeys([*own, *COMMON_ASSUMPTIONS])) if own and self.artifact.datasets else ()
        blocked = {dataset: str(error) for dataset, error in self.blocked.items()}
        seeds = Counter(group for group, _ in {(spec.group, spec.seed) for _, _, spec in self.runs()})
        methods = {label: spec.method for label, spec in self.first_specs().items()}
        departures = {label: tuple(method.departures()) for label, method in methods.items()}
        readings = {label: tuple(r for r in m.readings if m.under(r.name) != m) for label, m in methods.items()}
        return Request(
            self.setting, self.artifact, groups, self.picture, assumptions, blocked, dict(seeds), departures, readings
        )


class Resolver:
    def __init__(self, options: RunOptions, sources: Sources, workspace: Workspace | None = None) -> None:
        self.options, self.sources, self.workspace = options, sources, workspace
        self._revisions: dict[str, int | str | None] = {}
        self.weights = sources.weights_name()
        self._inputs: dict[tuple[str, bool], str | InputError] = {}

    def jobs(self, artifacts: Sequence[Declared]) -> list[Job]:
        if self.options.overrides or self.options.reading or self.options.row:
            artifacts = [artifact for artifact in artifacts if not is_only_shown(artifact)]
        if self.options.row:
            artifacts = self._with_the_row(artifacts)
        methods = [row.method for artifact in artifacts for row in artifact.rows if row.method]
        readings = [reading.name for method in methods for reading in method.readings]
        if self.options.reading and self.options.reading not in readings:
            raise unknown("reading of these methods called", self.options.reading, readings or ["none"])
        overrides = parse_overrides(self.options.overrides, methods)
        jobs = [self._job(artifact, overrides) for artifact in artifacts]
        return [job for job in jobs if not (is_only_shown(job.artifact) and job.setting.dataset)]

    def _is_wanted(self, row: Row) -> bool:
        is_named = label_key(self.options.row) == label_key(row.label)
        return row.method is not None and (is_named if self.options.row else not row.on_request)

    def _with_the_row(self, artifacts: Sequence[Declared]) -> list[Declared]:
        tables = [artifact for artifact in artifacts if isinstance(artifact, Table)]
        require(bool(tables), "--row narrows a table, and the targets hold none.")
        if having := [table for table in tables if any(map(self._is_wanted, table.rows))]:
            return list(having)
        raise unknown("trained row", self.options.row, (r.label for t in tables for r in t.rows if r.method))

    def _job(self, declared: Declared, overrides: list[Override]) -> Job:
        options = self.options
        generated = self.sources.generated and all(map(self.sources.is_generated, declared.datasets))
        setting = Setting(profile=options.profile, generated=options.profile == "demo" and generated)
        if not declared.datasets:
            revisions = [row.method.revision for row in declared.rows if row.method]
            return Job(declared, setting, picture=self._picture_key(declared, revisions))
        setting = replace(
            setting, precision=options.precision, weights=self.weights if options.profile != "demo" else IMAGENET
        )
        artifact = declared
        if options.dataset == MANIFEST or (options.dataset and options.dataset not in declared.datasets):
            artifact, setting = _moved(declared, options.dataset, options.row), self._on_other_data(setting)
        if any(row.method and row.method.under(options.reading) != row.method for row in artifact.rows):
            rows = tuple(replace(row, method=row.method and row.method.under(options.reading)) for row in artifact.rows)
            artifact, setting = replace(artifact, rows=rows), replace(setting, reading=options.reading)
        artifact, setting = self._overridden(artifact, setting, overrides)

        # An altered table has been cut down to the wanted rows already, and may have relabelled them.
        wanted = [row.label for row in artifact.rows if row.method and (setting.changes or self._is_wanted(row))]
        wanted = [] if is_only_shown(artifact) else wanted
        job = Job(artifact, setting, wanted_rows=wanted)
        if isinstance(artifact, Table) and artifact.counts_cost and not setting.changes:
            job.picture = self._picture_key(artifact, [row.method.revision for row in artifact.rows if row.method])
        for dataset in [options.dataset] if options.dataset else artifact.datasets:
            unbound = {row.label: self._specs(artifact, row, dataset) for row in artifact.rows if row.method}
            job.specs[dataset] = {}
            for label, specs in (pair for pair in unbound.items() if pair[1]):
                try:
                    job.specs[dataset][label] = [self._bound(spec, job) for spec in specs]
                except InputError as error:
                    if label in job.wanted_rows:
                        job.blocked[dataset] = error
            if isinstance(artifact, Picture) and not job.blocked:
                self._bind_picture(job, artifact)
            if dataset in job.blocked:
                del job.specs[dataset]
        request = job.request()
        job.repeats = {
            (d, label): self._repeats(request, d, label)
            for d, rows in job.specs.items()
            for label in wanted
            if label in rows
        }
        return job

    def _repeats(self, request: Request, dataset: str, label: str) -> int:
        artifact = request.artifact
        is_claimed = any(label in (claim.winner, *claim.over) for claim in artifact.claims)
        if isinstance(artifact, Picture) and not is_claimed:
            return 1
        row, trials = next(row for row in artifact.rows if row.label == label), len(request.groups[dataset][label])
        if isinstance(row.method, Imported):
            return len(row.method.files) * (trials if artifact.repeats_are_trials else 1)
        gets_verdicts = request.setting.is_reproduction and not getattr(artifact, "against_first_row", False)
        if self.options.seeds or not gets_verdicts:
            return self.options.seeds or 1
        runs_a_repeat = 1 if artifact.repeats_are_trials or row.origin(dataset) else trials
        return -(-request.first_look(dataset, label) // runs_a_repeat)

    def _on_other_data(self, setting: Setting) -> Setting:
        manifest = self.sources.manifest
        if manifest is None:
            return replace(setting, dataset=dataset_named(self.options.dataset).title)
        shown = os.fsencode(f"{manifest.parent.name}/{manifest.name}").decode(errors="replace")
        return replace(setting, generated=False, dataset=shown, manifest=digest(str(manifest)))

    def _overridden(self, artifact: Declared, setting: Setting, overrides: list[Override]) -> tuple[Declared, Setting]:
        rows = [row for row in artifact.rows if self._is_wanted(row) and not row.is_imported]
        datasets = [self.options.dataset] if self.options.dataset else artifact.datasets

        def slots(changes: Changes) -> list[str]:
            altered = [replace(row, changes=row.changes + changes) for row in rows]
            return [spec.slot for row in altered for d in datasets for spec in self._specs(artifact, row, d)]

        names = {*OF_THE_RUN, *settable(Recipe), *(name for row in rows for name in settable(type(row.method)))}
        overrides = [override for override in overrides if override.name in names]
        for override in overrides:
            if len({getattr(row.method, override.name) for row in rows if hasattr(row.method, override.name)}) > 1:
                raise InputError(
                    f"The rows of {artifact.id} differ in {override.name}, so setting it would falsify their labels. "
                    "Pick one row with --row."
                )
        combinations = list(product(*([(o.name, value) for value in o.values] for o in overrides)))
        if not rows or (len(combinations) == 1 and (not overrides or slots(combinations[0]) == slots(()))):
            return artifact, setting

        setting = replace(setting, changes=tuple(map(str, overrides)), row=rows[0].label if self.options.row else "")
        if len(combinations) == 1:
            altered = {row.label: replace(row, changes=row.changes + combinations[0]) for row in rows}
            return replace(
                artifact, rows=tuple(altered.get(row.label) or _unchanged(row) for row in artifact.rows)
            ), setting
        if not isinstance(artifact, Table):
            raise InputError(f"A sweep makes a table, and {artifact.id} is a picture. Name tables only.")
        return _sweep(artifact, rows, [o.name for o in overrides if len(o.values) > 1], combinations), setting

    def _specs(self, artifact: Declared, row: Row, dataset: str) -> list[RunSpec]:
        """For each trial, without the fingerprints of the inputs."""
        assert row.method is not None
        profile, of_the_run = self.options.profile, dict(row.changes)
        trained_on = row.trained_on if row.trained_on != dataset else ""
        try:
            method = changed(row.method, row.changes)
            recipe = changed(recipe_for(method, trained_on or dataset, profile), row.changes)
        except InputError as error:
            raise InputError(f"{artifact.id}, row {row.label!r}: {error}") from error
        except (Exception, SystemExit) as error:  # in a user's own code
            cause = f"{where_in_users_code(error)}{type(error).__name__}: {error}"
            raise InputError(f"{artifact.id}, row {row.label!r}: {cause}") from error
        declared = dataset_named(dataset)
        available = trials(declared, "demo" if self.sources.is_generated(dataset) else "paper")
        chosen: Sequence[int] = [1] if artifact.first_trial_only else trials(declared, profile)
        if "trial" in of_the_run and declared.trials > 1:
            require(of_the_run["trial"] in available, f"trial must be from 1 to {available[-1]}.")
            chosen = [of_the_run["trial"]]
        if isinstance(method, Imported):
            recipe, chosen = Recipe(), chosen if method.files and method.dataset == dataset else []
            require(
                len(chosen) < 2 or all("{trial}" in name for name in map(str, method.files)),
                f"{declared.title} has a model for each trial. Put {{trial}} in the names of {row.label!r}'s files.",
            )
        precision = of_the_run.get("precision", self.options.precision)
        spec = RunSpec(method=method, recipe=recipe, dataset=dataset, profile=profile, precision=precision, data="")
        return [replace(spec, trial=trial, trained_on=trained_on) for trial in chosen]

    def _bound(self, spec: RunSpec, job: Job) -> RunSpec:
        data = self._input(spec.dataset, masks=False)
        if isinstance(spec.method, Imported):
            return replace(spec, data=data, weights=self.sources.features_name(spec.method, spec.trial))
        if spec.trained_on:
            model = self._bound(replace(spec, dataset=spec.trained_on, trial=1, trained_on=""), job)
            job.models[model.group] = model
            return replace(spec, data=data, weights=model.group, stored_revision=model.stored_revision)
        masks = self._input(spec.dataset, masks=True) if spec.method.needs_masks else ""
        backbone = spec.recipe.pretrained and spec.recipe.backbone
        weights = self.sources.weights_name(backbone) if backbone else self.weights * spec.recipe.pretrained
        return replace(spec, data=data, masks=masks, weights=weights, stored_revision=self._revision(spec.method))

    def _revision(self, method: Method) -> int | str | None:
        if method.name not in self._revisions:
            runs = self.workspace.runs() if self.workspace and code_digest(method) else []
            self._revisions[method.name] = stored_revision(method, (run.record for run in runs))
        return self._revisions[method.name]

    def _input(self, dataset: str, *, masks: bool) -> str:
        """A fingerprint. What is wrong with an input is found once, however many rows need it."""
        if (dataset, masks) not in self._inputs:
            try:
                found = mask_source(self.sources, dataset) if masks else self.sources.fingerprint(dataset)
                self._inputs[dataset, masks] = found
            except InputError as error:
                self._inputs[dataset, masks] = error
        if isinstance(known := self._inputs[dataset, masks], InputError):
            raise known
        return known

    def _bind_picture(self, job: Job, picture: Picture) -> None:
        try:
            inputs = [self._input(picture.dataset, masks=False)]
            inputs += [self._input(picture.dataset, masks=True)] if picture.needs_masks else []
        except InputError as error:
            job.blocked[picture.dataset] = error
            return
        runs = [spec.id for spec in job.first_specs().values()]
        job.picture = self._picture_key(picture, [*inputs, *runs, self.options.picture_seed])

    def _picture_key(self, artifact: Declared, inputs: list) -> str:
        return f"{artifact.paper}-{artifact.number}-{digest([DRAWING_REVISION, encode(artifact), inputs])}"


def missing_only(jobs: Sequence[Job]) -> bool:
    return all(isinstance(error, MissingData) for job in jobs for error in job.blocked.values())


def _moved(artifact: Declared, dataset: str, named_row: str) -> Declared:
    if isinstance(artifact, Picture):
        return replace(artifact, dataset=dataset, claims=())
    metrics = " ".join(dict.fromkeys(column.metric for column in artifact.columns if column.dataset))
    moved = columns(dataset, " ".join(dataset_named(dataset).main_protocols), metrics)
    rows = tuple(
        row
        for row in artifact.rows
        if row.method and not (isinstance(row.method, Imported) and row.method.dataset != dataset)
        if not row.on_request or label_key(row.label) == label_key(named_row)
    )
    labels = {row.label for row in rows}
    claims = {
        claim.text: replace(claim, column=Column(dataset, moved[0].protocol, claim.column.metric), also=())
        for claim in artifact.claims
        if {claim.winner, *claim.over} <= labels
    }
    return replace(
        artifact, rows=rows, columns=moved, claims=tuple(claims.values()), guess="", notes=(), compares_methods=False
    )


def _unchanged(row: Row) -> Row:
    """Beside changed rows, one that --row left out is only quoted."""
    return row if row.is_imported else replace(row, method=None, rerun=False)


def _sweep(table: Table, rows: list[Row], swept: list[str], combinations: Sequence[Changes]) -> Table:
    def values(changes: Changes) -> str:
        return " ".join(f"{name}={as_typed(value)}" for name, value in changes if name in swept)

    def label(row: Row, changes: Changes) -> str:
        return values(changes) if len(rows) == 1 else f"{row.label}: {values(changes)}"

    def among(changes: Changes, claim: Claim) -> Claim:
        renamed = {row.label: label(row, changes) for row in rows}
        winner, *over = (renamed.get(name, name) for name in (claim.winner, *claim.over))
        return replace(claim, text=f"{claim.text} ({values(changes)})", winner=winner, over=tuple(over))

    swept_rows = [
        Row(label(row, c), row.method, changes=row.changes + c, trained_on=row.trained_on)
        for row in rows
        for c in combinations
    ]
    return Table(
        id=table.id,
        title=f"Sweep of {' and '.join(swept)}" + (f" for {rows[0].label}" if len(rows) == 1 else ""),
        rows=(*(_unchanged(row) for row in table.rows if row not in rows), *swept_rows),
        claims=tuple(among(c, claim) for claim in table.claims for c in combinations),
        columns=table.columns,
        first_trial_only=table.first_trial_only,
        repeats_are_trials=table.repeats_are_trials,
        plot="lines" if len(rows) == len(swept) == 1 else "dots",
    )
