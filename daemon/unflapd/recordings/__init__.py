"""Recordings of every form, read as one stream of bounded pieces."""

from unflapd.recordings.items import Chunk, Elapsed, Item, Selection
from unflapd.recordings.recording import Recording

__all__ = ["Chunk", "Elapsed", "Item", "Recording", "Selection"]
