"""The history as the page uses it, without holding up the daemon's loop.

Each question first has the recorder hand over what it has heard, so the page shows the present.
It is then answered in a thread, on a connection of its own.
"""

import asyncio
import contextlib
import gc
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import asdict

from unflap import InputError
from unflap.scorers.base import IDLE
from unflapd.engine import Feed, State
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import Database
from unflapd.history.documents import Document, alert_document, refusal_document
from unflapd.history.reading import History, Location, Part
from unflapd.history.recorder import Recorder
from unflapd.payloads.messages import Time
from unflapd.replay.playback import Sources
from unflapd.web import what_if
from unflapd.web.settings import Typed, revise, revised_config
from unflapd.web.timeline import Drawing, picture_document
from unflapd.web.view import LISTED, View

Result = TypeVar("Result")

_WRITER_WAIT = 2.0  # seconds, for the writer to catch up before its file is read
_USUAL_POINTS = 600
_MOST_POINTS = 4000
_LATEST_TIME = 1e11
_LONG_SPAN = 2 * 86400


class Past:
    """A worker has a recorder for each of its partitions."""

    def __init__(self, *recorders: Recorder) -> None:
        self._recorders = recorders
        # One at a time, so that many viewers cannot take many times the memory.
        self._reading = asyncio.Lock()
        self._trying = asyncio.Lock()

    async def timeline(
        self,
        region: str,
        start: float,
        end: float,
        points: int = _USUAL_POINTS,
        exact_at: float | None = None,
        outage: tuple[float, float] | None = None,
    ) -> Document | None:
        """None if nothing is known of the region. An `outage` lasts up to the present."""
        view = _view(start, end, points, exact_at)
        recorder = self._recorder(region)
        feeds = recorder.engine.feeds
        now = outage[1] if outage else recorder.time
        live = recorder.engine.regions.get(region)
        standing = []
        if live and live.state:
            standing.append(State(region, live.state, live.since))

        def draw(history: History) -> Document | None:
            if not (live or history.channels(region)):
                return None
            drawing = _draw(history, region, view, feeds)
            if not drawing.has_state:  # its last change is older than the history
                drawing.add_events(standing)
            if outage:
                drawing.add_outage(*outage)
            document = drawing.document(now, history.corrections(region, now))
            oldest = min((part.start for part in history.parts), default=None)
            return document | {"oldest": oldest, "kept": recorder.writer.path is not None}

        document = await self._read(recorder, draw)
        if end - start > _LONG_SPAN:
            gc.collect()  # empties Python's free lists, whose strays would hold megabytes
        return document

    async def recent(self, limit: int = 50) -> Document:
        """The newest alerts and refusals first."""
        limit = min(max(limit, 0), LISTED)
        alerts: list[Document] = []
        refusals: list[Document] = []

        def read(history: History) -> None:
            wrong_ids = {correction.alert for correction in history.stored_corrections()}
            latest_alerts, latest_refusals = history.latest(limit)
            alerts.extend(alert_document(alert, wrong_ids) for alert in latest_alerts)
            refusals.extend(map(refusal_document, latest_refusals))

        for recorder in self._recorders:
            await self._read(recorder, read)
        alerts.sort(key=lambda alert: -alert["decided"])
        refusals.sort(key=lambda refusal: -refusal["time"])
        for alert in alerts:
            region = self._recorder(alert["region"]).engine.regions.get(alert["region"])
            alert["title"] = region.title if region else None
        return {"alerts": alerts[:limit], "refusals": refusals[:limit]}

    async def picture(self, region: str, alert_id: str) -> Document | None:
        recorder = self._recorder(region)
        picture = await self._read(recorder, lambda history: history.picture(region, alert_id))
        if picture is None:
            return None
        return picture_document(picture.values, picture.shape, picture.box, picture.time)

    async def what_if(self, region: str, start: float, end: float, typed: Typed) -> Document:
        view = _view(start, end, _USUAL_POINTS)
        recorder = self._recorder(region)
        engine = recorder.engine
        config = what_if.for_engine(revised_config(engine.config, revise(engine, typed)))
        async with self._trying:
            present = Time(recorder.time, recorder.engine.clock)
            location = await _locate(recorder)
            question = what_if.Question(location, config, region, view, present)
            return await what_if.ask(question)

    async def mark_wrong(self, region: str, alert_id: str) -> Document:
        recorder = self._recorder(region)
        alerts = await self._read(recorder, lambda history: history.alert(region, alert_id))
        if alerts is None:
            raise InputError(f"the history has no alert {alert_id!r} of {region!r}")
        correction = StoredCorrection.wrong(region, alert_id, alerts.alert.decided)
        await _write(recorder, lambda database: database.add_corrections([correction]))
        return asdict(correction.spanning(alerts.alert, alerts.following, recorder.time))

    async def mark_missed(
        self, region: str, start: float, end: float, state: str | None = None
    ) -> Document:
        """`state` is what the region should have been. With two labels, it need not be said."""
        recorder = self._recorder(region)
        if region not in recorder.engine.regions:
            raise InputError(f"there is no region {region!r}")
        labels = recorder.engine.regions[region].labels
        others = [label for label in labels if label != IDLE]
        if state is None and len(others) == 1:
            state = others[0]
        if state not in labels:
            raise InputError(f"the state must be one of {', '.join(labels)}")
        now = max(recorder.time, time.time())
        if start >= now:
            raise InputError("a miss cannot begin in the future")
        if end <= start:
            raise InputError("a miss must begin before it ends")
        end = min(end, now)
        if not await self._read(recorder, lambda history: history.between(0, end)):
            raise InputError("the history does not reach back to that time")
        correction_id = f"missed-{start:.3f}-{end:.3f}-{region}"
        correction = StoredCorrection(correction_id, region, "missed", start, end, state)
        await _write(recorder, lambda database: database.add_corrections([correction]))
        return asdict(correction)

    async def unmark(self, correction_id: str) -> None:
        for recorder in self._recorders:
            await _write(recorder, lambda database: database.remove_correction(correction_id))

    def _recorder(self, region: str) -> Recorder:
        """The one whose engine has the region, or else any."""
        for recorder in self._recorders:
            if region in recorder.engine.regions:
                return recorder
        return self._recorders[0]

    async def _read(self, recorder: Recorder, question: Callable[[History], Result]) -> Result:
        def read(location: Location) -> Result:
            with History(location) as history:
                return question(history)

        async with self._reading:
            return await asyncio.to_thread(read, await _locate(recorder))


