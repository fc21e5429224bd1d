"""A span of time, and how to show any number of things in it in a document of bounded size."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from unflap.arrays import Floats
from unflap.scorers.base import IDLE
from unflapd.history.documents import Document

Item = TypeVar("Item")

LISTED = 500  # the most things of one kind that the page is given at once


class Band(NamedTuple):
    start: float
    end: float
    what: str | None  # a state, or the reason for a gap


class _MergedBand(NamedTuple):
    band: Band
    changes: int  # that it hides


@dataclass(frozen=True)
class View:
    start: float
    end: float
    edges: Floats  # from start to end, of the buckets into which readings are thinned
    shortest: float  # shorter bands are merged, if there are too many
    listed: int = LISTED

    @classmethod
    def even(cls, start: float, end: float, points: int, exact_at: float | None = None) -> "View":
        """The readings that stand at `exact_at` are not summed up with later ones."""
        edges = np.linspace(start, end, points)
        if exact_at is not None and start < exact_at < end:
            edges = np.union1d(edges, [np.nextafter(exact_at, math.inf)])
        return cls(start, end, edges, (end - start) / points)

    def overlaps(self, start: float, end: float) -> bool:
        return end >= self.start and start <= self.end

    def bands(self, bands: Iterable[Band]) -> list[Document]:
        documents = []
        for (start, end, state), changes in self._merged(bands):
            documents.append({"start": start, "end": end, "state": state, "changes": changes})
        return documents

    def gaps(self, bands: Iterable[Band]) -> list[Document]:
        merged = sorted(band for band, _ in self._merged(bands))
        return [{"start": start, "end": end, "reason": reason} for start, end, reason in merged]

    def _merged(self, bands: Iterable[Band]) -> list[_MergedBand]:
        """Cut to the view. Neighbours too short to draw become one, which is not idle."""
        inside = (band for band in bands if self.overlaps(band.start, band.end))
        firsts = list(islice(inside, self.listed + 1))
        shortest = self.shortest if len(firsts) > self.listed else 0
        merged: list[_MergedBand] = []
        open_until = -math.inf  # a short band that starts before this joins the last one
        for start, end, what in chain(firsts, inside):
            start = max(start, self.start)
            end = min(end, self.end)
            is_short = end - start < shortest
            if is_short and start < open_until:
                last, changes = merged[-1]
                if what in (IDLE, None):
                    what = last.what
                merged[-1] = _MergedBand(Band(last.start, end, what), changes + 1)
            else:
                merged.append(_MergedBand(Band(start, end, what), 0))
                open_until = start + shortest if is_short else -math.inf
        return merged


class StepFunction:
    """Something that holds from each change until the next."""

    def __init__(self) -> None:
        self._times = array("d")
        self._values: list[str | None] = []
        self._causes: dict[float, str] = {}  # by time

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, time: float, value: str | None, cause: str = "") -> None:
        if not self._values or self._values[-1] != value:
            self._times.append(time)
            self._values.append(value)
            if cause:
                self._causes[time] = cause

    def bands(self, end: float) -> Iterator[Band]:
        spans = pairwise(chain(self._times, [end]))
        for (start, stop), value in zip(spans, self._values, strict=True):
            yield Band(start, max(start, stop), value)

    def gaps(self, view: View, now: float) -> list[Document]:
        """The times in which it has a value, each with its cause and its start before the view."""
        gaps = view.gaps(band for band in self.bands(now) if band.what)
        for gap in gaps:
            since = gap["start"]
            if since == view.start:
                since = max(time for time in self._times if time <= view.start)
            gap["since"] = since
            gap["cause"] = self._causes.get(since, "")
            gap["open"] = gap["end"] >= now
        return gaps


class Selection(Generic[Item]):
    """At most `listed` items, taken evenly over the view, so that a lone one is never left out."""

    def __init__(self, view: View) -> None:
        self.total = 0
        self._view = view
        self._timed_items: list[tuple[float, Item]] = []
        self._taken: Counter[int] = Counter()  # in each bucket, once there are too many

    def add(self, time: float, item: Item) -> None:
        self.total += 1
        if self.total <= self._view.listed:
            self._timed_items.append((time, item))
            return
        if not self._taken:
            self._timed_items = [(at, old) for at, old in self._timed_items if self._take_place(at)]
        if self._take_place(time):
            self._timed_items.append((time, item))

    def items(self) -> list[Item]:
        return [item for _, item in sorted(self._timed_items, key=itemgetter(0))]

    def _take_place(self, time: float) -> bool:
        """Whether the bucket of that time had one left. Each has two."""
        view = self._view
        buckets = view.listed // 2
        bucket = int(buckets * (time - view.start) / (view.end - view.start))
        bucket = min(max(bucket, 0), buckets - 1)
        self._taken[bucket] += 1
        return self._taken[bucket] <= 2
