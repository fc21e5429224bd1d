"""When to send word of an episode that is still on.

That is after `repeat`, when `between` begins, and as soon as possible if none was ever sent.
"""

import math

import msgspec

from unflap.scorers.base import IDLE
from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.storage import StoredDict, TableRecords


class Ongoing(msgspec.Struct):
    episode: str
    # Of the last message. There is none if its alert was held back, or went to another url.
    sent_at: float | None = msgspec.field(name="told")


class Reminders:
    def __init__(self, table_records: TableRecords) -> None:
        self.ongoing = StoredDict(table_records, "ongoing", Ongoing)  # by region

    def follow(self, settings: Notify, event: Alert | State, now: float) -> None:
        if not _is_on(settings, event) or event.episode is None:
            self.ongoing.pop(event.region)
            return
        ongoing = self.ongoing.items.get(event.region)
        if ongoing and ongoing.episode == event.episode:
            return
        if isinstance(event, Alert):
            began = now
            was_muted = event.muted
        else:
            began = event.since
            was_muted = False
        if was_muted or not settings.is_in_hours(began):
            self.ongoing.put(event.region, Ongoing(event.episode, sent_at=None))
        else:
            self.mark_sent(settings, event.region, event.episode, began)

    def due(self, settings: Notify, now: float) -> list[str]:
        """The regions that have had no message within `repeat`, or within tonight's hours."""
        recently = now - settings.repeat
        if settings.hours:
            opened = settings.hours.opened(now)
            if opened is None:
                return []
            recently = max(recently, opened)
        regions = []
        for region, episode in self.ongoing.items.items():
            if episode.sent_at is None or episode.sent_at < recently:
                regions.append(region)
        return regions

    def mark_unsent(self, settings: Notify, state: State) -> None:
        if _is_on(settings, state) and state.episode is not None:
            self.ongoing.put(state.region, Ongoing(state.episode, sent_at=None))

    def mark_sent(self, settings: Notify, region: str, episode: str, when: float) -> None:
        if settings.repeat != math.inf or settings.hours:
            self.ongoing.put(region, Ongoing(episode, sent_at=when))
        else:  # once is all
            self.ongoing.pop(region)

    def step_time(self, seconds: float) -> None:
        for region, episode in self.ongoing.items.items():
            if episode.sent_at is not None:
                self.ongoing.put(region, Ongoing(episode.episode, episode.sent_at + seconds))


def _is_on(settings: Notify, event: Alert | State) -> bool:
    return event.state != IDLE and settings.wants(event.state)
