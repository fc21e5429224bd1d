"""What the user has marked on the page: "that was wrong" and "it missed this"."""

from typing import Literal

import msgspec

from unflap.scorers.base import IDLE
from unflapd.engine import Alert

MAX_CORRECTIONS = 10_000


class StoredCorrection(msgspec.Struct, frozen=True):
    """A wrong alert's span lasts until the next alert, so it is worked out when it is read."""

    id: str
    region: str
    kind: Literal["wrong", "missed"]
    start: float
    end: float
    state: str | None = None  # what it should have been
    alert: str | None = None  # the id of the wrong one

    @classmethod
    def wrong(cls, region: str, alert: str, time: float) -> "StoredCorrection":
        return cls(f"wrong-{alert}", region, "wrong", time, time, alert=alert)

    def spanning(self, alert: Alert, following: Alert | None, now: float) -> "StoredCorrection":
        """With the span of its wrong alert, and the state that should have stayed.

        A wrong clearing is taken to be wrong for no longer than the episode had lasted: the room
        may since have stood empty all night.
        """
        end = following.time if following else max(now, alert.decided)
        if alert.state == IDLE:
            end = min(end, alert.decided + (alert.lasted or 0))
        state = alert.previous or IDLE
        return msgspec.structs.replace(self, start=alert.time, end=end, state=state)
