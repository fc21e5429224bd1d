"""`Stabilizer`: one reading at a time."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Unpack

import numpy as np

from unflap.decoding.decoder import Decoder
from unflap.decoding.timed import Change, TimedDecoder
from unflap.decoding.transitions import as_floats
from unflap.errors import InputError
from unflap.evidence import NO_LABEL, fill_evidence, fill_rates, strength
from unflap.stabilizing.settings import (
    ALIKE_TIMES,
    NO_STATE,
    Markov,
    Settings,
    check_probability,
    checked,
    column_of,
    from_logs,
    has_delays,
    name_labels,
    numbers_name_classes,
    read_rule,
    says_what_numbers_are,
    score_or_class,
    takes_probabilities,
)

_LAG = 256  # readings, with `transitions`
_ROUNDING = 1e-9  # seconds: 0.1 and 0.2 must reach a deadline of 0.3


class LabelChange(NamedTuple):
    label: Any
    began: Any  # the time of the reading with which it began, or without times its number


class Stabilizer:
    """`stabilize` for a loop, with the same settings. `update` returns the label so far.

    After each call, `changes` lists what that call decided, and `label` is the current label.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._given = checked(settings)
        self._by_clock, self._log = has_delays(self._given), self._given.get("log")
        self._labels: list[Any] = self._given.get("labels", [0, 1])
        self._numbers_name_classes = numbers_name_classes(self._given)
        # The rest depends on the width of the readings, so the first that is not missing sets it.
        self._width = self._count = 0
        self._timed: bool | None = None
        self._origin: Any = None
        self._clock = 0.0
        self._timed_decoder: TimedDecoder | None = None
        # What the rates were last worked out from.
        self._worth = math.nan
        self._rested = NO_LABEL
        self.label: Any = self._labels[0]
        self.changes: list[LabelChange] = []

    def update(self, reading: Any, time: Any = None) -> Any:
        """Take a score, class probabilities or a class name. It stands until the next reading."""
        numbers = (
            [reading] if type(reading) is float and self._width == 1 else self._numbers(reading)
        )
        if len(numbers) != self._width:
            if len(numbers) == 1 and numbers[0] != numbers[0]:
                numbers *= self._width
            else:
                self._begin(len(numbers), time is not None)
        clock = self._read_clock(time)
        stamp = self._count if time is None else time
        self._count += 1
        if decoder := self._timed_decoder:
            if self._log:
                numbers = from_logs(np.array([numbers]))[0].tolist()
            changes = decoder.reach(clock) if decoder.due <= clock else []
            worth = strength(numbers[0], self._weighing) if self._width == 1 else math.nan
            if worth != self._worth or decoder.rested != self._rested:  # most scores say the same
                changes += decoder.reach(clock)
                self._worth = worth
                self._rested = decoder.rested
                fill_evidence(numbers, self._weighing, self._evidence)
                fill_rates(self._evidence, self._delays, decoder.rested, self._rates)
                changes += decoder.push(tuple(self._rates), stamp)
            until = clock if self._timed and self._by_clock else clock + 1
            return self._settle(decoder, changes, until)
        return self._update_markov(numbers, stamp) if numbers else self.label

    def advance(self, time: Any) -> Any:
        """Nothing new has come, and it is now `time`. Returns the label."""
        clock = self._read_clock(time)
        if self._timed_decoder and self._by_clock:
            return self._settle(self._timed_decoder, [], clock)
        self.changes = []
        return self.label

    @property
    def due_in(self) -> float:
        """Seconds from the last call until the label may change without a reading, or infinity."""
        if self._timed_decoder and self._timed and self._by_clock:
            return self._timed_decoder.due - self._clock
        return math.inf

    def _numbers(self, reading: Any) -> list[float]:
        if reading is None:
            return [math.nan]
        if isinstance(reading, str) or (len(self._labels) > 2 and np.isscalar(reading)):
            return self._one_hot(reading)
        if isinstance(reading, int | np.integer):
            if self._numbers_name_classes and reading in self._labels:
                return self._one_hot(reading)
            if not 0 <= reading <= 1 and not says_what_numbers_are(self._given):
                raise score_or_class(int(reading))
        if isinstance(reading, int | float):
            return [float(reading)]
        numbers = as_floats("a reading", reading)
        if not numbers.size or numbers.size != max(numbers.shape, default=1):
            raise InputError(f"a reading must be one row of numbers, found shape {numbers.shape}")
        row: list[float] = numbers.ravel().tolist()
        if len(row) > 1 and takes_probabilities(self._given):
            check_probability(min(row))
            check_probability(max(row))
        return row

    def _one_hot(self, name: Any) -> list[float]:
        if name != name or (name in NO_STATE and name not in self._labels):
            return [math.nan]
        numbers = [0.0] * len(self._labels)
        numbers[column_of(name, self._labels)] = 1.0
        return numbers

    def _begin(self, width: int, timed: bool) -> None:
        if self._width:
            raise InputError(f"the readings so far had {self._width} numbers, found {width}")
        labels = name_labels(self._given, width)
        if "transitions" in self._given:
            self._markov = Markov(self._given, len(labels))
            self._decoder = Decoder(len(labels), self._markov.transitions, _LAG)
            self._open: list[Any] = []  # the stamps of the undecided readings
            self._decided = False
        else:
            self._weighing, self._delays = read_rule(self._given, labels, width, timed)
            idle = self._delays.idle
            self._timed_decoder = TimedDecoder.start(len(labels), idle)
            self._evidence = [0.0] * len(labels)
            self._rates = [0.0] * len(labels)
            self.label = labels[max(idle, 0)]
            self._guessing = idle == NO_LABEL
        self._labels, self._width = labels, width

    def _read_clock(self, time: Any) -> float:
        """Seconds since the first call, or the number of readings so far where those count."""
        if self._timed is None:
            self._timed = time is not None
        if self._timed != (time is not None):
            raise InputError("give a time with every call, or with none")
        if not (self._timed and self._by_clock):
            return self._count
        if isinstance(time, datetime) and time.tzinfo:
            time = time.astimezone(UTC)  # or subtracting would ignore a change to summer time
        origin = time if self._origin is None else self._origin
        try:
            clock = _seconds(time - origin)
        except TypeError:
            raise InputError(f"{ALIKE_TIMES}, found {time!r}") from None
        if not self._clock <= clock < math.inf:
            raise InputError(f"times must be in order, but {time} is before the last one")
        self._origin, self._clock = origin, clock
        return clock

    def _settle(self, decoder: TimedDecoder, changes: list[Change], clock: float) -> Any:
        if decoder.due <= clock + _ROUNDING:
            changes += decoder.reach(max(clock, decoder.due))
        if changes:
            self.changes = [LabelChange(self._labels[each.label], each.stamp) for each in changes]
            self.label, self._guessing = self.changes[-1].label, False
        else:
            self.changes = []
            # Until a label is decided, that of the first reading stands.
            if self._guessing and any(decoder.rates):
                self.label, self._guessing = self._labels[decoder.rates.index(0.0)], False
        return self.label

    def _update_markov(self, numbers: list[float], stamp: Any) -> Any:
        costs = self._markov.costs(np.array([numbers]), first=not (self._decided or self._open))
        self._open.append(stamp)
        self.changes = []
        for decision in self._decoder.push(costs[0]):
            label, began = self._labels[decision.state], self._open.pop(0)
            if label != self.label:
                self.changes.append(LabelChange(label, began))
            self.label, self._decided = label, True
        return self.label


def _seconds(span: Any) -> float:
    if type(span) is float:
        return span
    if isinstance(span, np.timedelta64):
        return float(span / np.timedelta64(1, "s"))
    return span.total_seconds() if isinstance(span, timedelta) else float(span)
