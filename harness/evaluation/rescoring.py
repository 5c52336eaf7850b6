"""Scores a finished run again from its stored features, and says where its records differ."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from harness.base.errors import Damaged, InputError
from harness.evaluation.array_files import read_arrays
from harness.evaluation.run_scores import best_on_test
from harness.evaluation.scoring import Features, Scorer
from harness.spec.artifacts import METRIC_TITLES
from harness.workspace.answer_key import AnswerKey
from harness.workspace.records import IdentityScores, Result, Scores
from harness.workspace.run import Run

ROUNDING = 2e-6  # of a cosine in float32, which differs between processors and libraries
LAST_DIGIT = 0.0011  # people.json has three decimals


def stored_features(run: Run, key: AnswerKey) -> Features:
    """Their shots are positions in the key."""
    positions = {shot.path: position for position, shot in enumerate(key.shots)}
    try:
        arrays = read_arrays(run.features_file)
        shots = np.array([positions[path] for path in arrays["paths"].tolist()])
        features = Features(shots, arrays["features"])
        is_whole = len(features.vectors) == len(shots) and bool((np.diff(shots) > 0).all())
        is_whole = is_whole and features.vectors.ndim == 2 and features.vectors.dtype.kind == "f"
    except InputError, LookupError, TypeError:
        is_whole = False
    if not is_whole:
        raise Damaged(f"{run.features_file.name} is damaged, or is not of this test set.")
    return features


def score_fault(scorer: Scorer, features: Features, scores: Scores, people: IdentityScores | None) -> str:
    """Names the first number that the features do not give, unless rounding could have moved it that far."""
    name = scorer.protocol.title
    stored = _numbers(scores, people)
    with np.errstate(all="ignore"):  # a feature of zeros is found by the scores that it gives
        again = _scored(scorer, features, people is not None)
        if again.keys() != stored.keys():
            return f"Its records of {name} are not of the test set that its features are."
        differing = [what for what in stored if not abs(stored[what] - again[what]) <= LAST_DIGIT]
        if not differing:
            return ""
        low, high = (_scored(_favouring(scorer, lead), features, people is not None) for lead in (-ROUNDING, ROUNDING))
    for what in differing:
        # A mean that moves this far can move the deviation over ten draws by less than four times as much.
        mean = what.removesuffix("'s deviation")
        slack = (high[mean] - low[mean]) * (1 if mean == what else 4)
        if not abs(stored[what] - again[what]) <= slack + LAST_DIGIT:
            return f"{what} under {name} is stored as {stored[what]:.3f}, and its features give {again[what]:.3f}."
    return ""


def _favouring(scorer: Scorer, lead: float) -> Scorer:
    favouring = copy(scorer)
    favouring.lead = lead
    return favouring


def _scored(scorer: Scorer, features: Features, has_people: bool) -> dict[str, float]:
    draws = scorer.by_draw(features)
    return _numbers(scorer.summary(draws), scorer.per_identity(draws) if has_people else None)


def _numbers(scores: Scores, people: IdentityScores | None) -> dict[str, float]:
    """Names every number, as a message would."""
    numbers = {METRIC_TITLES[metric]: value for metric, value in scores.by_name().items()}
    numbers |= {f"The curve at rank {rank}": value for rank, value in enumerate(scores.cmc, 1)}
    numbers |= {f"{METRIC_TITLES.get(metric)}'s deviation": value for metric, value in scores.draw_deviation.items()}
    numbers |= {"The number of queries": scores.queries, "The gallery's size": scores.gallery}
    if people:
        for metric, values in people.scores.items():
            for person, value in zip(people.people, values, strict=False):
                numbers[f"{METRIC_TITLES.get(metric)} of identity {person}"] = value
        for person, count in zip(people.people, people.queries, strict=False):
            numbers[f"The number of queries of identity {person}"] = count
    return numbers


def history_faults(run: Run, result: Result) -> Iterator[str]:
    """The features of earlier epochs are not kept, so their scores can only be set against each other."""
    history = run.history()
    if not history:
        if result.best_on_test or result.untrained:
            yield "history.json is missing."
        return
    last = history[-1].scores
    if any(name not in result.scores or last[name].by_name() != result.scores[name].by_name() for name in last):
        yield "result.json and history.json differ on the last epoch's scores."
    elif not history[-1].epoch or result.best_on_test != {name: best_on_test(history, name) for name in last}:
        yield "result.json and history.json differ on the best epoch."
    elif result.untrained != (history[0].scores if history[0].epoch == 0 else {}):
        yield "result.json and history.json differ on the untrained model's scores."
