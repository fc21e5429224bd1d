"""`--min-f1` and `--max-delay`, which make a test of a replay."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from unflap import InputError
from unflapd.config.duration import Delay, say_duration
from unflapd.text.phrases import counted
from unflapd.tools.replay import wording
from unflapd.tools.replay.result import Result
from unflapd.tools.replay.review import Review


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
    if limit and (lateness := _lateness(result, limit)):
        yield lateness


def _lateness(result: Result, limit: DelayLimit) -> str | None:
    if 0 < result.summary["missed"] == result.summary["truth"]["episodes"]:
        return "no labelled episode had an alert, so none was within --max-delay"
    late = []
    for review in result.reviews.values():
        for alert, seconds, frames in review.start_delays:
            delay = frames if limit.in_frames else seconds
            assert delay is not None  # `check_unit`
            if delay > limit.most:
                late.append((delay, alert))
    if not late:
        return None
    worst, alert = max(late, key=lambda pair: pair[0])
    say = wording.frames if limit.in_frames else say_duration
    return (
        f"{counted(len(late), 'alert')} came later than {say(limit.most)} after the start; "
        f"the slowest, of {alert.region} at {wording.decided(result, alert)}, took {say(worst)}"
    )
