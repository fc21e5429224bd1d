"""What is asked of a recording, and what it yields."""

from typing import NamedTuple

from unflap.arrays import Floats, Ints
from unflapd.messages import Frames, Message

CHUNK_FRAMES = 2**13
CHUNK_VALUES = 2**18


class Selection(NamedTuple):
    """Which columns, or JSON keys, hold what. Whatever is None is chosen by name and content."""

    label: str | None = None
    columns: tuple[str, ...] | None = None  # names, ranges (T1..T16) or patterns (P*)


class Chunk(NamedTuple):
    """Consecutive frames of one region."""

    region: str
    frames: Frames
    labels: Ints | None = None  # places in `Recording.labels`; negative where unlabelled
    times: Floats | None = None  # seconds since the epoch; they may repeat or step back


class Elapsed(NamedTuple):
    """A capture was still listening at this moment, so ticks and silences run up to it."""

    time: float
    clock: float


Item = Chunk | Message | Elapsed


def frames_per_chunk(values_per_frame: int) -> int:
    return max(1, min(CHUNK_FRAMES, CHUNK_VALUES // max(1, values_per_frame)))
