"""One recording or history with its labels, which `tune` plays again with other settings."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import msgspec

from unflap import Model
from unflapd.config import Config, Source
from unflapd.engine import Engine, Feed, Item, Reading, Trace
from unflapd.payloads.messages import Message
from unflapd.recordings import Chunk
from unflapd.replay import replay
from unflapd.replay.tables import TableRows
from unflapd.tools.replay.labelling import Labeller
from unflapd.tools.replay.tracks import Track, tracks_of

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass(eq=False)
class Recorded:
    config: Config
    models: Sequence[Model]
    items: Iterable[Item | Chunk]  # a list, if it is to be played again
    source: int = 0  # the one that a table's rows go to
    label: Labeller = lambda track: None
    table: TableRows = field(init=False)

    def __post_init__(self) -> None:
        engine = Engine(self.config, self.models)
        self.table = TableRows(engine, engine.feeds[self.source])

    def replay(self, trace: Trace) -> Trace:
        """Only once. `tracks_with` plays it again."""
        return replay(self.config, self.table.items(self.items), self.models, trace)

    def tracks(self, trace: Trace) -> list[Track]:
        """Those of its last replay, with their labels."""
        tracks = tracks_of(trace)
        for track in tracks:
            track.has_times = track.region not in self.table.untimed
            track.cut_off |= track.region in self.table.cut_off
            self.label(track)
        return [track for track in tracks if track.length > track.lead_in]

    def tracks_with(
        self, change: Callable[[Source], Source], regions: Collection[str]
    ) -> list[Track]:
        """What these regions would have done with each source changed so."""
        sources = tuple(map(change, self.config.sources))
        config = msgspec.structs.replace(self.config, sources=sources)
        models = []
        for model, old, new in zip(self.models, self.config.sources, sources, strict=True):
            if new is not old:
                model = new.load_model()
            models.append(model)
        items = self.items
        if not any(source.house for source in sources):  # whose rooms hold each other
            items = _for_regions(items, Engine(config, models).feeds, regions)
        changed = Recorded(config, models, items, self.source, self.label)
        trace = changed.replay(Trace(keeps_series=False, keeps_runs=True))
        return [track for track in changed.tracks(trace) if track.region in regions]


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Nearly all that a replay gathers stays, so looking for garbage would be wasted."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _for_regions(
    items: Iterable[Item | Chunk], feeds: list[Feed], regions: Collection[str]
) -> Iterator[Item | Chunk]:
    """Leave out what is only for other regions, since they would cost time."""

    @cache
    def is_wanted(topic: str) -> bool:
        named: set[str] = set()
        for feed in feeds:
            named.update(feed.regions_for(topic))
        return not named or not named.isdisjoint(regions)

    for item in items:
        if type(item) is Message and not is_wanted(item.topic):
            continue
        if type(item) is Reading and not is_wanted(item.address.topic):
            continue
        yield item
