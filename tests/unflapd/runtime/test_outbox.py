from unflapd.runtime.outbox import Outbox
from unflapd.runtime.publications import Publication


class Sender:
    window = 100

    def __init__(self):
        self.topics, self.confirmed, self.refused = [], set(), set()

    def publish(self, topic, payload, retain=False):
        self.topics.append(topic)
        return len(self.topics)


def test_an_alert_and_all_behind_it_wait_for_the_disk():
    stored = [Publication("a", b""), Publication("alert", b"", alert=True), Publication("b", b"")]
    outbox, sender = Outbox(stored), Sender()
    outbox.refresh = iter([[Publication("refresh", b"")]])
    outbox.send(sender)
    assert (sender.topics, outbox.needs_sync) == (["a"], True)
    outbox.synced = outbox.added
    outbox.send(sender)
    assert sender.topics == ["a", "alert", "b", "refresh"]


def test_what_the_broker_has_not_confirmed_is_sent_again_in_order():
    outbox, first, second = Outbox(Publication(name, b"") for name in "abc"), Sender(), Sender()
    outbox.send_now(first, Publication("status", b""))
    outbox.send(first)
    first.confirmed |= {1, 2, 4}
    assert outbox.collect(first) == 1
    outbox.restart()
    outbox.send(second)
    assert second.topics == ["b", "c"]
