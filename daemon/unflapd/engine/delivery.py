"""What an input is handed: its frames out of one message, and how they came."""

import msgspec

from unflapd.engine.feed import Feed
from unflapd.engine.items import Arrival
from unflapd.payloads import seconds_of
from unflapd.payloads.messages import Frames


class Delivery(msgspec.Struct, gc=False):
    arrival: Arrival
    frames: Frames
    topic: str
    label: int = 0  # the one that the topic stands for, if each label has a topic
    device_is_offline: bool = False  # by its availability topic
    # The same message has a reading for another input of the region. The region does not update
    # until the last of them, since half a message could raise an alert by itself.
    is_followed: bool = False
    sent: float | None = None  # the device's own time for these frames

    def by_own_times(self, feed: Feed) -> list["Delivery"]:
        """Itself with its `sent`, or each frame apart if they were taken at several times."""
        is_declared = feed.source.time_field is not None
        times = [seconds_of(mark.ts, is_declared) for mark in self.frames.marks or ()]
        if len(set(times)) == 1:
            return [msgspec.structs.replace(self, sent=times[0])]
        parts = []
        for place, sent in enumerate(times):
            frame = self.frames.part(slice(place, place + 1))
            is_followed = self.is_followed and place == len(times) - 1
            part = msgspec.structs.replace(self, frames=frame, sent=sent, is_followed=is_followed)
            parts.append(part)
        return parts
