"""`verify`: checks runs against their own evidence, and against the data where that is at hand."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock

import numpy as np
lazy import torch

from harness.base.console import with_progress
from harness.base.errors import Damaged, InputError
from harness.data.index import DatasetIndex
from harness.data.sources import GENERATED, Sources
from harness.evaluation.keyed import answer_key, keyed_scorer
from harness.evaluation.repeats import recurs, sample_of
from harness.evaluation.rescoring import history_faults, score_fault, stored_features
from harness.evaluation.scoring import Features, all_scorers
from harness.scores.versions import StoredScores
from harness.spec.imported import Imported
from harness.spec.method import Method
from harness.spec.protocol import RERANKED
from harness.spec.run import RunSpec, StoredSpec, run_id
from harness.workspace.answer_key import AnswerKey, key_file, read_key
from harness.workspace.checksums import read_weights
from harness.workspace.faults import edited_requests, faults_in_files, is_declared
from harness.workspace.problems import Problems
from harness.workspace.records import Result
from harness.workspace.requests import all_requests
from harness.workspace.run import Run
from harness.workspace.seal import read_seal
from harness.workspace.shown import in_no_table
from harness.workspace.store import Workspace
from harness.workspace.stored_code import code_doubt
lazy from harness.evaluation.trained import trained_model
lazy from harness.planning.models import is_present_code

EMBEDDED = 16  # images of each modality
SAME_MODEL_ABOVE = 0.9995  # the cosine of an image's two features, from any two machines
RUNS_AT_ONCE = 2  # so that one run's files are read while another's features are multiplied
CANNOT_PROVE = (
    "This cannot prove that the weights came from training as the spec says, that no test image was trained on, or "
    "that no worse run was left out. Only training again shows that."
)


@dataclass
class Findings:
    """What was found of one run. Each text is a sentence."""

    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    is_scored: bool = False
    is_embedded: bool = False
    sample: np.ndarray | None = None  # of its features


class Verifier:
    """Checks one run at a time. It runs no code but what is built in, or was given as a plugin."""

    def __init__(self, workspace: Workspace, sources: Sources, *, embeds: bool, every_protocol: bool = False) -> None:
        self.workspace = workspace
        self.sources = sources
        self.demo = Sources(sources.cache, generated=True)
        self.embeds = embeds
        self.every_protocol = every_protocol
        self.shown: dict[str, set[str]] = defaultdict(set)  # by group: the protocols that some table shows
        for request in all_requests(workspace):
            for group in request.all_groups():
                self.shown[group] |= {column.protocol for column in request.artifact.columns}
        self._one_at_a_time = Lock()  # for reading a dataset, and for a network

    def __call__(self, given: Run) -> Findings:
        run = Run(given.folder, Problems())  # so that threads share nothing
        if run.found_record is None:
            return Findings(faults=["spec.json is missing or damaged."])
        findings = Findings(faults=faults_in_files(run))
        result = run.result()
        if result is None:
            if not findings.faults:
                findings.unchecked.append(f"It is {run.status().state}, and has no scores.")
            return findings
        if run.problems:
            return findings
        findings.unchecked += _what_files_leave_open(run)
        findings.faults += history_faults(run, result)
        try:
            self._check_features(run, result, findings)
        except Damaged as error:
            findings.faults.append(str(error))
        return findings

    def key_for(self, run: Run) -> AnswerKey | None:
        return read_key(run) or self._key_from_data(run.record.spec)

    def _check_features(self, run: Run, result: Result, findings: Findings) -> None:
        if not run.features_file.exists():
            raise Damaged(f"{run.features_file.name} is missing.")
        key = self.key_for(run)
        if key is None:
            if read_seal(run) or run.record.format >= 3:
                raise Damaged(f"{key_file(run).name} is missing.")
            findings.unchecked.append("It is of an earlier format, so scoring it again needs the data.")
            return
        features = stored_features(run, key)
        self._score(run, result, key, features, findings)
        if not findings.faults:
            findings.sample = sample_of(features)
            if self.embeds:
                self._check_against_data(run, key, features, findings)

    def _score(self, run: Run, result: Result, key: AnswerKey, features: Features, findings: Findings) -> None:
        """A sealed score that no table shows is left to its seal, as the other protocols take several times as long."""
        seal = read_seal(run)
        people = run.scores_by_identity()
        wanted = self.shown.get(run.record.group, set()) & result.scores.keys() or result.scores.keys()
        if seal and (lacking := seal.scores.keys() - result.scores.keys()):
            findings.faults.append(f"result.json lacks the scores under {min(lacking)}.")
        for name, scores in result.scores.items():
            if seal and name in seal.scores and name not in wanted and not self.every_protocol:
                findings.unchecked.append(
                    "Its scores that no table shows agree with their seal. --every-protocol scores those again too."
                )
            elif name.removesuffix(RERANKED) not in key.protocols:
                if seal:
                    raise Damaged(f"{key_file(run).name} lacks the protocol {name}.")
                findings.unchecked.append(f"The data here lack what the protocol {name} needs.")
            else:
                try:
                    fault = score_fault(keyed_scorer(key, name), features, scores, people.get(name))
                except (ValueError, IndexError) as error:
                    raise Damaged(f"{key_file(run).name} does not fit its features under {name}.") from error
                if fault:
                    findings.faults.append(fault)
                    return
        findings.is_scored = True

    def _check_against_data(self, run: Run, key: AnswerKey, features: Features, findings: Findings) -> None:
        spec = run.record.spec
        has_weights = self._model_run(run).weights_file.exists()
        if not has_weights:
            findings.unchecked.append("It has no weights here, so nothing shows that a model gave its features.")
            if spec.data == GENERATED:  # drawing the demo would take longer than all the rest
                return
        true_key = self._key_from_data(spec)
        if true_key is None:
            findings.unchecked.append(
                "The data that it names are not at hand, so its answer key was taken as it is, and no image was "
                "embedded. Give --data-root, or its manifest as --dataset."
            )
            return
        shared = key.protocols.keys() & true_key.protocols.keys()
        if key.shots != true_key.shots or any(key.protocols[name] != true_key.protocols[name] for name in shared):
            findings.faults.append(f"{key_file(run).name} is not the test set of the data.")
        elif has_weights:
            with self._one_at_a_time:
                self._embed(run, features, findings)

    def _model_run(self, run: Run) -> Run:
        spec = run.record.spec
        return self.workspace.run(run_id(spec.weights, spec.seed)) if spec.trained_on else run

    def _embed(self, run: Run, features: Features, findings: Findings) -> None:
        """The images are picked anew each time, so that nobody can know them beforehand."""
        model_run = self._model_run(run)
        content, record = read_weights(model_run.weights_file)
        name = record.spec.method.name
        method = RunSpec.from_stored(record.spec).method if name in Method.known else None
        if not (method and is_present_code(method, record, model_run.weights_file)):
            findings.unchecked.append(f"Embedding needs the code of {name!r} that trained it, as --plugin.")
            return
        try:
            model = trained_model(model_run.weights_file, content, record, torch.device("cpu"))
        except InputError as error:
            raise Damaged(f"{model_run.weights_file.name} does not fit its model.") from error
        dataset = self._dataset(run.record.spec)
        assert dataset is not None
        test = dataset.split(run.record.spec.trial).test
        for infrared in (False, True):
            positions = [at for at in features.shots.tolist() if dataset.shots[test[at]].infrared == infrared]
            picked = sorted(random.sample(positions, min(EMBEDDED, len(positions))))
            again = model.embed([dataset.files[test[at]] for at in picked], infrared=infrared).astype(np.float32)
            stored = features.unit(np.array(picked))
            if again.shape != stored.shape or not ((again * stored).sum(axis=1) > SAME_MODEL_ABOVE).all():
                findings.faults.append("Its weights give other features than those that it stores.")
                return
        findings.is_embedded = True

    def _dataset(self, spec: StoredSpec) -> DatasetIndex | None:
        """Gives the very data that the spec names, if this machine has them."""
        sources = self.demo if spec.data == GENERATED else self.sources
        try:
            return sources.dataset(spec.dataset) if sources.fingerprint(spec.dataset) == spec.data else None
        except InputError, PermissionError:
            return None

    def _key_from_data(self, spec: StoredSpec) -> AnswerKey | None:
        with self._one_at_a_time:
            dataset = self._dataset(spec)
            return _key_of(dataset, spec.trial) if dataset and spec.trial in dataset.splits else None


@lru_cache(maxsize=16)
def _key_of(dataset: DatasetIndex, trial: int) -> AnswerKey:
    return answer_key(dataset, trial, all_scorers(dataset, trial))


def _what_files_leave_open(run: Run) -> Iterator[str]:
    spec = run.record.spec
    if not read_seal(run):
        yield "It is of an earlier format and has no seal, so an edit to its curves would not show."
        if not is_declared(spec) and spec.method.name != Imported.name:
            yield "Its switches and recipe were not checked against its id, which needs its method as --plugin."
    if doubt := code_doubt(run):
        yield doubt


@dataclass
class Verification:
    runs: dict[str, Findings]  # by id, or by place for another training of a run
    other_faults: list[str]  # of what is no run's own

    @property
    def failed(self) -> dict[str, Findings]:
        return {name: findings for name, findings in self.runs.items() if findings.faults}

    def faults(self) -> list[str]:
        of_runs = [f"{name}: {' '.join(dict.fromkeys(found.faults))}" for name, found in self.failed.items()]
        return of_runs + self.other_faults

    def unchecked(self) -> dict[str, list[str]]:
        """Lists the runs by what could not be checked of them."""
        names = defaultdict(list)
        for name, findings in self.runs.items():
            for text in dict.fromkeys(findings.unchecked):
                names[text].append(name)
        return names


class Seeds:
    """Finds a run that has the features of another seed of its group."""

    def __init__(self) -> None:
        self.samples: dict[str, dict[int, np.ndarray]] = defaultdict(dict)  # by group and seed

    def add(self, run: Run, findings: Findings) -> None:
        if findings.sample is None:
            return
        group = run.record.group
        seed = run.record.spec.seed
        for other_seed, sample in self.samples[group].items():
            if other_seed != seed and recurs(findings.sample, sample):
                findings.faults.append(f"It has the features of {run_id(group, other_seed)}, so it is no new seed.")
                return
        self.samples[group][seed] = findings.sample


class Intake:
    """Verifies the runs that a merge takes."""

    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self.seeds = Seeds()
        self.unscored = 0  # finished runs that were taken without being scored again

    def faults_of(self, run: Run) -> list[str]:
        findings = self.verifier(run)
        self.seeds.add(run, findings)
        if run.result() and not (findings.is_scored or findings.faults):
            self.unscored += 1
        return list(dict.fromkeys(findings.faults))


def verify_runs(runs: Sequence[Run], verifier: Verifier) -> dict[str, Findings]:
    named = {
        training.folder.relative_to(run.folder.parent).as_posix(): training
        for run in runs
        for training in (run, *run.other_trainings())
    }
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        outcomes = pool.map(verifier, named.values(), buffersize=RUNS_AT_ONCE)
        findings = {name: next(outcomes) for name in with_progress(list(named), "Verifying")}
    seeds = Seeds()
    for name, training in named.items():
        seeds.add(training, findings[name])
    return findings


def verify(workspace: Workspace, verifier: Verifier, artifacts: Collection[str] | None = None) -> Verification:
    """Checks the runs of these artifacts, or else all that the workspace holds."""
    scores = StoredScores(workspace)
    versions = [
        version for version in scores.versions() if artifacts is None or version.request.artifact.id in artifacts
    ]
    stored = scores.runs if artifacts is None else dict.fromkeys([*version.runs for version in versions])
    runs = [run.run for run in stored]
    findings = verify_runs(runs, verifier)
    for name in [*version.missing for version in versions]:
        findings[name] = Findings(faults=["It was asked for, and its folder or its spec.json is missing or damaged."])
    for run in in_no_table(runs, scores.requests):
        findings[run.id].faults.append("It is in no table, as the request for it is missing or damaged.")

    run_folders = {workspace.run(name).folder for name in findings}
    others = Problems(edited_requests(workspace))
    for path, problem in workspace.problems.items():
        is_of_a_run = path.is_relative_to(workspace.root / "runs")
        if run_folders.isdisjoint(path.parents) and (artifacts is None or not is_of_a_run):
            others[path] = problem
    return Verification(findings, others.described(workspace.root))
