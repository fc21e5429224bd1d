"""What the history leaves out in a flood of refusals or alerts."""

from msgspec.structs import replace

from unflapd.engine import Rejected

_REFUSAL_PERIOD = 60.0
_REFUSALS_A_PERIOD = 30  # different ones
_PICTURES_AT_ONCE = 2000
_PICTURES_A_SECOND = 100


class RefusalCounter:
    """The first of its kind in a period is stored at once, and its repeats are counted."""

    def __init__(self) -> None:
        self._repeats: dict[tuple[str, str], Rejected] = {}  # by topic and reason
        self._began = 0.0

    def admit(self, refusal: Rejected) -> bool:
        """Whether to store it now. If not, it has been counted."""
        if not self._repeats:
            self._began = refusal.time
        key = refusal.topic, refusal.reason
        if key not in self._repeats:
            if len(self._repeats) < _REFUSALS_A_PERIOD:
                self._repeats[key] = replace(refusal, count=0)
                return True
            key = "", ""
        so_far = self._repeats.get(key) or Rejected("", "other refusals", count=0)
        self._repeats[key] = replace(so_far, time=refusal.time, count=so_far.count + 1)
        return False

    def is_due(self, time: float) -> bool:
        return bool(self._repeats) and abs(time - self._began) >= _REFUSAL_PERIOD

    def end_period(self) -> list[Rejected]:
        """One for each kind that was repeated, with its count."""
        repeats = [refusal for refusal in self._repeats.values() if refusal.count]
        self._repeats = {}
        return repeats


class PictureAllowance:
    """In a storm of alerts, storing their pictures would be most of the daemon's work."""

    def __init__(self) -> None:
        self._left = float(_PICTURES_AT_ONCE)
        self._updated_at = 0.0

    def take(self, time: float) -> bool:
        """Whether one more may be stored."""
        earned = abs(time - self._updated_at) * _PICTURES_A_SECOND
        self._left = min(self._left + earned, _PICTURES_AT_ONCE)
        self._updated_at = time
        if self._left < 1:
            return False
        self._left -= 1
        return True
