"""What it costs to go from one state to the next."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Floats, Ints
from unflap.errors import InputError

MAX_STATES = 65_535  # a backpointer is 16 bits
ROUNDED = 0.02  # how far from 1 the sum of printed probabilities may be
_PROBED_ROWS = 1000  # enough to tell probabilities from costs


def as_floats(name: str, numbers: ArrayLike) -> Floats:
    """The argument `name` as the kernels take it."""
    try:
        return np.asarray(numbers, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers, in rows of one length: {error}") from None


def as_costs(costs: ArrayLike, states: int) -> Floats:
    """A table (N, K), for a kernel that will not check its width."""
    table = as_floats("costs", costs)
    if table.shape[1:] != (states,):
        raise InputError(f"costs must be shaped (frames, {states}), found {table.shape}")
    return table


def probabilities_in(table: Floats) -> str | None:
    """What the rows seem to be, if they add up to 1 or their exponentials do.

    Rows that are all alike pass as costs. So do rows of [0, 1] and [1, 0], which are the squared
    errors of sure scores. No other squared errors add up to 1, and -log p never does.
    """
    first_row = table[0].tolist()
    if max(first_row) <= 0:
        first_row = map(math.exp, first_row)
    if abs(sum(first_row) - 1) > ROUNDED:  # the usual case
        return None

    rows = table[:_PROBED_ROWS]
    rows = rows[~np.isnan(rows).any(axis=1)]
    are_logs = bool((rows <= 0).all())
    if are_logs:
        rows = np.exp(rows)
    if not rows.size or rows.min() < 0 or rows.max() > 1 or rows.min() == rows.max():
        return None
    sums = rows.sum(axis=1)
    if (abs(sums - 1) > ROUNDED).any():
        return None
    if are_logs:
        return "log probabilities"
    are_sure_scores = rows.shape[1] <= 2 and (sums - rows.max(axis=1) < 0.001).all()
    if are_sure_scores:
        return None
    return "probabilities"


@dataclass(frozen=True, eq=False)
class Transitions:
    """K states in G consecutive groups, so that a step costs O(K + G²).

    A constant penalty is one group. A full matrix is K groups of one state. Build one with `of` or
    `grouped`, which check what the kernels rely on. A number, its matrix and its groups find
    equally cheap paths, but may pick different ones among those that differ only by rounding.
    """

    bounds: Ints  # (G + 1,): group g holds the states from bounds[g] up to bounds[g + 1]
    stay: Floats  # (G,): keeping a state
    switch: Floats  # (G, G): from a state of one group to another state of the second
    labels: Ints  # (K,): the label that each state is published under; a region starts from 0

    @property
    def states(self) -> int:
        return len(self.labels)

    @classmethod
    def grouped(
        cls, sizes: ArrayLike, stay: ArrayLike, switch: ArrayLike, labels: ArrayLike | None = None
    ) -> Self:
        """Groups of `sizes` states. Without `labels`, each state is its own label."""
        sizes = np.asarray(sizes)
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
            raise InputError(f"sizes must be whole numbers from 1 up, found {sizes}")
        bounds = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
        stay = as_floats("stay", stay).copy()
        switch = as_floats("switch", switch).copy()
        states = int(bounds[-1])
        groups = len(sizes)
        _check_states(states)
        labels = np.arange(states) if labels is None else np.array(labels, np.int64)
        if stay.shape != (groups,) or switch.shape != (groups, groups) or labels.shape != (states,):
            raise InputError(
                f"{states} states in {groups} groups do not fit stay {stay.shape}, "
                f"switch {switch.shape} and labels {labels.shape}"
            )
        if labels[0] != 0:
            raise InputError(f"the first state's label must be 0, found {labels[0]}")
        if not ((switch > -np.inf).all() and (stay > -np.inf).all()):
            raise InputError("penalty must not hold NaN or -inf")
        if (switch.diagonal() < stay).any():
            raise InputError("switching within a group must not cost less than staying")
        if not (np.isfinite(stay) | np.isfinite(switch).any(axis=1)).all():
            raise InputError("penalty leaves a state with no next state of finite cost")
        return cls(bounds, stay, switch, labels)

    @classmethod
    def of(cls, penalty: "Penalty", states: int, labels: ArrayLike | None = None) -> "Transitions":
        """From a number, or from a (K, K) matrix indexed [from, to]."""
        if isinstance(penalty, Transitions):
            if penalty.states != states:
                raise InputError(f"penalty is for {penalty.states} states, not {states}")
            return penalty
        _check_states(states)
        matrix = as_floats("penalty", penalty)
        if matrix.ndim == 0:
            if not matrix >= 0:
                raise InputError(f"penalty must be 0 or more, found {penalty}")
            return cls.grouped([states], [0.0], [[matrix]], labels)
        if matrix.shape != (states, states):
            raise InputError(
                f"penalty must be a number or a ({states}, {states}) matrix, found {matrix.shape}"
            )
        kind = probabilities_in(matrix) or probabilities_in(matrix.T)
        if kind and matrix.trace():  # costs such as [[0, 1], [1, 0]] add up to 1 too
            raise InputError(
                f"penalty holds costs, where lower is likelier, but this matrix holds {kind}. Use "
                "unflap.stabilize(probabilities, transitions=matrix), or pass -log of probabilities"
            )
        return cls.grouped(np.ones(states, np.int64), matrix.diagonal(), matrix, labels)


Penalty: TypeAlias = ArrayLike | Transitions


def _check_states(states: int) -> None:
    if not isinstance(states, int | np.integer) or not 1 <= states <= MAX_STATES:
        raise InputError(f"states must be a whole number from 1 to {MAX_STATES}, found {states}")
