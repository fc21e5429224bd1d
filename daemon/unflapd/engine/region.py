"""What is known about a region, apart from its rows in a pipeline."""

import math
from typing import TypeAlias

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from unflapd.engine.hold import Hold
from unflapd.messages import Mark

Stamp: TypeAlias = tuple[float, Mark]  # a frame's arrival time, and what its sender said

RECENT_FRAMES = 32
LEAST_PATIENCE = 60.0
_PATIENT_INTERVALS = 10
_FIRST_PATIENCE = 3600.0
_DIGEST_BYTES = 8


class Region(msgspec.Struct, array_like=True, gc=False):
    """Stored by position: add fields at the end, with defaults."""

    name: str
    device: str  # the name without a zone
    source: str  # the topic pattern of its source
    born: float  # the time of its first message
    layout: str = ""  # its pipeline's key
    row: int = 0
    # Decisions.
    frames: int = 0
    undecided: list[Stamp | None] = []  # None before the sequence's first evidence
    blind: bool = True  # this sequence has had no evidence yet
    in_step: bool = False  # `state` is the label of the decoder's last decision
    state: str | None = None
    since: float = 0.0
    episode: str | None = None
    # Duplicates and gaps.
    seq: int | None = None
    recent: bytes = b""  # digests of the last frames that had a `seq`
    # Silence. These are readings of the clock, not times.
    online: bool = False
    device_offline: bool = False  # by its own word
    heard: float | None = None
    interval: float | None = None
    wake: float = math.inf  # when its entry among the timers is due
    hold: Hold | None = None

    @property
    def informed(self) -> bool:
        """Whether only the decoder's changes of label can be news."""
        return self.in_step and not self.blind and None not in self.undecided[:1]

    def alert_id(self, frame: int) -> str:
        """The same when a frame is decoded again after a crash, and new if a region is reborn."""
        return f"{xxh3_64_hexdigest(f'{self.born} {self.name}'.encode())}-{frame}"

    def repeats(self, mark: Mark, content: bytes) -> bool:
        """Whether a recent frame had this mark and content. If not, this one is remembered."""
        digest = xxh3_64_digest(content + msgspec.msgpack.encode(mark))
        if digest in self.recent:
            return True
        self.recent = self.recent[_DIGEST_BYTES * (1 - RECENT_FRAMES) :] + digest
        return False

    def skipped(self, seq: int) -> int:
        """Take the next `seq`, and say how many it leaves out. A step back is a restart."""
        last, self.seq = self.seq, seq
        return 0 if last is None or seq <= last else seq - last - 1

    @property
    def patience(self) -> float:
        """How long a silence may last, unless the source says."""
        if self.interval is None:
            return _FIRST_PATIENCE
        return max(LEAST_PATIENCE, _PATIENT_INTERVALS * self.interval)

    def hear(self, clock: float) -> None:
        if self.heard is not None and (pause := clock - self.heard) > 0:
            # Up at once and down slowly, or a sensor that sends in bursts would seem a quick one.
            if self.interval is None or pause > self.interval:
                self.interval = min(pause, self.patience)
            else:
                self.interval += (pause - self.interval) / 16
        self.heard = clock
