"""The unit of a commit."""

import msgspec

from unflapd.engine.checkpoints import Records
from unflapd.runtime.publications import Publication

# Enough for any broker's window, and few enough that a packet id is forgotten long before
# a broker that counts upwards uses it again.
KEPT_RECEIPTS = 16_384


class Changes(msgspec.Struct, array_like=True, gc=False):
    """What one batch did. Merged from the first on, they are the whole stored state."""

    records: Records = {}
    outgoing: list[Publication] = []  # joined the back of the outbox
    delivered: int = 0  # then this many left its front
    receipts: list[int] = []
    new_session: bool = False  # earlier receipts no longer count

    def merge(self, later: "Changes") -> None:
        self.records.update(later.records)
        self.outgoing += later.outgoing
        self.delivered += later.delivered
        if later.new_session:
            self.receipts, self.new_session = [], True
        self.receipts += later.receipts

    def remainder(self) -> "Changes":
        """What is still needed of all changes so far, apart from their records."""
        return Changes({}, self.outgoing[self.delivered :], 0, self.receipts[-KEPT_RECEIPTS:])
