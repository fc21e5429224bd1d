"""What comes in: messages, the frames that they hold, and the passing of time."""

import math
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Floats


class Message(msgspec.Struct, gc=False):
    """An MQTT message as it arrived."""

    topic: str
    payload: bytes
    time: float  # seconds since the epoch; only ever shown
    clock: float  # seconds of listening, which never go back; timers follow this
    retained: bool = False
    waited: float = 0.0  # the length of the outage that it was queued in, if any
    qos: int = 1
    stale: bool = False  # retained, and known to be no newer than the last message on its topic


class Time(msgspec.Struct, gc=False):
    """Nothing has come, and it is now `time`."""

    time: float
    clock: float
    connected: bool = False  # to the broker, just now. It comes before that connection's messages
    away: float = 0.0  # seconds for which the clock has stood still, if `connected`
    step: float = 0.0  # seconds by which the system's time has just been set forward


class Mark(msgspec.Struct, frozen=True, gc=False):
    """What a sender said about a frame, beside the observation."""

    seq: int | None = None  # fits in 64 bits
    ts: int | float | str | None = None  # a finite number or a short text
    end: bool = False


UNMARKED = Mark()


class Frames(msgspec.Struct, gc=False):
    """One or more observations of the same shape."""

    values: NDArray[np.floating[Any]]  # (N, *shape), finite or else NaN for missing
    marks: list[Mark] | None = None  # one for each frame, if any frame has one
    on_off: bool = False  # sent as true/false, ON/OFF or another word
    costs: Floats | None = None  # (N, K), where the frames were scored before and not kept
    jpeg: bool = False  # decoded from JPEG, whose blocks flicker

    @property
    def missing(self) -> bool:
        # The first value settles it for nearly every frame.
        return math.isnan(self.values.item(0)) and bool(np.isnan(self.values).all())

    def part(self, places: slice) -> "Frames":
        part = Frames(self.values[places], on_off=self.on_off, jpeg=self.jpeg)
        if self.marks is not None:
            part.marks = self.marks[places]
        if self.costs is not None:
            part.costs = self.costs[places]
        return part


class Refusal(InputError):
    """A message that cannot be used. It changes nothing."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind  # one of a few fixed words, so that metrics can count by it
