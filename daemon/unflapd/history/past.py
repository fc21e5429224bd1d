"""The history as the page uses it, without holding up the daemon's loop."""

import asyncio
import gc
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict, astuple

from unflap import InputError
from unflap.scorers.base import IDLE
from unflapd.history import timeline, what_if
from unflapd.history.archive import Archive, Trace, alerts_in
from unflapd.history.entries import LISTED, Entry, Refused
from unflapd.history.labels import Label, resolved
from unflapd.history.recorder import HistoryRecorder
from unflapd.history.timeline import Document, View

_MOST_POINTS = 4000
_LATEST_TIME = 1e11
_LONG_SPAN = 2 * 86400


class Past:
    """Reads in a thread. A worker has a recorder for each of its partitions."""

    def __init__(self, *recorders: HistoryRecorder) -> None:
        self._recorders = recorders
        self._earlier: list[Entry] | None = None
        self._reading, self._trying = asyncio.Lock(), asyncio.Lock()  # one of each at a time

    async def timeline(
        self, region: str, start: float, end: float, points: int = 600
    ) -> Document | None:
        """None if nothing is known of the region."""
        view = _view(start, end, points)
        recorder = self._recorder(region)
        feeds, topics = recorder.engine.feeds, recorder.topics(region)
        now, exists = recorder.now, region in recorder.engine.regions

        def draw() -> Document | None:
            archive = _open(recorder)
            trace = archive.trace(region, start, min(end, now), view.edges, topics)
            if trace is None and not exists:
                return None
            labels = recorder.writer.labels.read()
            document = timeline.timeline(region, trace or Trace(), view, feeds, labels, now)
            oldest = archive.segments[0].start if archive.segments else None
            return document | {"oldest": oldest, "kept": recorder.writer.kept}

        async with self._reading:
            document = await asyncio.to_thread(draw)
        if end - start > _LONG_SPAN:
            gc.collect()  # empties Python's free lists, whose strays would hold megabytes
        return document

    async def recent(self, limit: int = 50) -> Document:
        """The newest alerts and refusals first. The files are only read once for this."""

        def read() -> set[str | None]:
            if self._earlier is None:
                self._earlier = [e for each in self._recorders for e in _open(each).latest(LISTED)]
            return {label.alert for each in self._recorders for label in each.writer.labels.read()}

        async with self._reading:
            wrong = await asyncio.to_thread(read)
        since = (entry for each in self._recorders for own in each.recent for entry in own)
        entries = [*(self._earlier or ()), *since]
        alerts = sorted(alerts_in(entries), key=attrgetter("decided"))[::-1]
        refused = {astuple(entry): entry for entry in entries if type(entry) is Refused}
        refusals = sorted(refused.values(), key=attrgetter("time"))[::-1]
        return {
            "alerts": [timeline.alert_document(alert, wrong) for alert in alerts[:limit]],
            "refusals": [timeline.refusal_document(refusal) for refusal in refusals[:limit]],
        }

    async def picture(self, region: str, alert_id: str) -> Document | None:
        recorder = self._recorder(region)
        picture = await asyncio.to_thread(lambda: _open(recorder).picture(region, alert_id))
        return timeline.picture_document(picture) if picture else None

    async def what_if(
        self, region: str, start: float, end: float, settings: Mapping[int, Mapping[str, Any]]
    ) -> Document:
        """`settings` are by the place of a source in the config."""
        view, recorder = _view(start, end, 600), self._recorder(region)
        config, paste = what_if.changed(recorder.engine, settings)
        present = recorder.present

        def ask() -> Document:
            location = recorder.writer.location()
            return what_if.ask(what_if.Question(location, config, region, view, present))

        async with self._trying:
            return await asyncio.to_thread(ask) | {"paste": paste}

    async def mark_wrong(self, region: str, alert_id: str) -> Document:
        recorder = self._recorder(region)
        now = recorder.now

        def mark() -> Label:
            archive = _open(recorder)
            if not (found := archive.alert(region, alert_id)):
                raise InputError(f"the history has no alert {alert_id!r} of {region!r}")
            label = Label.wrong(region, alert_id, found[0].decided)
            recorder.writer.labels.add(label)
            trace = archive.trace(region, label.start, label.end) or Trace()
            return resolved([label], alerts_in(trace.entries), now)[0]

        return asdict(await asyncio.to_thread(mark))

    async def mark_missed(
        self, region: str, start: float, end: float, state: str | None = None
    ) -> Document:
        """`state` is what the region should have been. With two labels, it need not be said."""
        _view(start, end, 1)
        recorder = self._recorder(region)
        if region not in recorder.engine.regions:
            raise InputError(f"there is no region {region!r}")
        labels = recorder.engine.regions[region].labels
        others = [label for label in labels if label != IDLE]
        state = others[0] if state is None and len(others) == 1 else state
        if state not in labels:
            raise InputError(f"the state must be one of {', '.join(labels)}")
        label = Label(f"missed-{start:.3f}-{end:.3f}-{region}", region, "missed", start, end, state)
        await asyncio.to_thread(recorder.writer.labels.add, label)
        return asdict(label)

    async def unmark(self, label_id: str) -> None:
        for recorder in self._recorders:
            await asyncio.to_thread(recorder.writer.labels.remove, label_id)

    def _recorder(self, region: str) -> HistoryRecorder:
        """The one whose engine has the region, with all that it has heard written."""
        owners = (each for each in self._recorders if region in each.engine.regions)
        recorder = next(owners, self._recorders[0])
        recorder.flush()
        return recorder


def _open(recorder: HistoryRecorder) -> Archive:
    return Archive(recorder.writer.location())


def _view(start: float, end: float, points: int) -> View:
    if not 0 <= start < end < _LATEST_TIME:
        raise InputError(f"a span must start before it ends, found {start} to {end}")
    return View.even(start, end, min(max(points, 2), _MOST_POINTS))
