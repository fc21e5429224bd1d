"""The gaps in which the daemon heard or recorded nothing, and why.

A connection says only for how long nothing was heard before it. The starts and stops in that time
tell which part of it the daemon was not running, and which part it had no broker.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from unflapd.engine import Restart
from unflapd.history.documents import Document
from unflapd.web.view import Band, View

_NOTABLE = 2.0  # seconds
_CAUSES = {
    "not running": "unflap was not running",
    "no broker": "unflap was running, but had no connection to the broker",
    "not listening": "unflap was not running, or had no connection to the broker",
    "not recorded": "unflap was working, but could not write its history",
}
_time = attrgetter("time")


class Outages:
    def __init__(self) -> None:
        self._ends: list[Restart] = []  # each says how long its outage was
        self._starts_and_stops: list[Restart] = []
        self._now = math.inf  # unless an outage is still open

    def add(self, restart: Restart) -> None:
        if restart.reason in ("started", "stopped"):
            self._starts_and_stops.append(restart)
        elif restart.away > _NOTABLE:
            self._ends.append(restart)

    def add_open(self, start: float, now: float) -> None:
        self._now = now
        self.add(Restart(now, "reconnected", now - start))

    def gaps(self, view: View) -> list[Document]:
        self._starts_and_stops.sort(key=_time)
        by_reason = defaultdict(list)
        for end in self._ends:
            for band in self._split_by_reason(end):
                if band.end - band.start > _NOTABLE and view.overlaps(band.start, band.end):
                    by_reason[str(band.what)].append(band)
        gaps = []
        for reason, bands in by_reason.items():
            bands.sort()
            drawn = view.gaps(bands)
            drawn[0]["since"] = bands[0].start
            drawn[-1]["open"] = bands[-1].end >= min(view.end, self._now)
            gaps += [gap | {"cause": _CAUSES[reason]} for gap in drawn]
        return gaps

    def _split_by_reason(self, end: Restart) -> Iterator[Band]:
        start = end.time - end.away
        if end.reason == "recording":
            yield Band(start, end.time, "not recorded")
            return
        first = bisect_right(self._starts_and_stops, start, key=_time)
        stop = bisect_right(self._starts_and_stops, end.time, key=_time)
        for restart in self._starts_and_stops[first:stop]:
            reason = "not running" if restart.reason == "started" else "no broker"
            yield Band(start, restart.time, reason)
            start = restart.time
        if first < stop or end.reason == "reconnected":
            yield Band(start, end.time, "no broker")
        else:
            yield Band(start, end.time, "not listening")
