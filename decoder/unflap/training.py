"""From labelled sequences to a model with a penalty and a lag that suit them.

A penalty means something only on the scale of a scorer's costs, so each scorer gets its own way.
Where a cost is -log of a probability, the penalty follows from how often the labels change.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from unflap.arrays import Ints, Shape
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import running
from unflap.judging.measures import TIE, Judge, Outcome, idle_label
from unflap.judging.validation import deal
from unflap.model import Model, load_model
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.bayes import Bayes
from unflap.scorers.fitting import count_transitions
from unflap.scorers.linear import LinearGrid
from unflap.scorers.logistic import LinearVector
from unflap.scorers.places import Places

SCORERS = ("linear", "bayes", "places")
_PENALTY_FACTORS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16)
_LAG = 16
_PLACES_LAG = 8


def train(
    scorer: str,
    examples: Sequence[Example],
    labels: Sequence[str] = TWO_LABELS,
    columns: Sequence[str] | None = None,
    **options: Any,
) -> Model:
    """Fit one of `SCORERS`. `options` go to its `fit`; those that are None are left out."""
    shape = examples[0].frames.shape[1:] if examples else ()
    fit_method = _fit_method(scorer, shape)
    options = {name: value for name, value in options.items() if value is not None}
    unknown_names = options.keys() - inspect.signature(fit_method).parameters.keys()
    if unknown_names:
        raise InputError(f"`{min(unknown_names)}` does not apply to {scorer} on these frames")

    def fit(training_examples: Sequence[Example]) -> Scorer:
        return fit_method(training_examples, tuple(labels), **options)

    fitted = fit(examples)
    if columns is not None:
        fitted = msgspec.structs.replace(fitted, columns=tuple(columns))
    if isinstance(fitted, LinearGrid):  # its costs are on the scale of the coverage model's
        built_in = load_model("coverage")
        return Model(fitted, built_in.penalty, built_in.lag)
    if isinstance(fitted, Places):  # it has learned its own transitions
        return Model(fitted, penalty=1.0, lag=_PLACES_LAG)

    counts = count_transitions(examples, len(labels))
    stays = int(counts.trace())
    changes = int(counts.sum()) - stays
    penalty = _log_odds_of_staying(stays, changes, len(labels))
    # Where no label ever comes back, as in a sorted folder, the order says little about time.
    labels_come_back = changes >= len(labels)
    if isinstance(fitted, Bayes) and labels_come_back:
        penalty = _best_multiple(penalty, fit, examples)
    return Model(fitted, round(penalty, 2), _LAG)


def check_scorer(scorer: str) -> None:
    if scorer in ("score", "presence"):
        raise InputError(f"{scorer} needs no training; `unflap tune --model {scorer}` adjusts it")
    if scorer not in SCORERS:
        raise InputError(f"the scorer must be one of {', '.join(SCORERS)}, found {scorer!r}")


def _fit_method(scorer: str, shape: Shape) -> Callable[..., Scorer]:
    check_scorer(scorer)
    if scorer == "bayes":
        return Bayes.fit
    if scorer == "places":
        return Places.fit
    if len(shape) > 1:
        return LinearGrid.fit
    return LinearVector.fit


def _log_odds_of_staying(stays: int, changes: int, label_count: int) -> float:
    """The log odds of keeping a label against any one other: the penalty for costs of -log p."""
    odds = (stays + 1) / (changes + 1) * (label_count - 1)
    return max(math.log(odds), 0.0)


def _best_multiple(
    penalty: float, fit: Callable[[Sequence[Example]], Scorer], examples: Sequence[Example]
) -> float:
    """The multiple of `penalty` that does best on frames held out of a fit; of several, the middle.

    `bayes` counts neighbouring pixels as separate evidence, so its costs overstate -log p.
    """
    training_examples, held_out_truth = _hold_out_half(examples)
    try:
        scorer = fit(training_examples)
    except InputError:  # too little is left to learn from
        return penalty

    models = [Model(scorer, penalty * factor, _LAG) for factor in _PENALTY_FACTORS]
    judge = Judge(held_out_truth, idle_label(scorer.labels))
    objectives = []
    for stream in running.online(models, examples):
        objectives.append(Outcome.of(judge.tally(*stream)).objective)
    best_indices = np.flatnonzero(np.array(objectives) >= max(objectives) - TIE)
    middle = (len(best_indices) - 1) // 2
    return models[int(best_indices[middle])].penalty


def _hold_out_half(examples: Sequence[Example]) -> tuple[list[Example], list[Ints]]:
    """The examples with half of their frames unlabelled, and the labels of just those frames."""
    in_odd_fold = deal(examples).of_frame % 2 == 1
    training_examples = []
    held_out_truth = []
    start = 0
    for example in examples:
        stop = start + len(example.labels)
        is_held_out = in_odd_fold[start:stop]
        training_labels = np.where(is_held_out, -1, example.labels)
        training_examples.append(replace(example, labels=training_labels))
        held_out_truth.append(np.where(is_held_out, example.labels, -1))
        start = stop
    return training_examples, held_out_truth
