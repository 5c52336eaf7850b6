"""A run's result: the last epoch's scores under every protocol, and what they should be read against."""

from collections.abc import Sequence

from harness.data.index import DatasetIndex
from harness.evaluation.feature_files import read_features, write_features
from harness.evaluation.scoring import Features, Scorer, Scores, near_chance
from harness.spec.artifacts import METRIC_TITLES
from harness.spec.protocol import main_protocols
from harness.workspace.run import Json, Run


def headline(scores: Scores) -> Scores:
    return {metric: scores[metric] for metric in METRIC_TITLES}


def write_result(
    run: Run,
    dataset: DatasetIndex,
    features: Features,
    scorers: dict[str, Scorer],
    trained_people: Sequence[str],
    history: list[Json],
) -> None:
    paths = [dataset.shots[index].path for index in features.shots]
    write_features(run.features_file, paths, features.vectors, dataset=dataset.name, trained_people=trained_people)
    scores = _scores(features, scorers)
    main = main_protocols(dataset.name)
    if history:
        history[-1]["scores"] = {name: headline(scores[name]) for name in main}
        run.write("history", history)
    evaluated = [entry for entry in history if "scores" in entry]
    run.write(
        "result",
        {
            "scores": scores,
            "best_on_test": {name: best_on_test(evaluated, name) for name in main} if evaluated else {},
            "untrained": evaluated[0]["scores"] if evaluated and evaluated[0]["epoch"] == 0 else {},
        },
    )


def best_on_test(evaluated: list[Json], protocol: str) -> Json:
    """The epoch that the field would publish: the one with the best Rank-1 on the test set."""
    best = max((entry for entry in evaluated if entry["epoch"]), key=lambda entry: entry["scores"][protocol]["rank1"])
    return {"epoch": best["epoch"], **best["scores"][protocol]}


def score_new_protocols(run: Run, dataset: DatasetIndex, scorers: dict[str, Scorer]) -> None:
    """A protocol that has become available scores the stored features, and trains nothing."""
    result = run.read("result")
    new = {name: scorer for name, scorer in scorers.items() if name not in result["scores"]}
    if new and run.features_file.exists():
        features = read_features(run.features_file, dataset, run.record["spec"]["trial"])
        run.write("result", result | {"scores": result["scores"] | _scores(features, new)})


def _scores(features: Features, scorers: dict[str, Scorer]) -> dict[str, Scores]:
    scores = {}
    for name, scorer in scorers.items():
        found, chance = scorer(features), scorer.chance()
        scores[name] = found | {"chance": headline(chance), "near_chance": near_chance(found, chance)}
    return scores
