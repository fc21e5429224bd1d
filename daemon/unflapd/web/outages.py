"""The spells in which the daemon heard or recorded nothing, and why.

A connection says only for how long nothing was heard before it. The starts and stops in that time
tell which part of it the daemon was not running, and which part it had no broker.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from unflapd.engine import Restart
from unflapd.web.view import Band, Document, View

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
        self._ends: list[Restart] = []
        self._turns: list[Restart] = []  # starts and stops
        self._now = math.inf  # while one lasts

    def add(self, restart: Restart) -> None:
        if restart.reason in ("started", "stopped"):
            self._turns.append(restart)
        elif restart.away > _NOTABLE:
            self._ends.append(restart)

    def add_open(self, start: float, now: float) -> None:
        self._now = now
        self.add(Restart(now, "reconnected", now - start))

    def gaps(self, view: View) -> list[Document]:
        self._turns.sort(key=_time)
        by_reason = defaultdict(list)
        for end in self._ends:
            for band in self._spells(end):
                if band.end - band.start > _NOTABLE and view.overlaps(band.start, band.end):
                    by_reason[str(band.what)].append(band)
        gaps = []
        for reason, bands in by_reason.items():
            bands.sort()
            own = view.gaps(bands)
            own[0]["since"] = bands[0].start
            own[-1]["open"] = bands[-1].end >= min(view.end, self._now)
            gaps += [gap | {"cause": _CAUSES[reason]} for gap in own]
        return gaps

    def _spells(self, end: Restart) -> Iterator[Band]:
        start = end.time - end.away
        if end.reason == "recording":
            yield Band(start, end.time, "not recorded")
            return
        first = bisect_right(self._turns, start, key=_time)
        stop = bisect_right(self._turns, end.time, key=_time)
        for turn in self._turns[first:stop]:
            yield Band(start, turn.time, "not running" if turn.reason == "started" else "no broker")
            start = turn.time
        was_running = first < stop or end.reason == "reconnected"
        yield Band(start, end.time, "no broker" if was_running else "not listening")