async def _write(recorder: Recorder, job: Callable[[Database], Result]) -> Result:
    return await asyncio.wrap_future(recorder.writer.submit(job))


async def _locate(recorder: Recorder) -> Location:
    """The history, with all that the recorder has heard. If that cannot be written, without it."""
    recorder.flush()
    if recorder.writer.path is None:
        return await _write(recorder, Database.serialize)
    with contextlib.suppress(OSError):  # or a timeout
        await asyncio.wait_for(_write(recorder, lambda _: None), _WRITER_WAIT)
    return recorder.writer.path


def _draw(history: History, region: str, view: View, feeds: Sequence[Feed]) -> Drawing:
    drawing = Drawing(region, view, feeds)
    later = history.between(view.start) or history.parts[-1:]
    if not later:
        return drawing
    inside = [part for part in later if part.start <= view.end] or later[:1]
    around = _with_whole_outages(history.parts, inside)
    drawing.add_events(history.events(around, None, "restart"))
    for part, following in pairwise(around):
        if part.end < following.start:
            drawing.add_stop(part.end)

    # How things stood before the span, then the span, then the alert that may be dated into it.
    sources = Sources(feeds)
    for channel, rows in history.last_readings(inside[0], region).items():
        if channel.kind == "level" or sources.find(channel):
            drawing.add_rows(channel, rows)
    drawing.add_events(history.standing(inside[0], region))
    for part in inside:
        drawing.add_series(history.trace(part, region))
    drawing.add_events(history.events(inside, region))
    drawing.add_events(history.next_alert(inside[-1], region))
    return drawing


def _with_whole_outages(parts: list[Part], inside: list[Part]) -> list[Part]:
    """With their neighbours, up to one on each side in which the daemon listened."""
    first = max(parts.index(inside[0]) - 1, 0)
    while first > 0 and not _has_listened(parts[first]):
        first -= 1
    last = parts.index(inside[-1]) + 1
    while last < len(parts) and not _has_listened(parts[last]):
        last += 1
    return parts[first : last + 1]


def _has_listened(part: Part) -> bool:
    return part.end_clock != part.start_clock


def _view(start: float, end: float, points: int, exact_at: float | None = None) -> View:
    if not 0 <= start < end < _LATEST_TIME:
        raise InputError(f"a span must start before it ends, found {start} to {end}")
    return View.even(start, end, min(max(points, 2), _MOST_POINTS), exact_at)
