"""What the server needs from the process that it runs in."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from unflapd.engine.feed import Feed
from unflapd.engine.output import Stats
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region


class Shown(Protocol):
    """An engine, or several that are shown as one."""

    @property
    def regions(self) -> Mapping[str, Region]: ...

    @property
    def feeds(self) -> Sequence[Feed]: ...

    @property
    def stats(self) -> Stats: ...

    def pipeline(self, region: Region) -> Pipeline: ...
