"""`Stabilizer`: one reading at a time.

Whether the readings are scores or classes is not known until the first one that is not missing, so
the decoder is made then.

Most scores have the same strength as the one before, and then only time passes. Strength is
monotonic in the score, so any score between two that had the same strength has it too. `update`
therefore compares a score with the range that it has seen, and does not weigh it again.
"""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Unpack

import numpy as np

from unflap.decoding.timed import Change, Rates, TimedDecoder
from unflap.errors import InputError
from unflap.evidence import NO_LABEL, evidence_of, rates_of, strength
from unflap.stabilizing.markov import MarkovStream
from unflap.stabilizing.readings import OneReading, from_logs
from unflap.stabilizing.settings import CheckedSettings, Settings
from unflap.stabilizing.times import ALIKE_TIMES, span_in_seconds
from unflap.stabilizing.words import named_off

_ROUNDING = 1e-9  # seconds: 0.1 and 0.2 must reach a deadline of 0.3


class LabelChange(NamedTuple):
    label: Any
    began: Any  # the time of the reading with which it began, or without times its number


@dataclass(slots=True)
class _ScoreRange:
    """The scores so far that had one strength."""

    lowest: float = math.inf
    highest: float = -math.inf
    rates: dict[int, Rates] = field(default_factory=dict)  # by the label of the last rest


