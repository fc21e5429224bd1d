"""Recordings of every form, read as one stream of bounded pieces. See `docs/recordings.md`."""

from unflapd.recordings.intervals import Intervals
from unflapd.recordings.items import Chunk, Item, Selection
from unflapd.recordings.recording import Recording

__all__ = ["Chunk", "Intervals", "Item", "Recording", "Selection"]
