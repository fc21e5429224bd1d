"""The documents that the page draws. Each has a bounded size, however many regions there are."""

import heapq
import math
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from unflap import Model
from unflapd.config import Source
from unflapd.engine.region import Region
from unflapd.web.census import Census
from unflapd.web.history import History, Stretch
from unflapd.web.monitor import Monitor
from unflapd.web.recording import ENDS, WAS_FORCED, Table
from unflapd.web.status import Shown

Document = dict[str, Any]

LISTED = 100
_ZONE_PICTURES = 32
_by_name = attrgetter("name")


class Views(NamedTuple):
    engine: Shown
    monitor: Monitor

    def overview(self, now: float, search: str = "", group: str = "") -> Document:
        """`group` is one of the census's, or else all are listed."""
        regions: Iterable[Region] = self.engine.regions.values()
        if wanted := search.casefold():
            regions = [region for region in regions if wanted in region.name.casefold()]
        groups = Census.of(regions)._asdict()
        listed: list[Region] = []
        for members in [groups[group]] if group in groups else groups.values():
            listed += heapq.nsmallest(LISTED - len(listed), members, key=_by_name)
        stats, rejected = self.engine.stats, self.monitor.rejected
        return {
            "now": now,
            "total": len(self.engine.regions),
            "counts": {name: len(members) for name, members in groups.items()},
            "regions": [self._summary(region, now) for region in listed],
            "alerts": [
                {"id": alert.id, "region": alert.region, "state": alert.state, "time": alert.time,
                 "delay": alert.delay, "forced": alert.forced}
                for alert in sorted(self.monitor.alerts, key=attrgetter("time"))[::-1]
            ],
            "topics": sorted({feed.source.topic for feed in self.engine.feeds})[:3],
            "refusals": stats.refusals.total(),
            "rejected": rejected,
        }  # fmt: skip

    def region(self, name: str, now: float) -> Document | None:
        if (region := self.engine.regions.get(name)) is None:
            return None
        pipeline, history = self.engine.pipeline(region), self._history(region)
        model, shape = pipeline.model, pipeline.layout.shape
        source = next(
            feed.source for feed in self.engine.feeds if feed.pipelines.get(shape) is pipeline
        )
        recent, alert = history.recent(region, now), history.last_alert(region)
        return {
            **self._summary(region, now),
            "now": now,
            "model": _model(model),
            "shape": shape,
            "whole": source.shape,
            "mask": source.mask,
            "zones": self._zones(source, region, now),
            "recent": recent and _stretch(recent, model),
            "alert": alert and {"onset": alert[0], **_stretch(alert[1], model)},
        }

    def _history(self, region: Region) -> History:
        return self.monitor.history(self.engine.pipeline(region))

    def _summary(self, region: Region, now: float) -> Document:
        rate, suppressed = self._history(region).activity(region, now)
        return {
            "name": region.name,
            "state": region.state,
            "since": region.since,
            "online": region.online,
            "rate": rate,
            "suppressed": suppressed,
        }

    def _zones(self, source: Source, own: Region, now: float) -> list[Document]:
        """The engine sees only the zones of a frame, so the page pieces them together."""
        names = {f"{own.device}-{zone}": zone for zone in source.zones}
        pictured = {*islice(names, _ZONE_PICTURES)} - {own.name}
        found = []
        for name, zone in names.items():
            if region := self.engine.regions.get(name):
                picture = self._history(region).watch(region, now) if name in pictured else None
                box = source.zones[zone]
                found.append({"zone": zone, "name": name, "box": box, "picture": _values(picture)})
        return found


def _model(model: Model) -> Document:
    moves = model.transitions
    # Only then is a decision a plain matter of scores that add up to more than a price.
    plain = moves.states == 2 and len(moves.stay) == 1
    return {
        "kind": model.scorer.kind,
        "labels": model.scorer.labels,
        "columns": model.scorer.columns,
        "penalty": float(model.penalty),
        "lag": model.lag,
        "price": float(moves.switch[0, 0] - moves.stay[0]) if plain else None,
    }


def _stretch(stretch: Stretch, model: Model) -> Document:
    entries = stretch.entries
    return {
        "start": stretch.start,
        "times": entries["time"].astype(np.int64).tolist(),
        "scores": entries["score"].astype(np.float64).round(4).tolist(),
        "alone": entries["alone"].tolist(),
        "decided": entries["decided"].tolist(),
        "forced": np.flatnonzero(entries["marks"] & WAS_FORCED).tolist(),
        "ends": np.flatnonzero(entries["marks"] & ENDS).tolist(),
        "picture": _values(stretch.picture),
        "box": model.scorer.box(stretch.state),
    }


def _values(picture: Table | None) -> Any:
    """Nested lists, with no more digits than a heat map needs. JSON will have null for NaN."""
    if picture is None or picture.ndim < 2:
        return None if picture is None else picture.tolist()
    largest = float(np.abs(picture[np.isfinite(picture)]).max(initial=1e-30))
    return picture.astype(np.float64).round(6 - math.ceil(math.log10(largest))).tolist()
