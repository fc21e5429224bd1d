"""A trace's rows as points to draw, thinned so that no peak is lost."""

from typing import Any, TypeAlias

import numpy as np

from unflap.arrays import Floats
from unflapd.engine import Channel, Rows

# (N, 6). A point is one reading, or sums up those from its time to the next point's.
Points: TypeAlias = Floats
TIME, FIRST, LOW, HIGH, LAST, COUNT = range(6)

_POINTS_AT_ONCE = 2000


class Line:
    """Points, summed up between `edges` as they come, so that any span takes little memory."""

    def __init__(self, edges: Floats) -> None:
        self._edges = edges
        self._batches: list[Points] = [np.empty((0, 6))]
        self._count = 0  # since they were last summed up

    def add(self, points: Points) -> None:
        self._batches.append(points)
        self._count += len(points)
        if self._count > 2 * len(self._edges) + _POINTS_AT_ONCE:
            self._batches = [_summed_up(self._in_span(after=1), self._edges)]
            self._count = 0

    def document(self, after: int = 0) -> dict[str, Any]:
        """With the point before the span, and `after` that follow it. JSON has null for NaN."""
        points = self._in_span(after)
        if len(points) > 2 * len(self._edges):
            points = _summed_up(points, self._edges)
        times, first, low, high, last, _ = points.T.tolist()
        document = {"t": times, "low": low, "high": high, "last": last}
        if (points[:, COUNT] > 1).any():
            document |= {"first": first, "count": points[:, COUNT].astype(int).tolist()}
        return document

    def _in_span(self, after: int) -> Points:
        points = np.concatenate(self._batches)
        if (np.diff(points[:, TIME]) < 0).any():  # the system's time was set back
            points = points[np.argsort(points[:, TIME], kind="stable")]
        first, stop = np.searchsorted(points[:, TIME], self._edges[[0, -1]], "right")
        return points[max(first - 1, 0) : stop + after]


def points_of(times: Floats, values: Floats) -> Points:
    return np.column_stack([times, values, values, values, values, np.ones(len(times))])


def reading_points(channel: Channel, rows: Rows) -> Points:
    """Evidence for two labels is drawn as the lead of the second, and for more as the best."""
    values = rows["values"]
    if channel.kind == "number":
        drawn = values[:, 0]
    elif channel.kind == "label":
        drawn = _best(values)
    elif channel.width > 2:
        drawn = _best(-values)
    else:
        with np.errstate(invalid="ignore"):
            drawn = (values[:, 0] - values[:, 1]).round(4)
    return points_of(rows["time"], drawn)


def level_points(rows: Rows, next_time: float, next_clock: float) -> Points:
    """The corners of a level that moves at each row's slope while the clock runs, up to 0 or 1."""
    times = rows["time"]
    levels, slopes = rows["values"].T
    # An outage takes time but no clock, and the level stands still in it.
    running = np.diff(rows["clock"], append=next_clock).clip(min=0)
    lengths = np.diff(times, append=next_time).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        to_rest = (np.where(slopes > 0, 1, 0) - levels) / slopes
    moving = np.where(slopes == 0, 0, np.minimum(to_rest, np.minimum(lengths, running)))
    reached = (levels + slopes * moving).clip(0, 1)

    # Three corners for each row: its start, where the level stops moving, and its end.
    corner_times = np.column_stack([times, times + moving, times + lengths]).ravel()
    corners = np.column_stack([levels, reached, reached]).ravel()
    differs = np.ones(len(corners), np.bool_)
    differs[1:] = (np.diff(corner_times) > 1e-6) | (np.abs(np.diff(corners)) > 1e-6)
    return points_of(corner_times[differs], corners[differs])


def _best(values: Floats) -> Floats:
    missing = np.isnan(values)
    best = np.where(missing, -np.inf, values).argmax(axis=1)
    return np.where(missing.all(axis=1), np.nan, best)


def _summed_up(points: Points, edges: Floats) -> Points:
    """At most two points between each pair of `edges`: a summary, and the last reading itself.

    Without the second, a peak would seem to last until the next reading, however far off.
    """
    if not len(points):
        return points
    buckets = np.searchsorted(edges, points[:, TIME], "right")
    firsts = np.diff(buckets, prepend=-1) != 0
    lasts = np.diff(buckets, append=-1) != 0
    starts = np.flatnonzero(firsts | lasts)
    thinned: Points = points[starts]
    thinned[:, LOW] = np.fmin.reduceat(points[:, LOW], starts)
    thinned[:, HIGH] = np.fmax.reduceat(points[:, HIGH], starts)
    thinned[:, LAST] = points[np.append(starts[1:], len(points)) - 1, LAST]
    thinned[:, COUNT] = np.add.reduceat(points[:, COUNT], starts)
    return thinned
