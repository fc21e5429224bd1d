"""From labelled sequences to a model with a penalty and a lag that suit them."""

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
from unflap.scorers.fitting import changes
from unflap.scorers.linear import LinearGrid
from unflap.scorers.logistic import LinearVector
from unflap.scorers.places import Places

SCORERS = ("linear", "bayes", "places")
_FACTORS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16)
_LAG = 16


def train(
    scorer: str,
    examples: Sequence[Example],
    labels: Sequence[str] = TWO_LABELS,
    columns: Sequence[str] | None = None,
    **options: Any,
) -> Model:
    """Fit one of `SCORERS`. `options` go to its `fit`; those that are None are left out."""
    fit = _fitter(scorer, examples[0].frames.shape[1:] if examples else ())
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := given.keys() - inspect.signature(fit).parameters.keys():
        raise InputError(f"`{min(unknown)}` does not apply to {scorer} on these frames")
    fitted = fit(examples, tuple(labels), **given)
    if columns is not None:
        fitted = msgspec.structs.replace(fitted, columns=tuple(columns))
    if isinstance(fitted, LinearGrid):  # its costs are on the scale of the coverage model's
        built_in = load_model("coverage")
        return Model(fitted, built_in.penalty, built_in.lag)
    if isinstance(fitted, Places):  # it has learned its own transitions
        return Model(fitted, penalty=1.0, lag=8)
    counts = changes(examples, len(labels))
    penalty = _odds_of_staying(counts)
    # Where no label ever comes back, as in a sorted folder, the order says little about time.
    if isinstance(fitted, Bayes) and counts.sum() - counts.trace() >= len(labels):
        penalty = _raised(penalty, lambda some: fit(some, tuple(labels), **given), examples)
    return Model(fitted, round(penalty, 2), _LAG)


def check_scorer(scorer: str) -> None:
    if scorer in ("score", "presence"):
        raise InputError(f"{scorer} needs no training; `unflap tune --model {scorer}` adjusts it")
    if scorer not in SCORERS:
        raise InputError(f"the scorer must be one of {', '.join(SCORERS)}, found {scorer!r}")


def _fitter(scorer: str, shape: Shape) -> Callable[..., Scorer]:
    check_scorer(scorer)
    if scorer == "linear":
        return LinearGrid.fit if len(shape) > 1 else LinearVector.fit
    return Bayes.fit if scorer == "bayes" else Places.fit


def _odds_of_staying(counts: Ints) -> float:
    """The log odds of keeping a label against any one other: the penalty for costs of -log p."""
    kept = int(counts.trace())
    odds = (kept + 1) / (int(counts.sum()) - kept + 1) * (len(counts) - 1)
    return max(math.log(odds), 0.0)


def _raised(
    penalty: float, fit: Callable[[Sequence[Example]], Scorer], examples: Sequence[Example]
) -> float:
    """The multiple of `penalty` that does best on frames held out of a fit; of several, the middle.

    `bayes` counts neighbouring pixels as separate evidence, so its costs overstate -log p.
    """
    ends = np.cumsum([len(example.labels) for example in examples])[:-1]
    held = list(zip(examples, np.split(deal(examples).of_frame % 2 == 1, ends), strict=True))
    try:
        scorer = fit([replace(one, labels=np.where(hide, -1, one.labels)) for one, hide in held])
    except InputError:  # too little is left to learn from
        return penalty
    truth = [np.where(hide, one.labels, -1) for one, hide in held]
    judge = Judge(truth, idle_label(scorer.labels))
    models = [Model(scorer, penalty * factor, _LAG) for factor in _FACTORS]
    streams = running.online(models, examples)
    objectives = np.array([Outcome.of(judge.tally(*stream)).objective for stream in streams])
    level = np.flatnonzero(objectives >= objectives.max() - TIE)
    return models[int(level[(len(level) - 1) // 2])].penalty
