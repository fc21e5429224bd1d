"""Decodes tracks again: offline, or with another penalty or lag."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unflap import DecoderBank, Model, OfflineDecoder
from unflap.arrays import Floats, Ints
from unflap.decoding.bank import MAX_LAG
from unflap.decoding.timed import cheapest_path
from unflap.judging.running import decode
from unflapd.tools.replay.tracks import Track

_PART = 2**16  # frames


class Differing(NamedTuple):
    mismatches: int
    forced: int


def offline(track: Track, model: Model) -> Ints:
    """The offline labels of all the track's sequences."""
    if track.timed:
        return cheapest_path(next(track.costs()), track.run.start, track.verdicts[:, 0])
    paths = []
    for parts in _sequences(track):
        decoder = OfflineDecoder(model.transitions)
        for costs in parts:
            decoder.push(costs)
        paths.append(decoder.path())
    return model.transitions.labels[np.concatenate(paths)]


def verdicts(track: Track, path: Ints | None = None) -> Ints:
    """For all its rows: those still open are decided as by an end. `path` is the offline one."""
    decided = len(track.verdicts)
    if decided == track.length:
        return track.verdicts
    if path is None:
        path = offline(track, track.model)
    labels = path[decided:]
    delays = np.arange(len(labels))[::-1]
    return np.vstack([track.verdicts, np.column_stack([labels, delays, np.zeros_like(labels)])])


def undecided(track: Track) -> int:
    """How many frames a daemon would still have had open where the recording stops."""
    if track.timed or not track.cut_off:
        return track.unpublished
    bank = DecoderBank(track.model.transitions, track.model.lag)
    last = len(track.spans) - 1
    for place, parts in enumerate(_sequences(track)):
        for costs in parts:
            if place == last:
                bank.push(np.zeros(len(costs), np.int64), costs)
    return bank.open_frames(0)


class Rerun:
    """Tracks that go by frame, at one penalty or at their models' own."""

    def __init__(self, tracks: Sequence[Track], penalty: float | None = None) -> None:
        self.tracks = [track for track in tracks if not track.timed]
        models = {id(track.model): track.model for track in self.tracks}
        self._models = {key: model.replace(penalty=penalty) for key, model in models.items()}
        self.offline = [offline(track, self._models[id(track.model)]) for track in self.tracks]

    def at(self, lag: int) -> Differing:
        mismatches = forced = 0
        models = {key: model.replace(lag=lag) for key, model in self._models.items()}
        for track, path in zip(self.tracks, self.offline, strict=True):
            ((online, flags),) = decode([models[id(track.model)]], _sequences(track), fresh=False)
            mismatches += int((online.labels != path)[track.lead_in :].sum())
            forced += int(flags[track.lead_in :].sum())
        return Differing(mismatches, forced)

    def sufficient_lag(self) -> int | None:
        """The smallest lag above their own that has no mismatch, if any within the limit does."""
        too_short = min((model.lag for model in self._models.values()), default=MAX_LAG)
        if too_short >= MAX_LAG:
            return None
        # Double the lag until it is enough, and then bisect.
        enough = too_short + 1
        while not self._is_enough(enough):
            if enough == MAX_LAG:
                return None
            too_short = enough
            enough = min(2 * enough, MAX_LAG)
        untried = range(too_short + 1, enough)
        return untried.start + bisect_left(untried, True, key=self._is_enough)

    def _is_enough(self, lag: int) -> bool:
        return not self.at(lag).mismatches


def _sequences(track: Track) -> Iterator[Iterator[Floats]]:
    """Each sequence's costs, in parts. One must be read to its end before the next."""
    costs = track.costs()
    unread = np.empty((0, 0))

    def parts(count: int) -> Iterator[Floats]:
        nonlocal unread
        while count:
            if not len(unread):
                unread = next(costs)
            part = unread[: min(count, _PART)]
            unread = unread[len(part) :]
            count -= len(part)
            yield part

    for span in track.spans:
        yield parts(span.stop - span.start)