class Stabilizer:
    """`stabilize` for a loop, with the same settings. `update` returns the label so far.

    After each call, `changes` lists what that call decided, and `label` is the current label.
    With `transitions`, a reading waits for at most 256 more before it is decided.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._settings = CheckedSettings.of(settings)
        self._reader = OneReading(self._settings)
        self._labels: list[Any] = self._settings.labels or [0, 1]
        self.label: Any = self._labels[named_off(self._labels) or 0]
        self.changes: list[LabelChange] = []

        self._count = 0  # of the readings
        self._has_times: bool | None = None
        self._counts_seconds = False  # or else readings
        self._first_time: Any = None
        self._clock = 0.0

        self._width = 0  # of each reading
        self._decoder = TimedDecoder.start(2)
        self._markov: MarkovStream | None = None
        self._awaits_first_class = False
        self._ranges = {-1.0: _ScoreRange(), 0.0: _ScoreRange(), 1.0: _ScoreRange()}
        self._no_range = _ScoreRange()
        self._standing = self._no_range  # the range of the last reading

    def update(self, reading: Any, time: Any = None) -> Any:
        """Take a score, class probabilities or a class name. It stands until the next reading."""
        standing = self._standing
        if type(reading) is not float or not standing.lowest <= reading <= standing.highest:
            return self._take(reading, time)
        if time is not None or self._has_times:
            self._set_time(time)
        self._count += 1
        clock = self._clock if self._counts_seconds else self._count
        if self.changes or self._decoder.due <= clock + _ROUNDING:
            return self._settle([], clock)
        return self.label

    def advance(self, time: Any) -> Any:
        """Nothing new has come, and it is now `time`. Returns the label."""
        self._set_time(time)
        clock = self._clock if self._counts_seconds else self._count
        return self._settle([], clock)

    @property
    def due_in(self) -> float:
        """Seconds from the last call until the label may change without a reading, or infinity."""
        if self._counts_seconds:
            return self._decoder.due - self._clock
        return math.inf

    def _take(self, reading: Any, time: Any) -> Any:
        """`update` for a reading that may say something new."""
        if type(reading) is float and self._width == 1:
            numbers = [reading]
        else:
            numbers = self._as_numbers(reading, time is not None)
        if time is not None or self._has_times is not False:
            self._set_time(time)
        number = self._count
        self._count += 1
        stamp = number if time is None else time
        if not numbers:
            return self.label
        if self._markov:
            return self._push_markov(self._markov, numbers, stamp)
        if self._counts_seconds:
            return self._settle(self._push(numbers, stamp, self._clock), self._clock)
        return self._settle(self._push(numbers, stamp, number), number + 1)

    def _as_numbers(self, reading: Any, has_time: bool) -> list[float]:
        """Empty while all readings have been missing."""
        numbers = self._reader.as_numbers(reading)
        if len(numbers) == self._width:
            return numbers
        if len(numbers) == 1 and math.isnan(numbers[0]):
            return numbers * self._width
        if self._width:
            raise InputError(f"the readings so far had {self._width} numbers, found {len(numbers)}")
        self._begin(len(numbers), has_time)
        return numbers

    def _begin(self, width: int, has_times: bool) -> None:
        settings = self._settings
        labels = settings.labels_for(width)
        if settings.transitions is not None:
            self._markov = MarkovStream(settings, len(labels))
        else:
            self._delays = settings.delays(width, has_times)
            self._weighing = settings.weighing(width)
            idle = self._delays.idle
            self._decoder = TimedDecoder.start(len(labels), idle)
            self._awaits_first_class = idle == NO_LABEL
            self.label = labels[max(idle, 0)]
        self._labels = labels
        self._width = width

    def _set_time(self, time: Any) -> None:
        has_time = time is not None
        if self._has_times is None:
            self._has_times = has_time
            self._counts_seconds = has_time and self._settings.has_delays
        if self._has_times != has_time:
            raise InputError("give a time with every call, or with none")
        if not self._counts_seconds:
            return
        if isinstance(time, datetime) and time.tzinfo:
            time = time.astimezone(UTC)  # or subtracting would ignore a change to summer time
        first_time = time if self._first_time is None else self._first_time
        try:
            clock = time - first_time
            if type(clock) is not float:
                clock = span_in_seconds(clock)
        except TypeError:
            raise InputError(f"{ALIKE_TIMES}, found {time!r}") from None
        if not self._clock <= clock < math.inf:
            raise InputError(f"times must be in order, but {time} is before the last one")
        self._first_time = first_time
        self._clock = clock

    def _push(self, numbers: list[float], stamp: Any, clock: float) -> list[Change]:
        """Give the decoder the rates of a reading that comes at `clock`."""
        if self._settings.log:
            numbers = from_logs(np.array([numbers]))[0].tolist()
        score_range = None
        if self._width == 1:
            score_range = self._widen_range(numbers[0])
        if score_range is self._standing:
            return []

        decoder = self._decoder
        changes = decoder.reach(clock)
        rates = score_range.rates.get(decoder.rested) if score_range else None
        if rates is None:
            rates = rates_of(evidence_of(numbers, self._weighing), self._delays, decoder.rested)
            if score_range:
                score_range.rates[decoder.rested] = rates
        self._standing = score_range or self._no_range
        return changes + decoder.push(rates, stamp)

    def _widen_range(self, score: float) -> _ScoreRange | None:
        """The range that now holds the score. Weak scores seldom repeat, and have none."""
        score_range = self._ranges.get(strength(score, self._weighing))
        if score_range and not self._settings.log:  # `update` would compare logarithms with it
            if score < score_range.lowest:
                score_range.lowest = score
            if score > score_range.highest:
                score_range.highest = score
        return score_range

    def _settle(self, changes: list[Change], clock: float) -> Any:
        """Let time pass until `clock`, and publish what that and `changes` decide."""
        decoder = self._decoder
        if decoder.due <= clock + _ROUNDING:
            changes += decoder.reach(max(clock, decoder.due))
        self.changes = []
        for change in changes:
            self.label = self._labels[change.label]
            self.changes.append(LabelChange(self.label, change.stamp))
            self._awaits_first_class = False
        # Until a class is decided, that of the first reading stands.
        if self._awaits_first_class and any(decoder.rates):
            self.label = self._labels[decoder.rates.index(0.0)]
            self._awaits_first_class = False
        return self.label

    def _push_markov(self, markov: MarkovStream, numbers: list[float], stamp: Any) -> Any:
        decided = markov.push(numbers, stamp)
        self.changes = []
        for state, began in decided:
            if self._labels[state] != self.label:
                self.label = self._labels[state]
                self.changes.append(LabelChange(self.label, began))
        return self.label
