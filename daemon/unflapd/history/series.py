"""Readings as points to draw, thinned so that no peak is lost."""

from typing import Any, TypeAlias

import numpy as np

from unflap.arrays import Floats
from unflapd.history.entries import Channel, Overview, Rows, row_type

# (N, 4). A point is one reading, or sums up those from its time to the next point's.
Points: TypeAlias = Floats
TIME, LOW, HIGH, LAST = range(4)
NO_POINTS: Points = np.empty((0, 4))

MOST_FRAMES = 200_000  # from which a level is worked out; a longer span shows none
_ROWS_AT_ONCE = 2000


class Line:
    """One input's points, gathered from the last segment to the first.

    That is the order because a level is followed up to the next segment's first point. Many rows
    are summed up as they come, or the daemon would stay megabytes larger afterwards.
    """

    def __init__(self, declared: Channel, until: float, edges: Floats) -> None:
        self.complete = True  # every point is one reading
        self._declared, self._until, self._edges = declared, until, edges
        self._rows = b""  # joined as bytes, since numpy is slow to join structured arrays
        self._parts: list[Points] = []
        # How many more points may stay as they are. Each corner of a level shapes its line.
        self._room = _ROWS_AT_ONCE if declared.timed else MOST_FRAMES
        self._exact = declared.kind == "level" or not len(edges)

    def add_rows(self, rows: Rows) -> None:
        self._rows = rows.tobytes() + self._rows
        if len(self._rows) > _ROWS_AT_ONCE * rows.itemsize:
            self._draw_rows()

    def add_overview(self, overview: Overview) -> None:
        self._draw_rows()
        self._add(np.frombuffer(overview.points).reshape(-1, 4))
        self.complete = False

    def points(self) -> Points:
        self._draw_rows()
        return np.concatenate([NO_POINTS, *reversed(self._parts)])

    def _draw_rows(self) -> None:
        if self._rows:
            rows, self._rows = np.frombuffer(self._rows, row_type(self._declared.width)), b""
            self._add(drawn(self._declared, rows, self._until))

    def _add(self, points: Points) -> None:
        self._until, self._room = points[0, TIME], self._room - len(points)
        if self._room < 0 and not self._exact:
            points, self.complete = _summed_up(points, self._edges), False
        self._parts.append(points)


def points_of(times: Floats, values: Floats) -> Points:
    return np.column_stack([times, values, values, values])


def drawn(declared: Channel, rows: Rows, until: float) -> Points:
    """An input's rows, each as one number. A level is followed up to `until`."""
    times, values = rows["time"], rows["values"]
    if declared.kind == "level":
        return _level_points(rows, until)
    if declared.kind == "label":
        return points_of(times, _best(values))
    if declared.kind == "evidence":
        return points_of(times, evidence(values))
    return points_of(times, values[:, 0])


def evidence(costs: Floats) -> Floats:
    """With two labels, how much each frame speaks for the second. With more, its own label."""
    if costs.shape[1] > 2:
        return _best(-costs)
    with np.errstate(invalid="ignore"):
        margin: Floats = costs[:, 0] - costs[:, 1]
    return margin


def _best(values: Floats) -> Floats:
    missing = np.isnan(values)
    best = np.where(missing, -np.inf, values).argmax(axis=1)
    return np.where(missing.all(axis=1), np.nan, best)


def _level_points(rows: Rows, until: float) -> Points:
    """The corners of a level that moves at each row's slope while the clock runs, up to 0 or 1."""
    times, (levels, slopes) = rows["time"], rows["values"].T
    running = np.diff(rows["clock"], append=np.inf).clip(min=0)
    lengths = np.diff(times, append=max(until, times[-1])).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        to_rest = ((slopes > 0) - levels) / slopes
    moving = np.where(slopes == 0, 0, np.minimum(to_rest, np.minimum(lengths, running)))
    reached = (levels + slopes * moving).clip(0, 1)
    corner_times = np.column_stack([times, times + moving, times + lengths]).ravel()
    corners = np.column_stack([levels, reached, reached]).ravel()
    differs = np.ones(len(corners), np.bool_)
    differs[1:] = (np.diff(corner_times) > 1e-6) | (np.abs(np.diff(corners)) > 1e-6)
    return points_of(corner_times[differs], corners[differs])


def thin(points: Points, edges: Floats) -> Points:
    """Sum the points up, unless they are few enough as they are."""
    return points if len(points) <= 2 * len(edges) else _summed_up(points, edges)


def _summed_up(points: Points, edges: Floats) -> Points:
    """At most two points between each pair of `edges`: a summary, and the last reading itself.

    Without the second, a peak would seem to last until the next reading, however far off.
    """
    buckets = np.searchsorted(edges, points[:, TIME], "right")
    firsts, lasts = np.diff(buckets, prepend=-1) != 0, np.diff(buckets, append=-1) != 0
    starts = np.flatnonzero(firsts | lasts)
    thinned: Points = points[starts]
    thinned[:, LOW] = np.fmin.reduceat(points[:, LOW], starts)
    thinned[:, HIGH] = np.fmax.reduceat(points[:, HIGH], starts)
    thinned[:, LAST] = points[np.append(starts[1:], len(points)) - 1, LAST]
    return thinned


def within(points: Points, start: float, end: float, after: int = 0) -> Points:
    """The points of a span, with the one before it, and `after` that follow it."""
    if (np.diff(points[:, TIME]) < 0).any():  # the wall clock was set back
        points = points[np.argsort(points[:, TIME], kind="stable")]
    first, stop = np.searchsorted(points[:, TIME], [start, end], "right")
    return points[max(first - 1, 0) : stop + after]


def columns(points: Points) -> dict[str, Any]:
    """For JSON, which will have null for NaN."""
    times, low, high, last = points.T.tolist()
    return {"t": times, "low": low, "high": high, "last": last}
