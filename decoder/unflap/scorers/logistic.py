"""`linear` on vectors: a regularised logistic fit on standardised columns."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from unflap.arrays import Floats, Ints, Memory, describe_shape
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.example import Example
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.fitting import check_numbers, labelled, usual_range

MAX_COST = 4.0  # no frame is surer than about 50 to 1, so one wild reading is soon outweighed
MAX_WEIGHTS = 2_000  # fitting takes memory in the square of this


class LinearVector(Scorer, frozen=True, kw_only=True, tag="linear-vector"):
    """A label's cost is -log of its probability, which is a softmax of weighted columns."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    centre: tuple[float, ...]  # of each column; it also stands in for a missing value
    spread: tuple[float, ...]
    low: tuple[float, ...]  # each column is clipped to the range that training saw, widened
    high: tuple[float, ...]
    weights: tuple[float, ...]  # (labels, columns + 1), flat; the last of each row is a constant
    threshold: float = 0.0  # the log odds against the first label at which it is a toss-up

    def __post_init__(self) -> None:
        if self.shape is None or len(self.shape) > 1:
            raise InputError(f"shape must be that of a vector, found {self.shape}")
        size = math.prod(self.shape)
        for name in ("centre", "low", "high"):
            check_numbers(name, getattr(self, name), size)
        check_numbers("spread", self.spread, size, low=1e-100)
        check_numbers("weights", self.weights, len(self.labels) * (size + 1))
        check_numbers("threshold", self.threshold)

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        labels: tuple[str, ...] = TWO_LABELS,
        regularisation: float = 1.0,
    ) -> Self:
        """`regularisation` is the weight of half the sum of the squared weights."""
        check_numbers("regularisation", regularisation, low=1e-6)
        frames, truth = labelled(examples, labels)
        shape, values = frames.shape[1:], frames.reshape(len(frames), -1)
        if len(labels) * values.shape[1] > MAX_WEIGHTS:
            raise InputError(
                f"linear fits at most {MAX_WEIGHTS} weights, too few for {describe_shape(shape)} "
                f"and {len(labels)} labels; use fewer columns, or bayes"
            )
        low, high = np.array([usual_range(column, truth) for column in values.T]).T
        low, high = low - (high - low) / 2, high + (high - low) / 2
        known = np.ma.masked_invalid(values.clip(low, high))
        # Midway between the labels, not the mean, which is evidence for the commonest label.
        means = np.ma.stack([known[truth == label].mean(axis=0) for label in range(len(labels))])
        centre, spread = means.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        spread[spread <= 1e-12 * np.abs(centre)] = 1
        inputs = np.column_stack([((known - centre) / spread).filled(0), np.ones(len(truth))])
        weights = _newton(inputs, np.eye(len(labels))[truth], regularisation)
        fitted = {"centre": centre, "spread": spread, "low": low, "high": high, "weights": weights}
        fields = {name: tuple(array.ravel().tolist()) for name, array in fitted.items()}
        return cls(labels=labels, shape=shape, **fields)  # type: ignore[arg-type]

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        costs = np.empty((len(frames), len(self.labels)))
        _classify(frames.reshape(len(frames), len(self.centre)), *self._arrays, costs)
        return costs

    @functools.cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        weights = np.array(self.weights, np.float64).reshape(len(self.labels), -1)
        weights[0, -1] += self.threshold
        return np.array([self.centre, self.spread, self.low, self.high], np.float64), weights


def _newton(inputs: Floats, targets: Floats, regularisation: float) -> Floats:
    """Weights (L, D) of the softmax that best gives `targets` (T, L) from `inputs` (T, D)."""

    def evaluate(weights: Floats) -> tuple[float, Floats]:
        logits = inputs @ weights.T
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return regularisation / 2 * (weights**2).sum() - (logs * targets).sum(), np.exp(logs)

    weights = np.zeros((targets.shape[1], inputs.shape[1]))
    loss, chances = evaluate(weights)
    for _ in range(50):
        gradient = (chances - targets).T @ inputs + regularisation * weights
        blocks = [
            [(inputs.T * (p * ((a == b) - q))) @ inputs for b, q in enumerate(chances.T)]
            for a, p in enumerate(chances.T)
        ]
        curvature = np.block(blocks) + regularisation * np.eye(weights.size)
        step = np.linalg.solve(curvature, gradient.ravel()).reshape(weights.shape)
        if (step * gradient).sum() < 1e-9 * len(inputs):
            break
        while (trial := evaluate(weights - step))[0] > loss:
            step /= 2
        weights, (loss, chances) = weights - step, trial
    return weights


@kernel
def _classify(values: Floats, columns: Floats, weights: Floats, costs: Floats) -> None:
    count, size = values.shape
    for index in range(count):
        logits, seen = costs[index], False
        for label in range(len(weights)):
            logits[label] = weights[label, size]
        for column in range(size):
            value = values[index, column]
            if value == value:
                seen = True
                value = min(max(value, columns[2, column]), columns[3, column])
                value = (value - columns[0, column]) / columns[1, column]
                for label in range(len(weights)):
                    logits[label] += weights[label, column] * value
        top, total = -np.inf, 0.0
        for label in range(len(weights)):
            top = max(top, logits[label])
        for label in range(len(weights)):
            total += math.exp(logits[label] - top)
        surprise = math.log(total)  # the likeliest label's cost
        for label in range(len(weights)):
            logits[label] = surprise + min(top - logits[label], MAX_COST) if seen else np.nan
