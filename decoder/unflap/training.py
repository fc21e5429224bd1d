"""From labelled sequences to a model with a penalty and a lag that suit them."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from unflap.arrays import Shape
from unflap.errors import InputError
from unflap.example import Example
from unflap.model import Model, load_model
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.bayes import Bayes
from unflap.scorers.fitting import changes
from unflap.scorers.linear import LinearGrid
from unflap.scorers.logistic import LinearVector
from unflap.scorers.places import Places

SCORERS = ("linear", "bayes", "places")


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
    return Model(fitted, _odds_of_staying(examples, len(labels)), lag=16)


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


def _odds_of_staying(examples: Sequence[Example], labels: int) -> float:
    """The log odds of keeping a label against any one other: the penalty for costs of -log p."""
    counts = changes(examples, labels)
    kept = int(counts.trace())
    odds = (kept + 1) / (int(counts.sum()) - kept + 1) * (labels - 1)
    return round(max(math.log(odds), 0.0), 2)
