"""Draws a region's level, from rows that come a piece at a time.

A region that counts seconds records its level and its slope whenever those change. One that counts
frames records the level after each frame, and no near misses: they are found here, in the levels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unflap.arrays import Ints
from unflapd.engine import Feed, Flag, Rows
from unflapd.history.documents import Document
from unflapd.text.phrases import counted
from unflapd.web import series
from unflapd.web.series import Line
from unflapd.web.view import View

_LONGEST_RISE = 10_000  # frames of a near miss


class Excursion(NamedTuple):
    """The level left one end, and fell back before it reached the other."""

    start: float
    end: float
    levels: list[float]  # from the last one at rest

    def shortfall(self, feed: Feed) -> str:
        rest = self.levels[0]
        distances = [abs(level - rest) for level in self.levels]
        peak = max(distances)
        frames = distances.index(peak)
        needed = max(math.ceil(min(frames / peak, 1e9)), frames + 1)
        seen = feed.phrase(1 if rest == 0 else 0)
        return f"{seen} for {counted(frames, 'frame')}; it needs {needed} like that"


class LevelLine:
    def __init__(self, view: View) -> None:
        self._view = view
        self._line: Line | None = None
        self._last_stretch: Rows | None = None  # is drawn once the next row says where it ends
        self._rise: Rows | None = None  # the frames since the level was last at rest

    def add_stretches(self, rows: Rows) -> None:
        """Of a region that counts seconds."""
        if self._last_stretch is not None:
            rows = np.concatenate([self._last_stretch, rows])
        self._last_stretch = rows[-1:].copy()
        if len(rows) > 1:
            self._draw(series.level_points(rows[:-1], rows["time"][-1], rows["clock"][-1]))

    def add_frames(self, rows: Rows) -> list[Excursion]:
        """Of a region that counts frames. Returns the excursions in view that these frames end."""
        rows = rows[~np.isnan(rows["level"])]
        if not len(rows):
            return []
        self._draw(series.points_of(rows["time"], rows["level"].round(3)))
        if self._rise is not None and self._rise.dtype == rows.dtype:
            rows = np.concatenate([self._rise, rows])
        rests = np.flatnonzero((rows["level"] == 0) | (rows["level"] == 1))
        self._rise = None
        if len(rests):
            self._rise = rows[rests[-1] :][-_LONGEST_RISE:].copy()
        return list(self._excursions(rows, rests))

    def document(self, now: float) -> Document | None:
        """Ends the line. None if the region has no level."""
        if self._last_stretch is not None:
            self._draw(series.level_points(self._last_stretch, now, math.inf))
        if self._line is None:
            return None
        return self._line.document(after=1)

    def _draw(self, points: series.Points) -> None:
        if self._line is None:
            self._line = Line(self._view.edges)
        self._line.add(points)

    def _excursions(self, rows: Rows, rests: Ints) -> Iterator[Excursion]:
        """`rests` are the places of the rows at either end."""
        levels = rows["level"]
        left_at = rests[:-1]
        back_at = rests[1:]
        ends_before = np.r_[0, np.cumsum(rows["flags"] & Flag.END > 0)]
        is_one_sequence = ends_before[back_at] == ends_before[left_at]
        has_moved = back_at > left_at + 1
        falls_back = has_moved & is_one_sequence & (levels[left_at] == levels[back_at])
        places = zip(left_at[falls_back].tolist(), back_at[falls_back].tolist(), strict=True)
        for left, back in places:
            start = rows["time"].item(left + 1)
            end = rows["time"].item(back)
            if self._view.overlaps(start, end):
                yield Excursion(start, end, levels[left:back].tolist())
