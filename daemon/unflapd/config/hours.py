"""Hours of the day, such as "22:00-06:00", as the local clock shows them."""

import re
from datetime import datetime, time, timedelta
from typing import NamedTuple, Self

from unflap import InputError

_TIME = r"\s*((?:[01]?\d|2[0-3]):[0-5]\d|24:00)\s*"


class Hours(NamedTuple):
    start: time
    end: time  # the first moment outside them

    @classmethod
    def parse(cls, written: str) -> Self:
        match = re.fullmatch(f"{_TIME}[-\N{EN DASH}]{_TIME}", written)
        if not match:
            raise InputError(f'between must look like "22:00-06:00", found {written!r}')
        start, end = map(_time_of_day, match.groups())
        if start == end:
            raise InputError("between starts when it ends; leave it out to be told all day")
        return cls(start, end)

    def opened(self, now: float) -> float | None:
        """When these hours last began, or None if `now` lies outside them."""
        local = datetime.fromtimestamp(now)
        opening = datetime.combine(local.date(), self.start)
        if opening > local:
            opening -= timedelta(days=1)
        closing = datetime.combine(opening.date(), self.end)
        if closing < opening:
            closing += timedelta(days=1)
        if local >= closing:
            return None
        # Daylight saving may skip the start or repeat it. Its earlier reading is never after `now`.
        return min(opening.timestamp(), opening.replace(fold=1).timestamp())


def _time_of_day(text: str) -> time:
    hour, minute = map(int, text.split(":"))
    return time(hour % 24, minute)
