import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from unflapd.mqtt.packets import PROBE, REGULAR, Received, read_publish


def packet(topic, packet_id, properties, payload):
    topic = topic.encode()
    packed_id = packet_id.to_bytes(2) if packet_id else b""
    return bytearray(len(topic).to_bytes(2) + topic + packed_id + properties + payload)


def properties_of(identifiers, correlation=None):
    properties = Properties(PacketTypes.PUBLISH)
    if correlation is not None:
        properties.CorrelationData = correlation
    if identifiers:
        properties.SubscriptionIdentifier = identifiers
    return properties.pack()


@given(
    topic=st.text(min_size=1, max_size=300),
    packet_id=st.integers(0, 65535),
    identifiers=st.sampled_from([None, [], [REGULAR], [PROBE], [PROBE, REGULAR]]),
    correlation=st.none() | st.binary() | st.just(b"\x0b\x02" * 200),
    payload=st.binary() | st.just(b"\x02\x0b\x01"),
    dup=st.booleans(),
    retain=st.booleans(),
)
def test_any_properties_are_passed_over_and_only_a_probes_live_message_is_a_copy(
    topic, packet_id, identifiers, correlation, payload, dup, retain
):
    mqtt5, qos = identifiers is not None, int(packet_id > 0)
    properties = properties_of(identifiers, correlation) if mqtt5 else b""
    header = 0x30 | dup << 3 | qos << 1 | retain
    is_copy = identifiers == [PROBE] and not retain
    received = read_publish(header, packet(topic, packet_id, properties, payload), mqtt5)
    assert received == Received(topic, payload, packet_id, qos, dup, retain, is_copy)


@pytest.mark.parametrize("content_type", [b"\xef\xbb\xbf", b"\xff\xfe\xfd"])
def test_properties_that_paho_refuses_do_not_cost_the_message(content_type):
    properties = b"\x08\x0b\x02\x03\x00\x03" + content_type
    assert read_publish(0x32, packet("a", 1, properties, b"ON"), True).payload == b"ON"
