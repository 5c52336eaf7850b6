"""A target, and the job that it resolves to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.base.errors import InputError
from harness.planning.assumptions import assumptions_of
from harness.planning.replaced import replaced_values
from harness.spec.artifacts import Declared, Picture
from harness.spec.citations import citations_of
from harness.spec.imported import Imported
from harness.spec.protocol import RERANKED
from harness.spec.run import RunSpec
from harness.spec.setting import Setting
from harness.workspace.requests import Groups, Request, stage_label


@dataclass(frozen=True)
class Target:
    """An artifact, with the rows of it that a command runs."""

    artifact: Declared
    labels: frozenset[str]

    @staticmethod
    def of(artifact: Declared) -> Target:
        """Unless a command says otherwise, it runs every row that has a method and is no rival."""
        return Target(artifact, frozenset(row.label for row in artifact.rows if row.method and row.role != "rival"))

    @property
    def is_only_shown(self) -> bool:
        """Its rows then show the runs of other targets."""
        return not self.labels and any(row.method for row in self.artifact.rows)


@dataclass(frozen=True)
class Job:
    """A target under a setting, with the exact runs behind each of its rows."""

    target: Target
    setting: Setting
    specs: Mapping[str, Mapping[str, Sequence[RunSpec]]] = frozendict()  # by dataset, row and trial; of seed 0
    models: Mapping[str, RunSpec] = frozendict()  # by group: those that transferred rows score
    blocked: Mapping[str, InputError] = frozendict()  # by dataset
    drawing: str = ""  # the key of what is drawn for a picture, or counted for a table's costs
    repeats: Mapping[tuple[str, str], int] = frozendict()  # by dataset, for each row that it runs
    first_seed: int = 0

    @property
    def artifact(self) -> Declared:
        return self.target.artifact

    def runs(self) -> Iterator[tuple[int, str, RunSpec]]:
        """Yields each run after its repeat and its row. A repeat is a seed of every trial, or else the next trial."""
        for (dataset, label), count in self.repeats.items():
            trials = self.specs[dataset][label]
            for repeat in range(count):
                if self.artifact.repeats_are_trials:
                    seed, position = divmod(repeat, len(trials))
                    specs = trials[position : position + 1]
                else:
                    seed, specs = repeat, trials
                seed += self._first_seed_of(trials[0])
                for spec in specs:
                    for needed in self._needed_by(spec):
                        yield repeat, label, replace(needed, seed=seed)
                    yield repeat, label, replace(spec, seed=seed) if seed else spec

    def _needed_by(self, spec: RunSpec) -> list[RunSpec]:
        if model := self.models.get(spec.model_group):
            return [*model.earlier_specs, model]
        return spec.earlier_specs

    def stage_label(self, label: str, spec: RunSpec) -> str:
        """Names one of a row's runs: by the row, or as its earlier stage."""
        groups = {*rows.get(label, ()) for rows in self.groups().values()}
        return label if spec.group in groups else stage_label(label, len(spec.earlier_specs) + 1)

    def _first_seed_of(self, spec: RunSpec) -> int:
        """A picture shows seed 0, and the seeds of imported features are the places of their files."""
        return 0 if isinstance(self.artifact, Picture) or isinstance(spec.method, Imported) else self.first_seed

    def first_specs(self) -> dict[str, RunSpec]:
        """Gives each row's first run, which is the one that a picture shows."""
        return {label: trials[0] for rows in self.specs.values() for label, trials in rows.items()}

    def reranked(self, dataset: str) -> set[str]:
        """Names the re-ranked protocols that it shows. Every other is scored whether it is shown or not."""
        shown = {column.protocol for column in self.artifact.columns if column.dataset == dataset}
        return {protocol for protocol in shown if protocol.endswith(RERANKED)}

    def groups(self) -> Groups:
        groups = {
            dataset: {label: [spec.group for spec in trials] for label, trials in rows.items()}
            for dataset, rows in self.specs.items()
        }
        for rows in self.specs.values():
            for label, (spec, *_) in rows.items():
                if spec.model_group:
                    groups.setdefault(spec.trained_on, {}).setdefault(label, [spec.model_group])
        return groups

    def _groups_with_stages(self) -> Groups:
        """Each earlier stage is listed as a row is, so that pages, bundles and `verify` account for its runs."""
        groups = self.groups()
        for rows in self.specs.values():
            for label, trials in rows.items():
                trained = [self.models[trials[0].model_group]] if trials[0].model_group else trials
                for number, stage in enumerate(zip(*(spec.earlier_specs for spec in trained), strict=True), 1):
                    groups[trained[0].dataset].setdefault(stage_label(label, number), [spec.group for spec in stage])
        return groups

    def seeds(self) -> dict[str, int]:
        """Counts the seeds that it asks for, by group."""
        runs = dict.fromkeys((spec.group, spec.seed) for _, _, spec in self.runs())
        return dict(Counter(group for group, _ in runs))

    def request(self) -> Request:
        methods = {label: spec.method for label, spec in self.first_specs().items()}
        return Request(
            self.setting,
            self.artifact,
            groups=self._groups_with_stages(),
            drawing=self.drawing,
            assumptions=(*replaced_values(self.specs), *assumptions_of(self.specs)),
            blocked={dataset: str(error) for dataset, error in self.blocked.items()},
            seeds=self.seeds(),
            first_seeds={spec.group: first for _, _, spec in self.runs() if (first := self._first_seed_of(spec))},
            citations=citations_of(spec.stored() for repeat, _, spec in self.runs() if repeat == 0),
            departures={label: tuple(method.departures()) for label, method in methods.items()},
            readings={
                label: tuple(reading for reading in method.readings if method.under(reading.name) != method)
                for label, method in methods.items()
            },
        )
