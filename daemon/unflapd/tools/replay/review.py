"""One region against its truth: what was missed or false, and how late the rest came.

True and decoded episodes are paired one to one, as for the event F1. So where one decoded episode
runs through several true ones, all but the first are missed. Where one true episode is split, each
further alert is false. Unlike the event F1, a review goes by the alerts that a subscriber hears:
an episode that was over by the time that it was certain has none, and is missed.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.judging.measures import episodes, idle_label, match
from unflapd.config.duration import say_duration
from unflapd.engine import Alert
from unflapd.text.phrases import counted
from unflapd.tools.replay.comparison import Comparison

_SAME_MOMENT = 1e-3  # seconds, to which the history keeps times


class Finding(NamedTuple):
    """Something to look at. It starts and ends at times or, if the region has none, at frames."""

    kind: str
    region: str
    start: float
    end: float
    reason: str


class AlertDelay(NamedTuple):
    """From a labelled start or end until its alert was decided."""

    alert: Alert
    seconds: float | None  # None without times
    frames: int | None  # None for a timed region


class Review:
    """The region's sequences are laid end to end as rows, along their times or frame numbers."""

    def __init__(self, region: str, compared: Comparison, alerts: list[Alert]) -> None:
        self.region = region
        self.compared = compared
        self.alerts = alerts
        sequences = compared.sequences
        self.track = track = sequences[-1].track
        self.online: Ints = compared.column("online")
        self.truth: Ints = compared.column("truth")
        places = np.concatenate([np.arange(len(sequence.online)) for sequence in sequences])
        starts = [sequence.start for sequence in sequences]
        lengths = [len(sequence.online) for sequence in sequences]
        self.frames = np.repeat(starts, lengths) + places
        self.opens: Flags = places == 0  # whether the row is the first of its sequence

        times = np.concatenate([sequence.track.times[sequence.at] for sequence in sequences])
        times_rise = times[-1] > times[0] and bool((np.diff(times) >= 0).all())
        self.by_time = bool(compared.timed or (track.has_times and times_rise))
        if not self.by_time:
            edges = np.append(self.frames, self.frames[-1] + 1.0)
        elif track.timed:
            edges = np.append(times, track.end_time)
        else:  # the last frame lasts as long as an average one
            edges = np.append(times, times[-1] + (times[-1] - times[0]) / (len(times) - 1))
        self.edges: Floats = np.maximum.accumulate(edges)  # where each row starts, and the end

        self.errors: list[Finding] = []  # missed, false, early and unended
        self.start_delays: list[AlertDelay] = []
        self.end_delays: list[AlertDelay] = []
        if self.is_labelled:
            self._match_episodes()

    @cached_property
    def is_labelled(self) -> bool:
        return bool((self.truth >= 0).any())

    def place(self, alert: Alert) -> tuple[float, float]:
        """Where its change happened, and where that was decided."""
        if self.by_time:
            return alert.time, alert.decided
        return float(alert.frame), float(alert.frame + alert.delay)

    def finding(self, kind: str, first: int, stop: int, reason: str) -> Finding:
        return Finding(kind, self.region, self.edges.item(first), self.edges.item(stop), reason)

    def _length(self, amount: float) -> str:
        return say_duration(amount) if self.by_time else counted(round(amount), "frame")

    def _match_episodes(self) -> None:
        """As the event F1 does, which leaves out the rows that have no label."""
        labelled = np.flatnonzero(self.truth >= 0)
        opens = np.diff(np.cumsum(self.opens)[labelled], prepend=-1) > 0
        idle = idle_label(self.compared.names)
        true = episodes(self.truth[labelled], idle, opens)
        decoded = episodes(self.online[labelled], idle, opens)
        decoded_places, true_places = match(decoded, true).T

        def in_rows(runs: Ints) -> Iterator[tuple[int, int, str]]:
            for start, stop, label in runs.tolist():
                yield labelled.item(start), labelled.item(stop - 1) + 1, self.compared.names[label]

        for first, stop, state in in_rows(np.delete(true, true_places, axis=0)):
            cause = ""
            if self._has(self.online[first:stop], state):
                cause = "the episode before it ran on"
            self._add_miss(first, stop, state, cause)
        for first, stop, state in in_rows(np.delete(decoded, decoded_places, axis=0)):
            if self._alert_for(state, first, stop) is not None:
                self._add_false(first, stop, state)
        pairs = zip(in_rows(true[true_places]), in_rows(decoded[decoded_places]), strict=True)
        for (true_first, true_stop, state), (first, stop, _) in pairs:
            opening = self._alert_for(state, first, stop)
            if opening is not None:
                self.start_delays.append(self._delay(self.alerts[opening], true_first))
                self._time_end(opening + 1, self._last_end(true_stop, stop, state))
            elif first or not self.track.lead_in:  # or else its alert came before the span
                self._add_miss(true_first, true_stop, state, "it was not certain in time")
        self.errors.sort(key=lambda error: error.start)

    def _add_miss(self, first: int, stop: int, state: str, cause: str) -> None:
        lasted = self._length(self.edges.item(stop) - self.edges.item(first))
        reason = f"labelled {state} for {lasted}, with no alert"
        if cause:
            reason += f": {cause}"
        self.errors.append(self.finding("missed", first, stop, reason))

    def _add_false(self, first: int, stop: int, state: str) -> None:
        lasted = self._length(self.edges.item(stop) - self.edges.item(first))
        reason = f"{state} for {lasted}, where the labels have no such episode"
        if self._has(self.truth[first:stop], state):
            reason = f"{state} for {lasted}, as a further alert for one labelled episode"
        self.errors.append(self.finding("false", first, stop, reason))

    def _has(self, labels: Ints, state: str) -> bool:
        return self.compared.names.index(state) in labels

    def _last_end(self, true_stop: int, decoded_stop: int, state: str) -> int:
        """An episode that runs on through later labelled ones is timed against the last of them."""
        label = self.compared.names.index(state)
        later = np.flatnonzero(self.truth[true_stop:decoded_stop] == label)
        if not later.size:
            return true_stop
        stops = self._true_stops
        return stops.item(np.searchsorted(stops, true_stop + later[-1], "right"))

    @cached_property
    def _true_stops(self) -> Ints:
        return episodes(self.truth, None, self.opens)[:, 1]

    @cached_property
    def _alerts_by_state(self) -> dict[str, list[tuple[float, int]]]:
        by_state = defaultdict(list)
        for number, alert in enumerate(self.alerts):
            by_state[alert.state].append((self.place(alert)[0], number))
        return by_state

    def _alert_for(self, state: str, first: int, stop: int) -> int | None:
        """The number of the alert that announced these rows.

        There is none if only the end of the recording decided them, or if they were over by the
        time that they were certain.
        """
        start = self.edges.item(first)
        middle = (start + self.edges.item(stop)) / 2
        candidates = self._alerts_by_state.get(state, [])
        earlier = bisect_right(candidates, middle + _SAME_MOMENT, key=lambda pair: pair[0])
        if not earlier:
            return None
        _, number = candidates[earlier - 1]
        following = self.alerts[number + 1 : number + 2]
        if following and self.place(following[0])[0] < start - _SAME_MOMENT:
            return None
        return number

    def _time_end(self, closing: int, true_stop: int) -> None:
        """`closing` is the number of the alert that follows the episode's own."""
        if true_stop == len(self.truth) or self.opens[true_stop] or self.truth[true_stop] < 0:
            return  # the labels do not say when it ended
        true_end = self.edges.item(true_stop)
        if closing == len(self.alerts):
            lasted = self._length(self.edges.item(-1) - true_end)
            reason = f"still {self.alerts[-1].state} at the end, {lasted} after the labelled end"
            self.errors.append(self.finding("unended", true_stop, len(self.truth), reason))
            return
        alert = self.alerts[closing]
        _, decided = self.place(alert)
        if decided < true_end - _SAME_MOMENT:
            early = self._length(true_end - decided)
            reason = f"{alert.state} came {early} before the labelled end"
            self.errors.append(Finding("early", self.region, decided, true_end, reason))
        else:
            self.end_delays.append(self._delay(alert, true_stop))

    def _delay(self, alert: Alert, row: int) -> AlertDelay:
        """An alert that comes before its label is on time."""
        seconds = frames = None
        if self.by_time:
            seconds = round(max(alert.decided - self.edges.item(row), 0.0), 3)
        if not self.compared.timed:
            frames = max(alert.frame + alert.delay - self.frames.item(row), 0)
        return AlertDelay(alert, seconds, frames)
