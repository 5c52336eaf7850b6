"""Turns targets and the user's choices into jobs: the exact runs behind each row."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from harness.base.errors import InputError, require, unknown
from harness.base.files import digest
from harness.base.serialisation import encode
from harness.data.sources import Sources
from harness.planning import variants
from harness.planning.inputs import Inputs, uses_weights_option
from harness.planning.jobs import Job, Target
from harness.planning.plugins import drawer_digest
from harness.planning.revisions import where_in_users_code
from harness.spec.artifacts import Changes, Declared, Picture, Row, Table, label_key
from harness.spec.dataset import MANIFEST, dataset_named, is_validation, whole_dataset
from harness.spec.imported import Imported
from harness.spec.method import earlier_stages
from harness.spec.overrides import Override, changed, field_named, of_the_run, parse_overrides
from harness.spec.profiles import recipe_for, trials
from harness.spec.recipe import Recipe
from harness.spec.run import IMAGENET, Precision, RunSpec
from harness.spec.setting import Setting
from harness.verdicts.repeats import default_repeats
from harness.workspace.store import Workspace

DRAWING_REVISION = 4  # raise it when a picture would now be drawn differently


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of a command that decide its runs."""

    profile: str = "paper"
    dataset: str = ""  # puts every run on this one
    row: str = ""
    overrides: Sequence[str] = ()
    precision: Precision = "mixed"
    picture_seed: int = 0
    seeds: int | None = None  # None: the fewest that can give verdicts
    first_seed: int = 0
    reading: str = ""
    validates: bool = False


