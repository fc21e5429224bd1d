"""Decoding tracks again: offline, or with another penalty or lag."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unflap import DecoderBank, Model, OfflineDecoder
from unflap.arrays import Floats, Ints
from unflap.decoding.bank import MAX_LAG
from unflap.decoding.kernels import DECIDED, FORCED
from unflap.decoding.timed import cheapest_path
from unflapd.tools.replay.tracks import Track

_PART = 2**16  # frames


class Outcome(NamedTuple):
    mismatches: int
    forced: int


def offline(track: Track, model: Model) -> Ints:
    """The offline labels of all the track's sequences."""
    if track.start is not None:
        return cheapest_path(track.values.array(), track.start, track.verdicts.array()[:, 0])
    paths, decoder = [], OfflineDecoder(model.transitions)
    for costs, ends in _pieces(track):
        decoder.push(costs)
        if ends:
            paths.append(decoder.path())
            decoder = OfflineDecoder(model.transitions)
    return model.transitions.labels[np.concatenate(paths)]


class Rerun:
    """The tracks at one penalty, or at their models' own."""

    def __init__(self, tracks: Sequence[Track], penalty: float | None = None) -> None:
        self._tracks = tracks
        models = {id(track.model): track.model for track in tracks}
        changed = {key: model.replace(penalty=penalty) for key, model in models.items()}
        self._models = [changed[id(track.model)] for track in tracks]
        self.offline = list(map(offline, tracks, self._models))

    def at(self, lag: int) -> Outcome:
        mismatches = forced = 0
        for track, model, path in zip(self._tracks, self._models, self.offline, strict=True):
            if track.timed:  # it has no lag
                continue
            bank, done = DecoderBank(model.transitions, lag), 0
            for costs, ends in _pieces(track):
                last = ends & (np.arange(len(costs)) == len(costs) - 1)
                decisions = bank.push(np.zeros(len(costs), np.int64), costs, last).decisions
                mismatches += int((decisions[:, DECIDED] != path[done:][: len(decisions)]).sum())
                forced += int(decisions[:, FORCED].sum())
                done += len(decisions)
        return Outcome(mismatches, forced)

    def sufficient_lag(self, short: int) -> int | None:
        """The smallest lag above `short` that has no mismatch, if any within the limit does."""
        enough = short + 1
        while enough > MAX_LAG or self.at(enough).mismatches:
            if enough >= MAX_LAG:
                return None
            short, enough = enough, min(2 * enough, MAX_LAG)
        between = range(short + 1, enough)
        return between.start + bisect_left(
            between, True, key=lambda lag: not self.at(lag).mismatches
        )


def _pieces(track: Track) -> Iterator[tuple[Floats, bool]]:
    """The costs, cut at the ends of sequences, and whether each piece ends one."""
    stops, done = [span.stop for span in reversed(track.spans)], 0
    for costs in track.costs():
        while len(costs):
            count = min(stops[-1] - done, len(costs), _PART)
            done += count
            ends = done == stops[-1]
            if ends:
                stops.pop()
            yield costs[:count], ends
            costs = costs[count:]
