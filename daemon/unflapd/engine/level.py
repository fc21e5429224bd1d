"""A timed region's decoder, with an account of the change that is on its way.

The decoder says what changed and when. To say *why*, the account notes for how long each input
spoke for each label since the level left its rest. Dips are not in it, so a reason is true.
"""

from typing import TypeAlias

import msgspec

from unflap.decoding.timed import Change, Rates, TimedDecoder
from unflap.evidence import NO_LABEL

NEAR_MISS = 0.1  # of the way to a change


class Stamp(msgspec.Struct, frozen=True, gc=False):
    """The start of a stretch of constant rates. A change is dated to one."""

    time: float
    # Of the last reading by then.
    frame: int
    seq: int | None
    ts: int | float | str | None
    step: int = 0  # the stretch's number in a trace


class Cause(msgspec.Struct, frozen=True, gc=False):
    label: int  # that the evidence speaks for
    input: str = ""  # the name of the one that decides that, if one does


NO_CAUSE = Cause(NO_LABEL)


class Account(msgspec.Struct, gc=False):
    """What has spoken for a change."""

    cause: Cause  # at its end
    seconds: float  # for which that cause has
    span: float  # from its beginning to its end
    had_help: bool = False  # from other inputs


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
        self.first_spoke.setdefault(cause.label, now)

    def account(self, label: int, now: float) -> Account:
        if not self.seconds and self.cause.label == label:  # one cause, all the way
            seconds = now - self.cause_since
            return Account(self.cause, seconds, seconds)

        earlier_causes = [cause for cause in self.seconds if cause.label == label]
        if self.cause.label == label:
            cause = self.cause
        elif earlier_causes:
            cause = earlier_causes[-1]
        else:
            cause = Cause(label)
        seconds = self.seconds.get(cause, 0.0)
        if cause == self.cause:
            seconds += now - self.cause_since
        span = now - self.first_spoke.get(label, self.began)
        had_help = any(other != cause for other in earlier_causes)
        return Account(cause, seconds, span, had_help)


class CompletedChange(msgspec.Struct, gc=False):
    label: int
    stamp: Stamp  # of the stretch with which it began
    forced: bool
    account: Account


class AbortedChange(msgspec.Struct, gc=False):
    """The level came some way towards a change, and then fell back to its rest."""

    time: float
    peak_time: float
    peak: float
    account: Account  # at the peak


# The decoder's own changes, which a trace keeps, and what there is to tell subscribers.
Outcome: TypeAlias = tuple[list[Change], CompletedChange | AbortedChange | None]


class Level(msgspec.Struct, gc=False):
    decoder: TimedDecoder
    pending: PendingChange | None = None
    overtaken: Stamp | None = None  # when the decoder's label began, if that is not announced yet

    def reach(self, now: float) -> Outcome:
        return self._conclude(self.decoder.reach(now))

    def push(self, rates: Rates, cause: Cause, stamp: Stamp) -> Outcome:
        """From the moment that it has reached, the costs grow at `rates`, because of `cause`."""
        decoder = self.decoder
        now = decoder.clock
        if self.pending:
            self._note_peak(self.pending, stamp.time)
            if cause != self.pending.cause:
                self.pending.turn_to(cause, now)
        elif self.would_move(rates):
            self.pending = PendingChange(stamp.time, now, cause, now, {}, {cause.label: now})
        return self._conclude(decoder.push(rates, stamp))

    def flush(self) -> Outcome:
        return self._conclude(self.decoder.flush())

    def would_move(self, rates: Rates) -> bool:
        """Whether these rates take it from its rest."""
        label = self.decoder.label
        return label == NO_LABEL or rates[label] > 0

    def step_time(self, seconds: float) -> None:
        """The system's time has been set."""
        decoder = self.decoder
        decoder.stamp = _later(decoder.stamp, seconds)
        for label, path in enumerate(decoder.paths):
            decoder.paths[label] = tuple((to, _later(stamp, seconds)) for to, stamp in path)
        self.overtaken = _later(self.overtaken, seconds)
        if self.pending:
            self.pending.time += seconds
            self.pending.peak_time += seconds

    def _note_peak(self, pending: PendingChange, time: float) -> None:
        decoder = self.decoder
        label = pending.cause.label
        if NO_LABEL in (label, decoder.label) or label == decoder.label:
            return
        progress = decoder.level
        if decoder.label == 1 and len(decoder.costs) == 2:  # it is on its way down
            progress = 1 - progress
        if progress > pending.peak:
            pending.peak = progress
            pending.peak_time = time
            pending.at_peak = pending.account(label, decoder.clock)

    def _conclude(self, changes: list[Change]) -> Outcome:
        decoder = self.decoder
        pending = self.pending
        is_at_rest = not decoder.paths
        if is_at_rest:
            self.pending = None

        # Among three labels, one can be decided when the next is already ahead of it. Nobody
        # needs an alert for a state that is over, so it waits until it leads again.
        forced = False
        if changes:
            self.overtaken = changes[-1].stamp
            forced = changes[-1].forced
        if self.overtaken and decoder.costs[decoder.label] == 0:
            stamp = self.overtaken
            self.overtaken = None
            if pending:
                account = pending.account(decoder.label, decoder.clock)
                pending.peak = 0.0
            else:
                account = Account(Cause(decoder.label), 0.0, 0.0)
            return changes, CompletedChange(decoder.label, stamp, forced, account)

        if is_at_rest and pending and pending.at_peak and pending.peak >= NEAR_MISS:
            aborted = AbortedChange(pending.time, pending.peak_time, pending.peak, pending.at_peak)
            return changes, aborted
        return changes, None


def _later(stamp: Stamp | None, seconds: float) -> Stamp | None:
    if stamp is None:
        return None
    return msgspec.structs.replace(stamp, time=stamp.time + seconds)
