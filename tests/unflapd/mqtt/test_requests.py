import pytest

from unflapd.mqtt.client import BrokerError
from unflapd.mqtt.requests import Denials, Requests, publishing


def connection(denials=None):
    sent = []
    return Requests(
        Denials() if denials is None else denials, lambda *it: sent.append(it[:2])
    ), sent


def seconds_until_overdue(requests, each_step=lambda: None):
    now = 0.0
    with pytest.raises(BrokerError):
        while now < 100:
            requests.check(now)
            each_step()
            now += 0.25
    return now


@pytest.mark.parametrize(
    ("receiving", "overtaken", "seconds"), [(False, False, 5), (True, True, 5), (True, False, 60)]
)
def test_a_confirmation_may_take_longer_behind_a_backlog(receiving, overtaken, seconds):
    requests, _ = connection()
    requests.publish(7, "a", b"", False)

    def step():
        requests.receiving = receiving
        if overtaken:
            requests.publish(8, "b", b"", False)
            requests.confirm(8, 0)

    assert seconds_until_overdue(requests, step) == pytest.approx(seconds, abs=0.5)


def test_progress_and_our_own_stalls_are_no_reason_to_reconnect():
    requests, _ = connection()
    for packet_id in range(1, 50):
        requests.publish(packet_id, "a", b"", False)
    for packet_id in range(1, 49):
        for second in range(3):
            requests.check(3 * packet_id + second)
        requests.confirm(packet_id, 0)
    for now in (150, 1000):
        requests.check(now)
    assert requests.confirmed == set(range(1, 49))


def test_no_more_publishes_are_on_their_way_than_the_broker_allows():
    requests, sent = connection()
    requests.window = 2
    for packet_id in range(1, 5):
        requests.publish(packet_id, "a", b"", False)
    assert sent == [(1, "a"), (2, "a")]
    requests.confirm(1, 0)
    assert sent[2:] == [(3, "a")]


def offer(topics, denials, hangs_up_on):
    """To a broker that confirms only once it has read all that was sent. Returns what it took."""
    for attempt in range(1, 20):
        requests, sent = connection(denials)
        for packet_id, topic in enumerate(topics, 1):
            requests.publish(packet_id, topic, b"", False)
        while sent and not any(hangs_up_on(topic) for _, topic in sent):
            requests.confirm(sent.pop(0)[0], 0)
        if not sent:
            return [
                topics[each - 1] for each in sorted(requests.confirmed - requests.refused)
            ], attempt
        requests.lost(hung_up=True)
    pytest.fail("it never got through")


def test_only_the_topic_that_the_broker_hangs_up_on_is_denied():
    denials = Denials()
    taken, connections = offer(["a", "bad", "b", "bad", "c"], denials, "bad".__eq__)
    assert (taken, connections) == (["a", "b", "c"], 4)
    assert list(denials.denied) == [publishing("bad")]


def test_the_discovery_of_all_regions_is_denied_at_once():
    topics = [*(f"homeassistant/device/{number}/config" for number in range(500)), "a"]
    assert offer(topics, Denials(), lambda topic: topic != "a") == (["a"], 4)


def test_connections_that_are_cut_now_and_then_deny_nothing():
    denials = Denials()
    for _ in range(10):
        requests, _ = connection(denials)
        requests.publish(1, "a", b"", False)
        requests.confirm(1, 0)
        requests.publish(2, "a", b"", False)
        requests.lost(hung_up=True)
    assert not denials.denied


@pytest.mark.parametrize(("answers", "hung_up", "pause"), [(1, 1, 300), (0, 1, 10), (1, 0, 10)])
def test_only_a_broker_that_works_and_hangs_up_is_asked_ever_more_seldom(answers, hung_up, pause):
    denials = Denials()
    for _ in range(10):
        for request, denial in denials.denied.items():
            denials.denied[request] = denial._replace(until=0.0)
        requests, _ = connection(denials)
        requests.answered = answers
        requests.publish(1, "a", b"", False)
        requests.lost(hung_up)
    assert denials.denied[publishing("a")][1] == pause
