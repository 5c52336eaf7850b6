"""A run's result: the last epoch's scores under every protocol, and what they should be read against."""

from msgspec.structs import replace

from harness.base.errors import InputError
from harness.data.index import DatasetIndex
from harness.evaluation.feature_files import read_features, write_features
from harness.evaluation.keyed import answer_key
from harness.evaluation.scoring import Features, Scorer
from harness.workspace.answer_key import add_to_key, write_key
from harness.workspace.records import BestEpoch, Epoch, Metrics, Result, TrainedOn
from harness.workspace.run import Run
from harness.workspace.seal import seal_more_scores, write_seal


def write_result(
    run: Run, dataset: DatasetIndex, features: Features, scorers: dict[str, Scorer], history: list[Epoch]
) -> None:
    paths = [dataset.shots[index].path for index in features.shots]
    spec = run.record.spec
    trained = TrainedOn("", []) if spec.trained_on else dataset.trained_on(spec.trial)
    write_features(run.features_file, paths, features.vectors, trained)
    scores = {name: scorer.beside_chance(features) for name, scorer in scorers.items()}
    main = [name for name in dataset.declared.main_protocols if name in scores]
    run.write("people", {name: scorers[name].by_identity(features) for name in main})
    best = {}
    untrained = {}
    if history:
        history[-1] = replace(history[-1], scores={name: Metrics(**scores[name].by_name()) for name in main})
        run.write("history", history)
        best = {name: best_on_test(history, name) for name in main}
        if history[0].epoch == 0:
            untrained = history[0].scores
    write_key(run, answer_key(dataset, spec.trial, scorers))
    write_seal(run, scores)
    run.write("result", Result(scores=scores, best_on_test=best, untrained=untrained))


def best_on_test(history: list[Epoch], protocol: str) -> BestEpoch:
    """Finds the epoch that the field would publish: the one with the best Rank-1 on the test set."""
    evaluated = [entry for entry in history if entry.epoch and protocol in entry.scores]
    best = max(evaluated, key=lambda entry: entry.scores[protocol].rank1)
    return BestEpoch(epoch=best.epoch, **best.scores[protocol].by_name())


def add_scores(run: Run, result: Result, dataset: DatasetIndex, scorers: dict[str, Scorer]) -> None:
    """Scores the stored features under the protocols that the result lacks, and by identity for a run of format 1."""
    new = {name: scorer for name, scorer in scorers.items() if name not in result.scores}
    if not new and run.scores_by_identity():
        return
    trial = run.record.spec.trial
    try:
        features = read_features(run.features_file, dataset, trial)
    except InputError:
        fault = "is damaged" if run.features_file.exists() else "is missing"
        run.problems[run.features_file] = (
            f"{fault}, so the run gets no new scores. Merge a workspace that has it, or delete the run's result.json "
            "and repeat the command, which embeds the images again"
        )
        return
    usable = {name: scorer for name, scorer in scorers.items() if scorer.covers(features)}
    if not run.scores_by_identity():
        main = [name for name in dataset.declared.main_protocols if name in usable]
        run.write("people", {name: scorers[name].by_identity(features) for name in main})
    added = {name: scorer.beside_chance(features) for name, scorer in new.items() if name in usable}
    add_to_key(run, answer_key(dataset, trial, usable))
    seal_more_scores(run, added)
    run.write("result", replace(result, scores=result.scores | added))
