"""Each reach into aiomqtt and paho has a test here, which a new version of either must pass."""

import asyncio
import signal
import socket

import aiomqtt
import pytest
from structlog.testing import capture_logs

from tests.brokers import BrokerProcess
from tests.live import until
from unflapd.config import Broker
from unflapd.mqtt.client import Backoff, BrokerError, connect, keep_connected, subscribe
from unflapd.mqtt.handshake import open_connection
from unflapd.mqtt.pacing import Pacing

PROTOCOLS = pytest.mark.parametrize("protocol", ["3.1.1", None])


def connection_to(broker, protocol=None, will=None):
    return open_connection(
        Broker(url=broker.url, protocol=protocol), "connection", will, lambda: None, True
    )


@PROTOCOLS
async def test_what_was_not_acknowledged_comes_again_marked_as_such(
    each_mosquitto, peers, protocol
):
    broker = each_mosquitto()
    peer = await peers(broker.port)
    async with connection_to(broker, protocol) as connection:
        await connection.subscribe(["küche/+"], 1)
        for payload in (b"\x00\xff", b"second"):
            peer.publish("küche/a", payload)
        await until(lambda: len(connection.inbox) == 2)
        first, second = connection.take()
        assert (first.topic, first.payload, first.qos) == ("küche/a", b"\x00\xff", 1)
        assert not (first.dup or first.retain)
        connection.acknowledge([first])
    async with connection_to(broker, protocol) as connection:
        (again,) = await until(connection.take)
        assert connection.session_present
        assert (again.payload, again.mid, again.dup) == (b"second", second.mid, True)


async def test_messages_that_came_early_are_intercepted_too(mosquitto):
    async with connection_to(mosquitto()) as connection:
        await connection.subscribe(["+"], 1)
        for topic in ("ours", "theirs"):
            connection.publish(topic, b"")
        await until(lambda: len(connection.inbox) == 2)
        connection.intercept(lambda message: message.topic == "ours")
        assert ([message.topic for message in connection.take()], connection.unacknowledged) == (
            ["theirs"],
            1,
        )