class Resolver:
    def __init__(self, choices: Choices, sources: Sources, workspace: Workspace | None = None) -> None:
        self.choices = choices
        self.sources = sources
        self.inputs = Inputs(sources, workspace)

    def jobs(self, targets: Sequence[Target]) -> list[Job]:
        targets = self._chosen(targets)
        methods = [row.method for target in targets for row in target.artifact.rows if row.method]
        readings = [reading.name for method in methods for reading in method.readings]
        if self.choices.reading and self.choices.reading not in readings:
            raise unknown("reading of these methods called", self.choices.reading, readings or ["none"])
        overrides = parse_overrides(self.choices.overrides, methods)
        for override in overrides:
            require(
                any(_takes(target, override) for target in targets),
                f"Nothing that these targets train takes --set {override}. Leave it out.",
            )
        jobs = [self._job(*self._varied(target, overrides)) for target in targets]
        self._refuse_unused_weights(jobs)
        return jobs

    def _chosen(self, targets: Sequence[Target]) -> list[Target]:
        """Narrows the targets to --row. One that is only shown is left out of a command that would alter it."""
        choices = self.choices
        alters_all = bool(choices.overrides or choices.reading or choices.row or choices.validates)
        kept = [target for target in targets if not (target.is_only_shown and (alters_all or self._moves(target)))]
        if not choices.row:
            return kept or list(targets)
        tables = [target.artifact for target in kept or targets if isinstance(target.artifact, Table)]
        require(bool(tables), "--row narrows a table, and the targets hold none.")
        narrowed, labels = [], []
        for table in tables:
            runnable = [row.label for row in table.rows if row.method]
            labels += runnable
            if named := frozenset(label for label in runnable if label_key(label) == label_key(choices.row)):
                narrowed.append(Target(table, named))
        if not narrowed:
            raise unknown("trained row", choices.row, labels)
        return narrowed

    def _moves(self, target: Target) -> bool:
        dataset, declared = self.choices.dataset, target.artifact.datasets
        return bool(dataset and declared) and (dataset == MANIFEST or dataset not in declared)

    def _varied(self, target: Target, overrides: Sequence[Override]) -> tuple[Target, Setting]:
        """Applies --dataset, --validate, --reading and --set. The setting names each of them that changes a run."""
        choices, datasets = self.choices, target.artifact.datasets
        is_generated = self.sources.generated and all(map(self.sources.is_generated, datasets))
        setting = Setting(profile=choices.profile, generated=choices.profile == "demo" and is_generated)
        if not datasets:
            return target, setting
        setting = replace(setting, precision=choices.precision)
        if self._moves(target):
            target = variants.on_dataset(target, choices.dataset)
            setting = self._on_other_data(setting)
        if choices.validates:
            target = variants.for_validation(target)
            setting = replace(setting, validates=True)
        if choices.reading and (read := variants.under_reading(target, choices.reading)) != target:
            target = read
            setting = replace(setting, reading=choices.reading)
        overrides = [override for override in overrides if _takes(target, override)]
        if altered := self._overridden(target, overrides):
            row = variants.changed_rows(target)[0].label if choices.row else ""
            return altered, replace(setting, changes=tuple(map(str, overrides)), row=row)
        return target, setting

    def _on_other_data(self, setting: Setting) -> Setting:
        manifest = self.sources.manifest
        if manifest is None:
            return replace(setting, dataset=dataset_named(self.choices.dataset).title)
        shown = os.fsencode(f"{manifest.parent.name}/{manifest.name}").decode(errors="replace")
        return replace(setting, generated=False, dataset=shown, manifest=digest(str(manifest)))

    def _overridden(self, target: Target, overrides: Sequence[Override]) -> Target | None:
        """Gives None if they change no run."""
        if not overrides:
            return None
        rows = variants.changed_rows(target)
        for override in overrides:
            fields = [(row.method, field_named(override.name, type(row.method))) for row in rows]
            require(
                len({getattr(method, field) for method, field in fields if field}) < 2,
                f"The rows of {target.artifact.id} differ in {override.name}, so setting it would falsify their "
                "labels. Pick one row with --row.",
            )
        values = [[(override.name, value) for value in override.values] for override in overrides]
        combinations: list[Changes] = list(product(*values))
        if len(combinations) > 1:
            names = [override.name for override in overrides if len(override.values) > 1]
            return variants.swept(target, names, combinations)

        def as_asked(changes: Changes) -> list[tuple[str, str]]:
            altered = [replace(row, changes=row.changes + changes) for row in rows]
            datasets = self._datasets(target.artifact)
            specs = [*self._specs(target.artifact, row, dataset) for row in altered for dataset in datasets]
            stages = [*(*spec.earlier_specs, spec) for spec in specs]
            return [(spec.slot, spec.recipe.backbone) for spec in stages]  # a slot has only the backbone's file name

        return variants.with_changes(target, combinations[0]) if as_asked(combinations[0]) != as_asked(()) else None

    def _datasets(self, artifact: Declared) -> Sequence[str]:
        chosen = self.choices.dataset
        return [name for name in artifact.datasets if not chosen or whole_dataset(name) == chosen]

    def _job(self, target: Target, setting: Setting) -> Job:
        artifact = target.artifact
        specs: dict[str, dict[str, list[RunSpec]]] = {}
        blocked: dict[str, InputError] = {}
        for dataset in self._datasets(artifact):
            unbound = {row.label: self._specs(artifact, row, dataset) for row in artifact.rows if row.method}
            try:
                specs[dataset] = self._bound(target, dataset, unbound)
            except InputError as error:
                blocked[dataset] = error

        firsts = [spec for rows in specs.values() for spec, *_ in rows.values()]
        models = {spec.model_group: self.inputs.model_of(spec) for spec in firsts if spec.trained_on}
        if self.choices.profile != "demo" and any(map(uses_weights_option, firsts)):
            setting = replace(setting, weights=self.inputs.resnet_weights)
        job = Job(target, setting, specs, models, blocked, first_seed=self.choices.first_seed)
        return replace(job, drawing=self._drawing_key(job), repeats=self._repeats(job))

    def _specs(self, artifact: Declared, row: Row, dataset: str) -> list[RunSpec]:
        """Gives the row's spec for each trial, without the fingerprints of its inputs."""
        assert row.method is not None
        profile = self.choices.profile
        trained_on = row.trained_on if row.source_on(dataset) == "transferred" else ""
        try:
            method = changed(row.method, row.changes)
            stages = [*earlier_stages(method), method]
            recipes = [changed(recipe_for(stage, trained_on or dataset, profile), row.changes) for stage in stages]
        except InputError as error:
            raise InputError(f"{artifact.id}, row {row.label!r}: {error}") from error
        except (Exception, SystemExit) as error:  # in a user's own code
            cause = f"{where_in_users_code(error)}{type(error).__name__}: {error}"
            raise InputError(f"{artifact.id}, row {row.label!r}: {cause}") from error

        numbers = self._trials(artifact, row, dataset)
        if isinstance(method, Imported):
            if not method.files or method.dataset != dataset:
                return []
            recipes = [Recipe()]
            require(
                len(numbers) < 2 or all("{trial}" in str(file) for file in method.files),
                f"{dataset_named(dataset).title} has a model for each trial. Put {{trial}} in the names of "
                f"{row.label!r}'s files.",
            )
        precision = of_the_run(row.changes).get("precision", self.choices.precision)
        specs = [
            RunSpec(
                method=stage,
                recipe=recipe,
                dataset=trained_on or dataset,
                profile=profile,
                precision=precision,
                data="",
            )
            for stage, recipe in zip(stages, recipes, strict=True)
        ]
        if trained_on:
            return [
                replace(_chained(specs, 1), dataset=dataset, trial=trial, trained_on=trained_on) for trial in numbers
            ]
        return [_chained(specs, trial) for trial in numbers]

    def _trials(self, artifact: Declared, row: Row, dataset: str) -> Sequence[int]:
        declared = dataset_named(dataset)
        trial = of_the_run(row.changes).get("trial")
        require(trial in (None, 1) or not is_validation(dataset), "--validate holds identities out of trial 1 only.")
        if trial is not None and declared.trials > 1:
            available = trials(declared, "demo" if self.sources.is_generated(dataset) else "paper")
            require(trial in available, f"trial must be from 1 to {available[-1]}.")
            return [trial]
        return [1] if artifact.first_trial_only else trials(declared, self.choices.profile)

    def _bound(self, target: Target, dataset: str, unbound: dict[str, list[RunSpec]]) -> dict[str, list[RunSpec]]:
        """Raises if an input is lacking for the picture, or for a row that is to run. Any other row is left out."""
        bound = {}
        for label, specs in unbound.items():
            try:
                if specs:
                    bound[label] = [self.inputs.bound(spec) for spec in specs]
            except InputError:
                if label in target.labels:
                    raise
        if isinstance(target.artifact, Picture):
            self._inputs_of_picture(target.artifact)
        return bound

    def _inputs_of_picture(self, picture: Picture) -> list[str]:
        needed = ["data", "masks"] if picture.needs_masks else ["data"]
        return [self.inputs.fingerprint(what, picture.dataset) for what in needed]

    def _drawing_key(self, job: Job) -> str:
        """The key names all that a picture is drawn from, or a table's costs are counted from."""
        artifact = job.artifact
        inputs: list[object]
        if not artifact.datasets or any(column.is_cost for column in artifact.columns):
            inputs = [
                [row.method.name, row.method.revision, encode(row.method)]
                for row in artifact.rows
                if row.method and row.source != "imported"
            ]
        elif isinstance(artifact, Picture) and not job.blocked:
            runs = [spec.id for spec in job.first_specs().values()]
            inputs = [*self._inputs_of_picture(artifact), *runs, self.choices.picture_seed]
        else:
            return ""
        if isinstance(artifact, Picture):
            inputs.append(drawer_digest(artifact))
        return f"{artifact.paper}-{artifact.number}-{digest([DRAWING_REVISION, encode(artifact), inputs])}"

    def _repeats(self, job: Job) -> dict[tuple[str, str], int]:
        artifact, groups = job.artifact, job.groups()

        def count(row: Row, dataset: str) -> int:
            if isinstance(artifact, Picture) and not any(row.label in claim.labels for claim in artifact.claims):
                return 1
            if isinstance(row.method, Imported):
                repeats_in_a_file = len(groups[dataset][row.label]) if artifact.repeats_are_trials else 1
                return len(row.method.files) * repeats_in_a_file
            has_a_best = job.setting.validates and artifact.kind == "sweep"  # which must be told from noise
            if self.choices.seeds or not (job.setting.is_reproduction or has_a_best):
                return self.choices.seeds or 1
            return default_repeats(artifact, row, dataset, groups[dataset])

        return {
            (dataset, row.label): count(row, dataset)
            for dataset, rows in job.specs.items()
            for row in artifact.rows
            if row.label in rows and row.label in job.target.labels
        }

    def _refuse_unused_weights(self, jobs: Iterable[Job]) -> None:
        if self.inputs.resnet_weights == IMAGENET or self.choices.profile == "demo":
            return
        trained = [spec for job in jobs for _, _, spec in job.runs() if spec.trains]
        require(
            not trained or any(map(uses_weights_option, trained)),
            "--weights stands in for ResNet-50, and none of these runs starts from that. For another backbone, use "
            "--set backbone=FILE.",
        )


def _chained(stages: Sequence[RunSpec], trial: int) -> RunSpec:
    """Gives the last stage on that trial, linked to those before it."""
    *earlier, last = stages
    return replace(last, trial=trial, earlier=_chained(earlier, trial) if earlier else None)


def _takes(target: Target, override: Override) -> bool:
    """A cost table and a schematic train nothing, so they take no --set."""
    rows = variants.changed_rows(target) if target.artifact.datasets else []
    return any(override.applies_to(row.method) for row in rows if row.method)
