"""Receipts against models of how brokers number their deliveries."""

import itertools
import random
from types import SimpleNamespace

import pytest

from unflapd.mqtt.packets import Received
from unflapd.runtime.processor import Changes
from unflapd.runtime.receipts import Receipts


class Session:
    """A broker's session, whose frames all have the same payload."""

    def __init__(self, numbering):
        self.numbering = numbering
        self.unacknowledged = {}  # frame numbers by packet id
        self.last_id = 1 if numbering == "from 1" else 65_500

    def deliver(self, frame):
        self.last_id = self.last_id % 65_535 + 1
        if self.numbering == "lowest free":
            self.last_id = next(n for n in itertools.count(1) if n not in self.unacknowledged)
        self.unacknowledged[self.last_id] = frame
        return self.last_id, frame, False

    def reconnect(self):
        if self.numbering == "from 1":
            self.unacknowledged = dict(enumerate(self.unacknowledged.values(), 1))
            self.last_id = len(self.unacknowledged)
        return [(packet_id, frame, True) for packet_id, frame in self.unacknowledged.items()]


def counted(numbering, seed, frames=60):
    """The frames that count, when deliveries and acknowledgements are lost in crashes."""
    chance, session, found = random.Random(seed), Session(numbering), []
    processor = SimpleNamespace(pending=Changes())
    receipts = Receipts(processor, [])
    unsent, arriving, to_acknowledge = list(range(frames)), [], []
    while unsent or session.unacknowledged:
        step = chance.choices(["deliver", "read", "acknowledge", "crash"], [5, 5, 5, 1])[0]
        if step == "deliver" and unsent:
            arriving.append(session.deliver(unsent.pop(0)))
        elif step == "read" and arriving:
            packet_id, frame, dup = arriving.pop(0)
            if receipts.is_new(Received("t", b"ON", packet_id, 1, dup, False)):
                found.append(frame)
            to_acknowledge.append(packet_id)
        elif step == "acknowledge" and to_acknowledge:
            del session.unacknowledged[to_acknowledge.pop(0)]
        elif step == "crash" and not (
            numbering == "rising" and [*session.unacknowledged][:1] == [1]
        ):
            receipts = Receipts(processor, processor.pending.receipts)
            arriving, to_acknowledge = session.reconnect(), []
    return found


def test_where_ids_keep_rising_each_frame_counts_once():
    """Unless the crash comes just as the ids wrap around to 1, which looks like a renumbering."""
    for seed in range(200):
        assert counted("rising", seed) == list(range(60))


@pytest.mark.parametrize("numbering", ["from 1", "lowest free"])
def test_however_ids_are_used_again_no_frame_is_dropped(numbering):
    for seed in range(500):
        assert set(counted(numbering, seed)) == set(range(60)), seed


def test_receipts_expire_before_packet_ids_wrap_around():
    """Else an uncommitted `ON` could pass for the `ON` of 65,535 messages earlier."""
    receipts = Receipts(SimpleNamespace(pending=Changes()), [])
    for packet_id in [*range(1, 65_536), 1]:
        receipts.is_new(Received("t", b"ON", packet_id, 1, False, False))
    receipts.connected(session_present=True)
    assert not receipts.is_new(Received("t", b"ON", 65_535, 1, True, False))
    assert receipts.is_new(Received("t", b"ON", 2, 1, True, False))
