"""What the server needs from the process that it runs in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from unflapd.engine.feed import Feed
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region
from unflapd.engine.stats import Stats


class Shown(Protocol):
    """An engine, or several that are shown as one."""

    @property
    def regions(self) -> Mapping[str, Region]: ...

    @property
    def feeds(self) -> Sequence[Feed]: ...

    @property
    def stats(self) -> Stats: ...

    def pipeline(self, region: Region) -> Pipeline: ...


class Status(NamedTuple):
    connected: bool  # to the broker, and subscribed
    store_error: str = ""
    outbox: int = 0  # messages that the broker has yet to acknowledge

    @property
    def problems(self) -> list[str]:
        found = [] if self.connected else ["not connected to the broker"]
        return [*found, f"the store fails: {self.store_error}"] if self.store_error else found
