"""`--min-f1` and `--max-delay`, which make a test of a replay."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from unflap import InputError
from unflapd.config.duration import Delay, say_duration
from unflapd.text.phrases import counted
from unflapd.tools.replay import wording
from unflapd.tools.replay.result import Result
from unflapd.tools.replay.review import AlertDelay, Review


class DelayLimit(NamedTuple):
    most: float
    in_frames: bool  # or else in seconds

    @classmethod
    def parse(cls, written: str | None) -> Self | None:
        if written is None:
            return None
        try:
            frames = float(written)
        except ValueError:
            try:
                return cls(float(Delay.parse(written)), in_frames=False)
            except InputError as error:
                raise InputError(f"--max-delay: {error}") from None
        if not frames >= 0:
            raise InputError(f"--max-delay must be 0 or more, found {written}")
        return cls(frames, in_frames=True)

    def measure(self, delay: AlertDelay) -> float:
        """In the limit's unit. `check_unit` has made sure that the delay has it."""
        amount = delay.frames if self.in_frames else delay.seconds
        assert amount is not None
        return amount

    def say(self, amount: float) -> str:
        if self.in_frames:
            return wording.frames(amount)
        return say_duration(amount)

    def check_unit(self, reviews: Iterable[Review]) -> None:
        for review in reviews:
            if not review.is_labelled:
                continue
            if self.in_frames and review.compared.timed:
                advice = f"give --max-delay a unit, such as {self.most:g}s"
                raise InputError(f"{review.region!r} is timed, so {advice}")
            if not (self.in_frames or review.by_time):
                advice = "give --max-delay as a number of frames"
                raise InputError(f"{review.region!r} has no times, so {advice}")


def shortfalls(result: Result, min_f1: float | None, limit: DelayLimit | None) -> Iterator[str]:
    event_f1 = result.summary["online"]["event_f1"]
    if min_f1 is not None and not event_f1 >= min_f1:
        yield f"event F1 {event_f1} is under {min_f1}"
    if limit:
        yield from _lateness(result, limit)


def _lateness(result: Result, limit: DelayLimit) -> Iterator[str]:
    if 0 < result.summary["missed"] == result.summary["truth"]["episodes"]:
        yield "no labelled episode had an alert, so none was within --max-delay"
        return
    late = []
    for review in result.reviews.values():
        late += [delay for delay in review.start_delays if limit.measure(delay) > limit.most]
    if late:
        slowest = max(late, key=limit.measure)
        alert = slowest.alert
        yield (
            f"{counted(len(late), 'alert')} came later than {limit.say(limit.most)} after the "
            f"start; the slowest, of {alert.region} at {wording.decided(result, alert)}, "
            f"took {limit.say(limit.measure(slowest))}"
        )
