"""How a delivery can fail, and how long to wait before the next try."""

import enum

GIVE_UP_AFTER = 86400.0  # for a message that fails while its target takes others
_SHORTEST_DELAY = 1.0
_OUTAGE_STATUSES = (401, 407)  # the login is wrong
_BUSY_STATUSES = (408, 429)


class Failure(enum.StrEnum):
    OUTAGE = "outage"  # any message would have failed
    REFUSAL = "refusal"  # the target looked at this one, and said no
    UNCLEAR = "unclear"  # it may be either, and the message may even have arrived


class DeliveryError(OSError):
    """A target did not take a message. The text never holds any part of its url."""

    def __init__(self, reason: str, failure: Failure, status: int | None = None) -> None:
        super().__init__(reason)
        self.failure = failure
        self.status = status


def http_error(status: int) -> DeliveryError:
    if status in _OUTAGE_STATUSES:
        failure = Failure.OUTAGE
    elif 400 <= status < 500 and status not in _BUSY_STATUSES:
        failure = Failure.REFUSAL
    else:
        failure = Failure.UNCLEAR
    return DeliveryError(f"it answered with HTTP status {status}", failure, status)


def as_delivery_error(error: Exception) -> DeliveryError:
    """Of an unexpected one, only the type is passed on, since its text might quote the url."""
    if isinstance(error, DeliveryError):
        return error
    return DeliveryError(f"an unexpected {type(error).__name__}", Failure.UNCLEAR)


def retry_delay(failing_for: float, longest: float) -> float:
    """Each delay is as long as the failures have lasted, so the delays double."""
    return min(max(failing_for, _SHORTEST_DELAY), longest)
