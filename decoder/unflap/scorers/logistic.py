"""`linear` on vectors: a regularised logistic fit on standardised columns.

Standardising lets one regularisation suit columns in any units. There are few weights, so Newton's
method fits them in a few rounds, with no rate of learning to choose and no library but numpy.
"""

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
from unflap.scorers.fitting import as_field, check_numbers, clipping_range, labelled, usual_range

MAX_COST = 4.0  # no frame is surer than about 50 to 1, so one wild reading is soon outweighed
MAX_WEIGHTS = 2_000  # fitting takes memory in the square of this
_MAX_ROUNDS = 50


class LinearVector(Scorer, frozen=True, kw_only=True, tag="linear-vector"):
    """A label's cost is -log of its probability, which is a softmax of weighted columns."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    centre: tuple[float, ...]  # of each column; it also stands in for a missing value
    spread: tuple[float, ...]
    low: tuple[float, ...]  # each column is clipped to the range that training saw, widened
    high: tuple[float, ...]
    weights: tuple[float, ...]  # (L, columns + 1), flat; the last of each row is a constant
    threshold: float = 0.0  # the log odds against the first label at which it is a toss-up

    def __post_init__(self) -> None:
        if self.shape is None or len(self.shape) > 1:
            raise InputError(f"shape must be that of a vector, found {self.shape}")
        column_count = math.prod(self.shape)
        for name in ("centre", "low", "high"):
            check_numbers(name, getattr(self, name), column_count)
        check_numbers("spread", self.spread, column_count, low=1e-100)
        check_numbers("weights", self.weights, len(self.labels) * (column_count + 1))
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
        shape = frames.shape[1:]
        values = frames.reshape(len(frames), -1)
        if len(labels) * values.shape[1] > MAX_WEIGHTS:
            raise InputError(
                f"linear fits at most {MAX_WEIGHTS} weights, too few for {describe_shape(shape)} "
                f"and {len(labels)} labels; use fewer columns, or bayes"
            )
        ranges = [clipping_range(*usual_range(column, truth)) for column in values.T]
        low, high = np.array(ranges).T
        inputs, centre, spread = _standardise(values.clip(low, high), truth, len(labels))
        targets = np.eye(len(labels))[truth]
        weights = _fit_softmax(inputs, targets, regularisation)
        return cls(
            labels=labels,
            shape=shape,
            centre=as_field(centre),
            spread=as_field(spread),
            low=as_field(low),
            high=as_field(high),
            weights=as_field(weights),
        )

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        values = frames.reshape(len(frames), len(self.centre))
        costs = np.empty((len(frames), len(self.labels)))
        _score(values, self._scaling, self._weight_matrix, costs)
        return costs

    @functools.cached_property
    def _scaling(self) -> Floats:
        """(4, columns): one array, since each argument of a kernel adds to the cost of a call."""
        return np.array([self.centre, self.spread, self.low, self.high], np.float64)

    @functools.cached_property
    def _weight_matrix(self) -> Floats:
        """(L, columns + 1), with the threshold in the first label's constant."""
        weights = np.array(self.weights, np.float64).reshape(len(self.labels), -1)
        weights[0, -1] += self.threshold
        return weights


def _standardise(values: Floats, truth: Ints, label_count: int) -> tuple[Floats, Floats, Floats]:
    """The inputs (T, columns + 1) of the fit, and the centre and the spread of each column.

    A missing value becomes 0, and the last input is always 1.
    """
    masked_values = np.ma.masked_invalid(values)
    label_means = [masked_values[truth == label].mean(axis=0) for label in range(label_count)]
    # Midway between the labels, not the mean, which is evidence for the commonest label.
    centre = np.ma.stack(label_means).mean(axis=0).filled(0)
    spread = masked_values.std(axis=0).filled(0)
    is_constant = spread <= 1e-12 * np.abs(centre)
    spread[is_constant] = 1
    z_scores = ((masked_values - centre) / spread).filled(0)
    inputs = np.column_stack([z_scores, np.ones(len(values))])
    return inputs, centre, spread


def _fit_softmax(inputs: Floats, targets: Floats, regularisation: float) -> Floats:
    """Weights (L, D) of the softmax that best gives `targets` (T, L) from `inputs` (T, D)."""

    def loss_and_chances(weights: Floats) -> tuple[float, Floats]:
        logits = inputs @ weights.T
        log_chances = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        loss = regularisation / 2 * (weights**2).sum() - (log_chances * targets).sum()
        return loss, np.exp(log_chances)

    weights = np.zeros((targets.shape[1], inputs.shape[1]))
    loss, chances = loss_and_chances(weights)
    for _ in range(_MAX_ROUNDS):
        gradient = (chances - targets).T @ inputs + regularisation * weights
        hessian = _hessian(inputs, chances) + regularisation * np.eye(weights.size)
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(weights.shape)
        expected_gain = (step * gradient).sum()
        if expected_gain < 1e-9 * len(inputs):
            break
        new_loss, chances = loss_and_chances(weights - step)
        while new_loss > loss:  # far from the best weights, a whole step can overshoot
            step /= 2
            new_loss, chances = loss_and_chances(weights - step)
        weights = weights - step
        loss = new_loss
    return weights


def _hessian(inputs: Floats, chances: Floats) -> Floats:
    """The second derivatives (L * D, L * D) of the log loss: a block for each pair of labels."""
    label_count = chances.shape[1]
    identity = np.eye(label_count)
    blocks = []
    for first in range(label_count):
        row = []
        for second in range(label_count):
            covariances = chances[:, first] * (identity[first, second] - chances[:, second])
            row.append((inputs.T * covariances) @ inputs)
        blocks.append(row)
    return np.block(blocks)


@kernel
def _score(values: Floats, scaling: Floats, weights: Floats, costs: Floats) -> None:
    """Fill `costs` (N, L) for `values` (N, columns)."""
    frame_count, column_count = values.shape
    label_count = len(weights)
    centre = scaling[0]
    spread = scaling[1]
    low = scaling[2]
    high = scaling[3]
    logits = np.empty(label_count)
    for frame in range(frame_count):
        for label in range(label_count):
            logits[label] = weights[label, column_count]
        has_value = False
        for column in range(column_count):
            value = values[frame, column]
            if value == value:
                has_value = True
                value = min(max(value, low[column]), high[column])
                z_score = (value - centre[column]) / spread[column]
                for label in range(label_count):
                    logits[label] += weights[label, column] * z_score

        best_logit = -np.inf
        for label in range(label_count):
            best_logit = max(best_logit, logits[label])
        total_odds = 0.0
        for label in range(label_count):
            total_odds += math.exp(logits[label] - best_logit)
        least_cost = math.log(total_odds) if has_value else np.nan
        for label in range(label_count):
            costs[frame, label] = least_cost + min(best_logit - logits[label], MAX_COST)
