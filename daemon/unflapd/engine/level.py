"""A timed region's decoder, with an account of the change that is on its way.

The decoder says what changed and when. To say *why*, the account notes for how long each input
spoke for each label since the level left its rest. Dips are not in it, so a reason is true.
"""

from typing import NamedTuple, TypeAlias

import msgspec

from unflap.decoding.timed import Change, Rates, TimedDecoder
from unflap.evidence import NO_LABEL

NEAR_MISS = 0.1  # of the way to a change

# The start of a stretch: the time, the last reading's number, seq and ts, and its step in a trace.
Stamp: TypeAlias = tuple[float, int, int | None, int | float | str | None, int]
# A label that the evidence speaks for, and the name of the input that decides that, if one does.
Cause: TypeAlias = tuple[int, str]

NO_CAUSE: Cause = (NO_LABEL, "")


class Account(msgspec.Struct, gc=False):
    """What has spoken for a change."""

    cause: Cause  # at its end
    seconds: float  # for which that cause has
    span: float  # from its beginning to its end
    had_help: bool  # from other inputs


class PendingChange(msgspec.Struct, gc=False):
    time: float  # when it began
    began: float  # the same on the region's clock
    cause: Cause
    cause_since: float
    seconds: dict[Cause, float] = {}  # before that
    first_spoke: dict[int, float] = {}  # for each label, on the region's clock
    # Where it came furthest.
    peak: float = 0.0
    peak_time: float = 0.0
    at_peak: Account | None = None

    def turn_to(self, cause: Cause, now: float) -> None:
        self.seconds[self.cause] = self.seconds.get(self.cause, 0.0) + now - self.cause_since
        self.cause = cause
        self.cause_since = now
        self.first_spoke.setdefault(cause[0], now)

    def account(self, label: int, now: float) -> Account:
        if not self.seconds and self.cause[0] == label:  # one cause, all the way
            seconds = now - self.cause_since
            return Account(self.cause, seconds, seconds, False)
        causes = [cause for cause in self.seconds if cause[0] == label]
        cause = self.cause
        if cause[0] != label:
            cause = causes[-1] if causes else (label, "")
        seconds = self.seconds.get(cause, 0.0)
        if cause == self.cause:
            seconds += now - self.cause_since
        span = now - self.first_spoke.get(label, self.began)
        return Account(cause, seconds, span, any(other != cause for other in causes))


class Decision(NamedTuple):
    label: int
    stamp: Stamp  # of the stretch with which it began
    forced: bool
    account: Account


class NearMiss(NamedTuple):
    time: float
    peak_time: float
    peak: float
    account: Account


Outcome: TypeAlias = Decision | NearMiss


class Level(msgspec.Struct, gc=False):
    decoder: TimedDecoder
    pending: PendingChange | None = None
    overtaken: Stamp | None = None  # when the decoder's label began, if that is not announced yet

    def reach(self, now: float) -> tuple[list[Change], Outcome | None]:
        return self._conclude(self.decoder.reach(now))

    def push(self, rates: Rates, cause: Cause, stamp: Stamp) -> tuple[list[Change], Outcome | None]:
        """From the moment that it has reached, the costs grow at `rates`, because of `cause`."""
        decoder = self.decoder
        now = decoder.clock
        if pending := self.pending:
            self._note_peak(pending, stamp[0])
            if cause != pending.cause:
                pending.turn_to(cause, now)
        elif decoder.label == NO_LABEL or rates[decoder.label]:
            self.pending = PendingChange(stamp[0], now, cause, now, {}, {cause[0]: now})
        return self._conclude(decoder.push(rates, stamp))

    def flush(self) -> tuple[list[Change], Outcome | None]:
        return self._conclude(self.decoder.flush())

    def step_time(self, seconds: float) -> None:
        """The system's time has been set."""

        def stepped(stamp: Stamp | None) -> Stamp | None:
            return stamp and (stamp[0] + seconds, *stamp[1:])

        decoder = self.decoder
        decoder.stamp = stepped(decoder.stamp)
        for label, path in enumerate(decoder.paths):
            decoder.paths[label] = tuple((to, stepped(stamp)) for to, stamp in path)
        self.overtaken = stepped(self.overtaken)
        if self.pending:
            self.pending.time += seconds
            self.pending.peak_time += seconds

    def _note_peak(self, pending: PendingChange, time: float) -> None:
        decoder = self.decoder
        label = pending.cause[0]
        if NO_LABEL in (label, decoder.label) or label == decoder.label:
            return
        progress = decoder.level
        if decoder.label == 1 and len(decoder.costs) == 2:
            progress = 1 - progress
        if progress > pending.peak:
            pending.peak = progress
            pending.peak_time = time
            pending.at_peak = pending.account(label, decoder.clock)

    def _conclude(self, changes: list[Change]) -> tuple[list[Change], Outcome | None]:
        decoder = self.decoder
        pending = self.pending
        if not decoder.paths:
            self.pending = None
        # Among three labels, one can be decided when the next is already ahead of it. Nobody
        # needs an alert for a state that is over, so it waits until it leads again.
        if changes:
            self.overtaken = changes[-1].stamp
        if self.overtaken and not decoder.costs[decoder.label]:
            stamp = self.overtaken
            self.overtaken = None
            account = Account((decoder.label, ""), 0.0, 0.0, False)
            if pending:
                account = pending.account(decoder.label, decoder.clock)
                pending.peak = 0.0
            forced = bool(changes) and changes[-1].forced
            return changes, Decision(decoder.label, stamp, forced, account)
        if pending and pending.at_peak and pending.peak >= NEAR_MISS and not decoder.paths:
            return changes, NearMiss(pending.time, pending.peak_time, pending.peak, pending.at_peak)
        return changes, None
