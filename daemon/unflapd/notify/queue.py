"""The notices that wait for one Apprise target, and how they merge to stay few.

A notice is sealed before its first try, and keeps its words from then on, since the target may
already have it. Those behind it can still merge into a summary, which keeps the backlog of a dead
target small. While that summary grows, each region's tally is a record of its own: none may be
forgotten before it is known which are still active, and an alert must not rewrite them all.

A sealed notice that later news of its region has passed is revised to lead with that news.
Otherwise the last thing on a phone could be "Cellar is dry" while the cellar is wet. Sealed notices
merge only when too many have failed, and the dispatcher chooses which.
"""

import math
import time
from collections.abc import Callable, Mapping

from unflap.scorers.base import IDLE
from unflapd.engine import State
from unflapd.notify.notice import Notice, Tally
from unflapd.notify.regions import region_of
from unflapd.notify.storage import StoredDict, TableRecords


class Queue:
    def __init__(self, table_records: TableRecords) -> None:
        self._notices = StoredDict(table_records, "notice", Notice)  # by serial number
        self._tallies = StoredDict(table_records, "tally", Tally)  # by subject
        self._serial = max(map(int, self._notices.items), default=0)
        self.sealed: dict[str, Notice] = {}
        self.unsealed: dict[str, Notice] = {}
        tallies = list(self._tallies.items.values())
        for key, notice in self._notices.items.items():
            self._index(key, notice)
            tallies.extend(notice.regions.values())
        self._last_stamp = max((tally.stamp for tally in tallies), default=0.0)

    @property
    def alerts(self) -> int:
        return sum(notice.count for notice in self._notices.items.values())

    @property
    def is_summarising(self) -> bool:
        """Whether a notice that is added now will join a summary."""
        last = next(reversed(self.unsealed.values()), None)
        return last is not None and last.count > 1

    def mentions(self, region: str) -> bool:
        """Whether news of the region is still on its way to every recipient."""
        if region in self._tallies.items:
            return True
        notices = self._notices.items.values()
        return any(region in notice.regions and not notice.partly for notice in notices)

    def has_all_clear(self, name: str) -> bool:
        """Whether a notice that waits says that a region of this name is idle."""
        for notice in self._notices.items.values():
            for tally in notice.regions.values():
                if tally.name == name and tally.state == IDLE and not notice.partly:
                    return True
        return False

    def has_unsealed(self, region: str) -> bool:
        """Whether news of the region has yet to have its first try."""
        if region in self._tallies.items:
            return True
        return any(region in notice.regions for notice in self.unsealed.values())

    def next_stamp(self) -> float:
        """The time, but later than all before it, even if the clock has been set back."""
        self._last_stamp = max(time.time(), math.nextafter(self._last_stamp, math.inf))
        return self._last_stamp

    def add(self, notice: Notice) -> None:
        if self.is_summarising and not notice.sealed:
            self._absorb(next(reversed(self.unsealed)), notice)
            return
        self._serial += 1
        key = f"{self._serial:016}"
        self._notices.put(key, notice)
        self._index(key, notice)

    def _index(self, key: str, notice: Notice) -> None:
        if notice.sealed:
            self.sealed[key] = notice
        else:
            self.unsealed[key] = notice

    def save(self, key: str) -> None:
        self._notices.put(key, self._notices.items[key])

    def remove(self, key: str) -> None:
        self._notices.pop(key)
        self.sealed.pop(key, None)
        self.unsealed.pop(key, None)

    def reminders_of(self, region: str) -> list[str]:
        notices = self._notices.items.items()
        return [key for key, notice in notices if notice.is_reminder and region in notice.regions]

    def summarise(self) -> None:
        """Merge all that are not sealed."""
        first, *later = self.unsealed
        # The tallies so far belong to the last, and so are later than those of all the others.
        self.unsealed[next(reversed(self.unsealed))].add_tallies(self._tallies.items)
        self._tallies.clear()
        for key in later:
            self._absorb(first, self.unsealed[key])
            self.remove(key)
        self.save(first)

    def seal(self, key: str, states: Mapping[str, State]) -> None:
        notice = self.unsealed.pop(key)
        notice.sealed = True
        self.sealed[key] = notice
        if notice.count > 1:
            notice.add_tallies(self._tallies.items)
            notice.abridge(states)
            self._tallies.clear()
        self.save(key)

    def merge_sealed(self, key: str, later_key: str, states: Mapping[str, State]) -> None:
        summary = self.sealed[key]
        later = self.sealed[later_key]
        summary.count_in(later)
        summary.add_tallies(later.regions)
        summary.abridge(states)
        self.save(key)
        self.remove(later_key)

    def revise(self, key: str, other_key: str, states: Mapping[str, State]) -> None:
        """The target may have the other notice before this one, which must not contradict it."""
        notice = self.sealed[key]
        news = self.sealed[other_key].news_for(notice)
        if not news:
            return
        revised = notice.revised(news)
        self.sealed[key] = revised
        if revised.count > 1:
            revised.abridge(states)
        self._notices.put(key, revised)

    def inherit(self, table_records: TableRecords, wants: Callable[[str], bool]) -> None:
        former = Queue(table_records)
        self._last_stamp = max(self._last_stamp, former._last_stamp)
        for key, notice in list(former._notices.items.items()):
            if not any(wants(region_of(subject)) for subject in notice.regions):
                continue
            if notice.count > 1 and not notice.sealed:
                notice.add_tallies(former._tallies.items)
                former._tallies.clear()
            former.remove(key)
            self.add(notice)

    def _absorb(self, key: str, later: Notice) -> None:
        self.unsealed[key].count_in(later)
        self.save(key)
        for subject, tally in later.regions.items():
            self._tallies.put(subject, tally.after(self._tallies.items.get(subject)))
