"""What a reading is worth, where time is counted in seconds.

The daemon, `stabilize` and `tune` all ask here, so they cannot disagree. It takes two steps:

    scores    -> evidence   How far each label is behind, from 0 to 1. A `Weighing` says.
    evidence  -> rates      How fast each label's cost grows. The `Delays` say.

A reading's scores are one number, for off and on, or a number for each label. The functions that
fill an array also run inside kernels, and take lists as well.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from unflap.arrays import Floats
from unflap.compiled import inlined
from unflap.model import Model
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score

Evidence: TypeAlias = tuple[float, ...]  # all 0 for a reading that counts for no side

NO_LABEL = -1
LONE_SHARE = 1 - 1e-5  # the most of a change that one sample makes, so that a change takes two
_BAND_EDGE = 1 + 1e-9  # 0.8 is within 0.1 of 0.7, though not in binary


class Weighing(NamedTuple):
    """How scores become evidence."""

    threshold: float = 0.5
    scale: float = 1.0  # from surely off to surely on, or a sure class's lead; negative if low wins
    hysteresis: float = 0.0
    sharp: bool = True  # any score beyond the threshold is sure
    sure_off: float = 1.0  # a score this share of the way to off is already sure

    @classmethod
    def of(cls, model: Model, hysteresis: float, graded: bool) -> "Weighing":
        """For a model's scores. `graded` says that the user has set a `scale`."""
        scorer = model.scorer
        if isinstance(scorer, Score):
            return cls(float(scorer.threshold), float(scorer.scale), float(hysteresis), not graded)
        if isinstance(scorer, Classes):
            return cls(0.0, float(scorer.scale), float(hysteresis), False)
        if len(scorer.labels) == 2:
            return cls(0.0, 2.0, float(hysteresis), False, scorer.sure_of_idle)
        return cls(0.0, 1.0, float(hysteresis), False)


class Delays(NamedTuple):
    """Seconds that sure evidence takes to move the level all the way."""

    on_after: float
    off_after: float
    recover_after: float  # for an on reading to undo a clearing that is on its way
    forget_after: float  # for an off reading to undo an onset that is on its way
    idle: int  # the label that `off_after` leads to, or NO_LABEL

    @classmethod
    def net(
        cls,
        on_after: float,
        off_after: float,
        idle: int,
        longest_on: float | None = None,
        longest_off: float | None = None,
    ) -> "Delays":
        """Time against a change counts back second for second, or faster by its own delay.

        The longest delays are those among a region's inputs, if it has several.
        """
        if longest_on is None:
            longest_on = on_after
        if longest_off is None:
            longest_off = off_after
        recover_after = min(on_after, longest_off)
        forget_after = min(off_after, longest_on)
        return cls(
            float(on_after), float(off_after), float(recover_after), float(forget_after), idle
        )


def reads_scores(model: Model) -> bool:
    """Whether the model's frames are scores as they come, without being scored."""
    return isinstance(model.scorer, Score | Classes)


def scores_from_costs(model: Model, costs: Floats) -> Floats:
    """Scores (N, 1) or (N, labels), for any other model."""
    if len(model.scorer.labels) == 2:
        return model.margin(costs)[:, np.newaxis]
    return -costs


@inlined
def strength(score: float, weighing: Weighing) -> float:
    """From -1 (surely off) to 1 (surely on). A missing score has none."""
    over = score - weighing.threshold
    if over == 0 and weighing.sharp and weighing.hysteresis == 0:
        return -1.0  # or a count would never clear a threshold of 0
    if not abs(over) > weighing.hysteresis * _BAND_EDGE:
        return 0.0
    if weighing.sharp:
        return 1.0 if (over > 0) == (weighing.scale > 0) else -1.0
    share = 2 * over / weighing.scale
    if share > 0:
        return share if share < 1 else 1.0
    share /= weighing.sure_off
    return share if share > -1 else -1.0


@inlined
def fill_evidence(scores: Any, weighing: Weighing, evidence: Any) -> None:
    """How far each label is behind in one reading, from 0 to 1."""
    if len(scores) == 1:
        lead = strength(scores[0], weighing)
        evidence[0] = lead if lead > 0 else 0.0
        evidence[1] = -lead if lead < 0 else 0.0
        return
    best = -math.inf
    for label in range(len(evidence)):
        evidence[label] = scores[label] if weighing.scale > 0 else -scores[label]
        if evidence[label] > best:
            best = evidence[label]
    for label in range(len(evidence)):
        behind = best - evidence[label]
        is_missing = best == -math.inf
        if is_missing or evidence[label] == best or behind <= weighing.hysteresis * _BAND_EDGE:
            evidence[label] = 0.0
        elif behind < abs(weighing.scale):
            evidence[label] = behind / abs(weighing.scale)
        else:  # it is far behind, or its score is NaN
            evidence[label] = 1.0


@inlined
def fill_rates(evidence: Any, delays: Delays, rested: int, rates: Any) -> None:
    """How fast each label's cost grows. `rested` is where the decoder last came to rest."""
    speaks_for_idle = delays.idle != NO_LABEL and evidence[delays.idle] == 0
    if speaks_for_idle and rested == delays.idle:
        delay = delays.forget_after
    elif speaks_for_idle:
        delay = delays.off_after
    elif rested != NO_LABEL and evidence[rested] == 0:
        delay = delays.recover_after
    else:
        delay = delays.on_after
    for label in range(len(rates)):
        if evidence[label] == 0:
            rates[label] = 0.0
        elif delay == 0:  # an instant is enough
            rates[label] = math.inf
        else:
            rates[label] = evidence[label] / delay


@inlined
def side_of(evidence: Any) -> int:
    """The label that the evidence speaks for, or NO_LABEL."""
    side = NO_LABEL
    against_any = False
    for label in range(len(evidence)):
        if evidence[label] != 0:
            against_any = True
        elif side == NO_LABEL:
            side = label
    return side if against_any else NO_LABEL


@inlined
def lone_span(rates: Any) -> float:
    """For how many seconds a sample may count before another agrees with it."""
    fastest = 0.0
    for label in range(len(rates)):
        if rates[label] > fastest:
            fastest = rates[label]
    if 0 < fastest < math.inf:
        return LONE_SHARE / fastest
    return math.inf


def evidence_of(scores: list[float], weighing: Weighing) -> Evidence:
    evidence = [0.0] * max(len(scores), 2)
    fill_evidence(scores, weighing, evidence)
    return tuple(evidence)


def rates_of(evidence: Evidence, delays: Delays, rested: int) -> tuple[float, ...]:
    rates = [0.0] * len(evidence)
    fill_rates(evidence, delays, rested, rates)
    return tuple(rates)
