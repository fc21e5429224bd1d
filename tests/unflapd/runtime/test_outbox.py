from unflapd.runtime.outbox import MOST_REFUSED, Outbox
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


class Guarded(Sender):
    def __init__(self, denied):
        super().__init__()
        self.denied, self.taken = denied, []

    def publish(self, topic, payload, retain=False):
        packet_id = super().publish(topic, payload)
        self.confirmed.add(packet_id)
        if topic == self.denied:
            self.refused.add(packet_id)
        else:
            self.taken.append(payload)
        return packet_id


def send_all(outbox, sender, *alerts):
    outbox.add(Publication(topic, payload, alert=True) for topic, payload in alerts)
    outbox.synced = outbox.added
    for _ in range(20):
        outbox.send(sender)
        outbox.collect(sender)


def test_refused_alerts_hold_up_no_other_and_come_in_order_after_a_restart():
    outbox, sender = Outbox(), Guarded(denied="a")
    send_all(outbox, sender, ("a", b"a1"), ("b", b"b1"))
    send_all(outbox, sender, ("a", b"a2"), ("b", b"b2"))
    assert (sender.taken, len(outbox)) == ([b"b1", b"b2"], 0)
    assert outbox.faults == ["the broker refuses the alerts on 'a'"]
    restarted, sender = Outbox(), Guarded(denied=None)
    restarted.restore_refused(outbox.refused_records())
    send_all(restarted, sender, ("a", b"a3"))
    assert (sender.taken, restarted.faults) == ([b"a1", b"a2", b"a3"], [])
    assert restarted.refused_records() == {"#refused a": None}


def test_only_the_latest_refused_alerts_of_a_topic_are_kept():
    outbox = Outbox()
    send_all(outbox, Guarded(denied="a"), *(("a", b"%d" % n) for n in range(MOST_REFUSED + 5)))
    assert [int(each.payload) for each in outbox.refused["a"]] == [*range(5, MOST_REFUSED + 5)]
