"""A message for a person: about one alert, or a summary of many."""

from collections.abc import Mapping

import msgspec

from unflap.scorers.base import IDLE
from unflapd.engine import State
from unflapd.notify.text import local_time
from unflapd.text.phrases import counted

OFFLINE = "offline"
ONLINE = "online"

# A summary has lines for the most pressing regions, then only the names of other active ones. It
# fits in the 1,024 characters that some services allow.
_MOST_LINES = 12
_ROOM_FOR_LINES = 550
_ROOM = 800


class Tally(msgspec.Struct, array_like=True):
    """A region's line in a summary. `state` is that of its latest alert."""

    name: str
    state: str
    count: int = 1
    predicate: str = ""  # the state in the device's words
    is_danger: bool = False
    is_over: bool = False  # the state has changed since, by an alert that was not to be sent
    stamp: float = 0.0  # of the latest alert; it puts a subject's news in order

    @property
    def is_active(self) -> bool:
        return self.state not in (IDLE, ONLINE) and not self.is_over

    def after(self, earlier: "Tally | None") -> "Tally":
        if earlier is None:
            return self
        return msgspec.structs.replace(self, count=self.count + earlier.count)

    def rank(self) -> tuple[bool, bool, int]:
        """A region that seldom alerts is more likely to be news than one that always does."""
        return not self.is_active, not self.is_danger, self.count

    def headline(self) -> str:
        predicate = self.predicate or f"is {self.state}"
        return f"{self.name} {predicate}"

    def line(self) -> str:
        return f"{self.headline()} ({counted(self.count, 'alert')}{self.remark()})"

    def remark(self) -> str:
        return ", over by now" if self.is_over else ""


class Notice(msgspec.Struct):
    """If it counts more than one alert it is a summary, and its own text is unused."""

    id: str
    title: str
    body: str
    first: float
    last: float
    regions: dict[str, Tally]  # by subject, which ends in "/" for news of an outage
    count: int = 1
    picture: bytes | None = None
    sealed: bool = False  # it keeps its words, since the target may have it or it is urgent
    is_reminder: bool = False
    lines: int = _MOST_LINES  # how many of `regions` have one
    unnamed: int = 0  # active regions for which a summary had no room
    delivered: set[str] = set()  # the parts that need not be sent again, as `child.py` names them
    partly: bool = False  # one of several recipients has it
    revision: int = 0  # how often later news has made it untrue

    def news_for(self, other: "Notice") -> dict[str, Tally]:
        """Those of its tallies that are later than the other's, and contradict them."""
        news = {}
        for subject in self.regions.keys() & other.regions.keys():
            ours = self.regions[subject]
            theirs = other.regions[subject]
            differs = ours.state != theirs.state or ours.is_over != theirs.is_over
            is_later = (ours.stamp, self.last) > (theirs.stamp, other.last)  # 0.2.0 had no stamps
            if differs and is_later:
                news[subject] = ours
        return news

    def revised(self, news: Mapping[str, Tally]) -> "Notice":
        """A copy that has these later states in place of its own."""
        regions = dict(self.regions)
        for subject, tally in news.items():
            regions[subject] = msgspec.structs.replace(tally, count=regions[subject].count)
        return msgspec.structs.replace(
            self,
            regions=regions,
            revision=self.revision + 1,
            is_reminder=False,
            delivered=set(self.delivered),
        )

    def count_in(self, later: "Notice") -> None:
        """Make it stand for a later notice too, whose regions are left to the caller."""
        self.count += later.count
        self.unnamed += later.unnamed
        self.last = later.last
        self.picture = None
        self.is_reminder = False
        self.delivered = set()

    def add_tallies(self, later: Mapping[str, Tally]) -> None:
        for subject, tally in later.items():
            self.regions[subject] = tally.after(self.regions.get(subject))

    def abridge(self, states: Mapping[str, State]) -> None:
        """Keep the regions that there is room for, with what is still active first."""
        for subject, tally in self.regions.items():
            if subject in states and tally.state not in (OFFLINE, ONLINE):
                tally.is_over = states[subject].state != tally.state
        ranked = sorted(self.regions.items(), key=lambda item: item[1].rank())
        self.regions = {}
        self.lines = 0
        length = 0
        for subject, tally in ranked[:_MOST_LINES]:
            if self.lines and length + len(tally.line()) > _ROOM_FOR_LINES:
                break
            length += len(tally.line()) + 1
            self.regions[subject] = tally
            self.lines += 1
        for subject, tally in ranked[self.lines :]:
            if not tally.is_active:
                break
            length += len(tally.name) + 2
            if length <= _ROOM:
                self.regions[subject] = tally
            else:
                self.unnamed += 1

    def text(self) -> tuple[str, str]:
        compose = self._single if self.count == 1 else self._summary
        title, body = compose()
        if self.revision:  # other words need another id
            body += f"~{self.revision}"
        return title, body

    def _single(self) -> tuple[str, str]:
        body = f"{self.body}\n{local_time(self.first)}, id {self.id}"
        if not self.revision:
            return self.title, body
        if not body.startswith(self.title):
            body = f"{self.title}\n{body}"
        (tally,) = self.regions.values()
        latest = tally.headline() + tally.remark()
        return latest, f"{latest}. This earlier message was held up, and is out of date:\n{body}"

    def _summary(self) -> tuple[str, str]:
        tallies = list(self.regions.values())
        listed = tallies[: self.lines]
        lines = [tally.line() for tally in listed]
        unlisted = self.count - sum(tally.count for tally in listed)
        if unlisted:
            lines.append(f"and {counted(unlisted, 'more alert')}")
        names = [tally.name for tally in tallies[self.lines :]]
        if self.unnamed:
            names.append(counted(self.unnamed, "more region"))
        if names:
            lines.append(f"Also still active: {', '.join(names)}")
        span = f"{local_time(self.first)} to {local_time(self.last)}"
        lines.append(f"{span}, id {self.id}+{self.count - 1}")
        return f"Summary of {counted(self.count, 'alert')}", "\n".join(lines)
