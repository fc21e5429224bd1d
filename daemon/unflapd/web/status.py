"""How the process around an engine stands."""

from typing import NamedTuple


class Status(NamedTuple):
    connected: bool  # to the broker, and subscribed
    store_error: str = ""
    outbox: int = 0  # messages that the broker has yet to acknowledge

    @property
    def problems(self) -> list[str]:
        found = [] if self.connected else ["not connected to the broker"]
        return [*found, f"the store fails: {self.store_error}"] if self.store_error else found
