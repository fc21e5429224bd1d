"""What the page and the metrics may see of the present."""

from typing import NamedTuple, Protocol

from unflap.arrays import Shape
from unflapd.engine.events import Health
from unflapd.engine.feed import Feed


class InputView(NamedTuple):
    name: str
    topic: str
    feed: Feed
    zone: int  # its place among the source's zones
    shape: Shape
    heard: float | None  # on the clock
    health: Health
    reason: str  # why it is not live
    learnt: list[str]  # in sentences


class RegionView(Protocol):
    """To be read, and not kept. There may be too many regions to copy for each look."""

    name: str
    labels: tuple[str, ...]
    frames: int
    online: bool | None
    online_since: float  # or offline
    state: str | None
    since: float
    reason: str
    muted_until: float | None
    feeds: list[Feed]

    @property
    def title(self) -> str | None: ...

    def explain(self, clock: float) -> str:
        """Why it is in its state now. That need not be what brought it there."""

    def input_healths(self) -> dict[str, Health]: ...

    def view_inputs(self, clock: float) -> list[InputView]: ...
