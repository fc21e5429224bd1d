"""What the topics under a prefix have said so far."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec

from unflap.scorers.base import IDLE
from unflapd.runtime.publications import OFFLINE, ONLINE

Line = dict[str, Any]

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _State(msgspec.Struct):
    state: str
    since: _Time


@dataclass(slots=True)
class Row:
    name: str
    state: str | None = None
    since: datetime | None = None
    online: bool | None = None
    alerts: int = 0  # since the watch began

    @property
    def active(self) -> bool:
        return self.online is not False and self.state not in (None, IDLE)


class Board:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.rows: dict[str, Row] = {}
        self.daemons: dict[int | None, bool] = {}  # by a cluster worker's index, or None
        self.problem: str | None = "connecting"

    def topics(self, *leaves: str) -> list[str]:
        return [f"{self.prefix}/{leaf}" for leaf in leaves]

    def start_afresh(self) -> None:
        """On a new connection. What was cleared in the meantime would otherwise stay."""
        self.rows, self.daemons, self.problem = {}, {}, None

    def take(self, topic: str, payload: bytes) -> Line | None:
        """What the message says, unless it is not one of unflap's."""
        try:
            match topic.removeprefix(f"{self.prefix}/").split("/"):
                case [region, "state" | "availability"] if not payload:
                    if self.rows.pop(region, None):
                        return {"event": "forgotten", "region": region}
                case [region, "state"]:
                    state, row = msgspec.json.decode(payload, type=_State), self._row(region)
                    row.state, row.since = state.state, state.since
                    return _line("state", payload)
                case [region, "availability"] if payload in (ONLINE, OFFLINE):
                    self._row(region).online = online = payload == ONLINE
                    return {"event": "availability", "region": region, "online": online}
                case [region, "alert"]:
                    line = _line("alert", payload)
                    self._row(region).alerts += 1
                    return line
                case ["status"]:
                    return self._take_status(None, payload)
                case ["status", index]:
                    return self._take_status(int(index), payload)
        except (ValueError, RecursionError):
            pass
        return None

    def _take_status(self, worker: int | None, payload: bytes) -> Line | None:
        if payload not in (ONLINE, OFFLINE):
            self.daemons.pop(worker, None)
            return None
        self.daemons[worker] = payload == ONLINE
        return {"event": "status", "worker": worker, "online": payload == ONLINE}

    def _row(self, name: str) -> Row:
        return self.rows.setdefault(name, Row(name))


def _line(event: str, payload: bytes) -> Line:
    return {"event": event} | msgspec.json.decode(payload, type=Line)
