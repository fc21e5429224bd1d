"""When to tell of an episode that is still on.

That is after `repeat`, when `between` begins, and as soon as may be if it has never been told.
"""

import math

import msgspec

from unflap.scorers.base import IDLE
from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.storage import Shelf, StoredDict


class Ongoing(msgspec.Struct):
    episode: str
    told: float | None  # when last; never, if its alert was held back, or went to another url


class Reminders:
    def __init__(self, shelf: Shelf) -> None:
        self.ongoing = StoredDict(shelf, "ongoing", Ongoing)  # by region

    def follow(self, settings: Notify, event: Alert | State, now: float) -> None:
        if not _is_on(settings, event) or event.episode is None:
            self.ongoing.pop(event.region)
            return
        known = self.ongoing.items.get(event.region)
        if known and known.episode == event.episode:
            return
        began = now if isinstance(event, Alert) else event.since
        was_muted = isinstance(event, Alert) and event.muted
        if was_muted or not settings.is_in_hours(began):
            self.ongoing.put(event.region, Ongoing(event.episode, told=None))
        else:
            self.mark_told(settings, event.region, event.episode, began)

    def due(self, settings: Notify, now: float) -> list[str]:
        """The regions that have not been told of within `repeat`, or within tonight's hours."""
        recently = now - settings.repeat
        if settings.hours:
            opened = settings.hours.opened(now)
            if opened is None:
                return []
            recently = max(recently, opened)
        regions = self.ongoing.items.items()
        return [
            name for name, episode in regions if episode.told is None or episode.told < recently
        ]

    def mark_untold(self, settings: Notify, state: State) -> None:
        if _is_on(settings, state) and state.episode is not None:
            self.ongoing.put(state.region, Ongoing(state.episode, told=None))

    def mark_told(self, settings: Notify, region: str, episode: str, when: float) -> None:
        if settings.repeat != math.inf or settings.hours:
            self.ongoing.put(region, Ongoing(episode, told=when))
        else:  # once is all
            self.ongoing.pop(region)

    def step_time(self, seconds: float) -> None:
        for region, episode in self.ongoing.items.items():
            if episode.told is not None:
                self.ongoing.put(region, Ongoing(episode.episode, episode.told + seconds))


def _is_on(settings: Notify, event: Alert | State) -> bool:
    return event.state != IDLE and settings.wants(event.state)