async def test_a_publish_is_confirmed_or_refused(mosquitto, peers, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite unflap/open\n")
    broker = mosquitto(f"acl_file {tmp_path / 'acl'}")
    async with connection_to(broker) as connection:
        taken = connection.publish("unflap/open", b"kept", retain=True)
        refused = connection.publish("unflap/shut", b"")
        await until(lambda: connection.confirmed == {taken, refused})
        assert connection.refused == {refused}
    assert await (await peers(broker.port)).expect("unflap/open") == ["kept"]


@pytest.mark.slow
async def test_a_broker_that_meets_mqtt_5_with_silence_is_spoken_to_in_3_1_1(tmp_path):
    with BrokerProcess(None, tmp_path) as amqtt:
        async with connection_to(amqtt) as connection:
            assert not connection.is_mqtt5
            assert await connection.subscribe(["a"], 1) == ["a"]


@pytest.mark.slow
async def test_a_broker_that_is_slow_to_answer_is_still_spoken_to_in_mqtt_5(mosquitto):
    broker = mosquitto()
    broker.process.send_signal(signal.SIGSTOP)
    asyncio.get_running_loop().call_later(4, broker.process.send_signal, signal.SIGCONT)
    async with connection_to(broker) as connection:
        assert connection.is_mqtt5


async def test_a_batch_leaves_in_one_system_call(mosquitto, monkeypatch):
    calls, send = [], socket.socket.send
    async with connection_to(mosquitto(), "3.1.1") as connection:
        monkeypatch.setattr(socket.socket, "send", lambda *it: calls.append(1) or send(*it))
        for _ in range(50):
            connection.publish("a", b"x")
        connection.flush()
        assert len(calls) == 1
        await until(lambda: len(connection.confirmed) == 50)


async def test_a_batch_is_read_in_one_system_call(mosquitto, peers, monkeypatch):
    broker, calls, recv = mosquitto("set_tcp_nodelay true"), [], socket.socket.recv
    peer = await peers(broker.port, ["a"])
    async with connection_to(broker) as connection:
        await connection.subscribe(["a"], 0)
        for _ in range(50):
            last = peer.publish("a", "x")
        last.wait_for_publish()  # which blocks the loop, so they gather in the socket
        ours = connection.client._client.socket()
        monkeypatch.setattr(socket.socket, "recv", lambda *it: calls.append(it[0]) or recv(*it))
        await until(lambda: len(connection.inbox) == 50)
        assert 1 <= calls.count(ours) < 25


async def test_the_will_goes_out_after_a_failure_and_not_after_a_goodbye(mosquitto, peers):
    broker = mosquitto()
    peer = await peers(broker.port)
    async with connection_to(broker, will=aiomqtt.Will("unflap/will", "goodbye", 1)):
        pass
    with pytest.raises(ZeroDivisionError):
        async with connection_to(broker, will=aiomqtt.Will("unflap/will", "failure", 1)):
            raise ZeroDivisionError
    assert await peer.expect("unflap/will") == ["failure"]


async def test_a_subscribe_holds_at_most_eight_filters(mosquitto):
    broker, filters = mosquitto("log_type all"), [f"topic/{number}" for number in range(17)]
    async with connection_to(broker) as connection, connect(Broker(url=broker.url)) as client:
        assert await connection.subscribe(filters, 1) == filters
        await subscribe(client, filters)
    assert broker.log().count("Received SUBSCRIBE") == 6


async def test_a_grant_of_qos_0_is_logged(mosquitto):
    with capture_logs() as logs:
        async with connection_to(mosquitto("max_qos 0")) as connection:
            await connection.subscribe(["frames"], 1)
    assert [(each["topic"], "only QoS 0" in each["event"]) for each in logs] == [("frames", True)]


@PROTOCOLS
@pytest.mark.parametrize(
    ("setting", "lack"), [("max_qos 0", "QoS 1"), ("retain_available false", "retained messages")]
)
async def test_a_broker_that_lacks_what_we_need_is_named_so(mosquitto, protocol, setting, lack):
    will = aiomqtt.Will("unflap/status", "offline", qos=1, retain=True)
    with pytest.raises(BrokerError, match=f"does not support {lack}"):
        async with connection_to(mosquitto(setting), protocol, will):
            pass


async def test_each_cause_of_an_outage_is_told_once():
    causes, told = ["away", "away", "login", "away", "login"], []

    async def visit():
        if causes:
            raise BrokerError(causes.pop(0))

    await keep_connected(visit, lambda error: told.append(str(error)), lambda _: asyncio.sleep(0))
    assert told == ["away", "login"]


def test_backoff_grows_with_jitter_and_resets_only_after_a_stable_connection():
    backoff = Backoff()
    delays = [backoff.delay(lasted=0) for _ in range(30)]
    assert delays[0] <= 0.2
    assert all(5 <= delay <= 10 for delay in delays[10:])
    assert len(set(delays)) == 30
    assert 0.5 <= backoff.delay(lasted=2) <= 1
    assert backoff.delay(lasted=60) <= 0.1


@pytest.mark.parametrize(
    ("rate", "rest", "calm_rest"),
    [(10, 0, 0), (500, 0, 0), (1100, 0.002, 0.007), (10_000, 0.001, 0.001), (20_000, 0, 0)],
)
@pytest.mark.parametrize("calm", [False, True])
def test_only_a_steady_stream_waits_and_never_for_a_whole_window(rate, rest, calm_rest, calm):
    pacing, now, waited = Pacing(), 0.0, 0.0
    rest = calm_rest if calm else rest
    for _ in range(500):
        messages = max(1, round(rate * waited))
        now += messages / rate
        if not calm:
            pacing.alerted = now
        waited = pacing.rest(messages, now)
    assert (waited, messages < 20) == (rest, True)
    assert pacing.rest(0, now + waited) == 0
