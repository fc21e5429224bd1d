"""How the regions stand now, as the documents that the page draws.

Everything is read from the engines when it is asked for, so a page that nobody has open costs
nothing. Each document has a bounded size, however many regions there are.
"""

import asyncio
import contextlib
import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from unflap.arrays import Floats
from unflap.scorers.base import IDLE
from unflapd.config import Config
from unflapd.config.source import UNTRAINED
from unflapd.engine import Engine, Health, InputView, RegionView, thin_grid
from unflapd.history.documents import Document
from unflapd.payloads.messages import Refusal
from unflapd.runtime.processor import Processor, Status

LISTED = 100  # regions, or inputs of one
GROUPS = ("active", "idle", "undecided", "offline")
_WATCH = 10.0  # seconds for which a look keeps a region's frames coming
_LONGEST_VECTOR = 64
_NUMBER = re.compile(r"[0-9]+")


class Served(Protocol):
    """What the page needs of a daemon or a worker."""

    config: Config
    processors: list[Processor]

    def status(self) -> Status: ...

    async def obey(self, topic: str, payload: bytes) -> None: ...


def group_of(region: RegionView) -> str:
    """One of `GROUPS`. Any state but idle counts as active."""
    if not region.online:
        return "offline"
    if region.state is None:
        return "undecided"
    return "idle" if region.state == IDLE else "active"


class Present:
    """A daemon has one processor, and a worker one for each partition."""

    def __init__(self, processors: Sequence[Processor]) -> None:
        self._processors = processors
        self._looks: dict[tuple[Processor, str], asyncio.TimerHandle] = {}
        self._frames: dict[str, Floats] = {}  # the last that was shown, by topic

    @property
    def engines(self) -> list[Engine]:
        """Not to be kept: a reload replaces them."""
        return [processor.engine for processor in self._processors]

    def regions(self) -> Iterator[RegionView]:
        for engine in self.engines:
            yield from engine.regions.values()

    def owner(self, name: str) -> Processor | None:
        for processor in self._processors:
            if name in processor.engine.regions:
                return processor
        return None

    def overview(self, now: float, search: str = "", group: str = "") -> Document:
        """The regions whose name or title holds `search`, in one of `GROUPS` or else in all."""
        wanted = search.strip().casefold()
        matches: dict[str, list[RegionView]] = {name: [] for name in GROUPS}
        listed = {}  # an exact match comes first
        active = 0
        for region in self.regions():
            region_group = group_of(region)
            if region_group == "active":
                active += 1
            name = region.name.casefold()
            if wanted in name or wanted in (region.title or "").casefold():
                matches[region_group].append(region)
                if wanted == name and group in ("", region_group):
                    listed[region.name] = region
        shown_groups = [group] if group in GROUPS else GROUPS
        for shown_group in shown_groups:
            for region in _first(LISTED - len(listed), matches[shown_group]):
                listed[region.name] = region

        engines = self.engines
        happenings = sum(engine.stats.alerts + engine.stats.refusals.total() for engine in engines)
        return {
            "now": now,
            "total": sum(len(engine.regions) for engine in engines),
            "active": active,
            "counts": {name: len(members) for name, members in matches.items()},
            "regions": [self._row(region) for region in listed.values()],
            "topics": [source.topic for source in engines[0].config.sources[:3]],
            "happenings": happenings,  # when it changes, the page asks for the latest of them
        }

    def _row(self, region: RegionView) -> Document:
        """A region stays online while one input is live, and a dead one may be what keeps it on."""
        healths = set(region.input_healths().values())
        return _summary(region) | {"troubles": sorted(healths - {Health.LIVE})}

    def region(self, name: str, now: float) -> Document | None:
        processor = self.owner(name)
        if processor is None:
            return None
        region = processor.engine.regions[name]
        clock = processor.uptime.clock
        inputs = region.view_inputs(clock)
        pictured = next(filter(_has_pictures, inputs), None)
        learnt: list[str] = []
        for input in inputs:
            learnt += input.learnt
        return _summary(region) | {
            "now": now,
            "because": region.explain(clock),
            "readings": region.frames,
            "models": list(dict.fromkeys(map(_model, inputs))),
            "learns": any(input.feed.learns for input in inputs),
            "learnt": learnt,
            "inputs": _health(region, inputs, clock),
            "pictured": pictured is not None,
            "picture": pictured and self._look(processor, pictured),
        }

    def _look(self, processor: Processor, input: InputView) -> Document | None:
        """The input's last frame. Its messages are kept only while somebody is looking.

        The engine sees only the zones of a frame, so the whole is read from the message again.
        """
        look = processor, input.topic
        if look in self._looks:
            self._looks[look].cancel()
        self._looks[look] = asyncio.get_running_loop().call_later(_WATCH, self._look_away, *look)
        message = processor.watched.setdefault(input.topic, None)
        if message:
            with contextlib.suppress(Refusal):
                frames = input.feed.reader.read(message.payload)
                if frames.values.ndim > 1 and not frames.missing:  # or the picture would blink
                    self._frames[input.topic] = frames.values[-1]
        frame = self._frames.get(input.topic)
        if frame is None:
            return None
        return _picture(input, frame)

    def _look_away(self, processor: Processor, topic: str) -> None:
        del self._looks[processor, topic]
        del processor.watched[topic]
        self._frames.pop(topic, None)


def _summary(region: RegionView) -> Document:
    since = region.online_since
    if region.online and region.state is not None:
        since = region.since
    return {
        "name": region.name,
        "title": region.title,
        "state": region.state,
        "online": bool(region.online),
        "since": since or None,
        "muted_until": region.muted_until,
    }


def _health(region: RegionView, inputs: list[InputView], clock: float) -> list[Document]:
    """Those in trouble first. A source that names the region is missed before its first reading."""
    documents = []
    for input in inputs:
        quiet = None if input.heard is None else clock - input.heard
        documents.append(
            {"name": input.name, "health": input.health, "reason": input.reason, "quiet": quiet}
        )
    heard_from = {input.feed for input in inputs}
    for feed in region.feeds:
        if feed not in heard_from:
            name = feed.input_name(feed.source.topic)
            reason = "nothing has come yet"
            documents.append({"name": name, "health": "unheard", "reason": reason, "quiet": None})
    documents.sort(key=lambda input: (input["health"] is Health.LIVE, input["name"]))
    return documents[:LISTED]


def _first(count: int, regions: Iterable[RegionView]) -> list[RegionView]:
    """By name, with room-2 before room-10. Of very many, the shortest names stand for all."""
    shortest = heapq.nsmallest(count, regions, key=lambda region: (len(region.name), region.name))
    return sorted(shortest, key=lambda region: _NUMBER.sub(_padded, region.name.casefold()))


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(20)


def _model(input: InputView) -> str:
    feed = input.feed
    if feed.source.model in UNTRAINED:
        return feed.source.model
    return feed.model.scorer.kind


def _has_pictures(input: InputView) -> bool:
    return bool(input.shape) and not input.feed.source.labels


def _picture(input: InputView, frame: Floats) -> Document:
    feed = input.feed
    values = frame[:_LONGEST_VECTOR] if frame.ndim == 1 else thin_grid(frame)
    zones = []
    for index, (name, box) in enumerate(feed.source.zones.items()):
        zones.append({"name": name, "box": box, "own": index == input.zone})
    return {
        "values": values.tolist(),
        "shape": frame.shape,
        "columns": feed.model.scorer.columns,
        "mask": feed.source.mask,
        "zones": zones,
    }
