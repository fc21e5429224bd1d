"""An incoming PUBLISH.

paho would build an object for each packet's MQTT 5 properties, which doubles the cost of a message.
It also ends the connection on properties that it dislikes, and those are the publisher's choice.
"""

import msgspec
from paho.mqtt.exception import MQTTException
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

# Subscription identifiers. Under MQTT 5 a broker may send a copy for each subscription that
# matches, and a probe overlaps with the subscription of its source.
REGULAR = 1
PROBE = 2

_DUP = 0b1000
_RETAIN = 0b0001
_SUBSCRIPTION_IDENTIFIER = 0x0B
_ONLY_REGULAR = bytes([2, _SUBSCRIPTION_IDENTIFIER, REGULAR])  # with the properties' length
_PROBE_PROPERTY = bytes([_SUBSCRIPTION_IDENTIFIER, PROBE])


class Received(msgspec.Struct, gc=False):
    topic: str
    payload: bytes
    mid: int  # the packet id
    qos: int
    dup: bool
    retain: bool
    is_copy: bool = False  # a live message that only a probe brought; it comes by itself as well


def read_publish(header: int, packet: bytearray, mqtt5: bool) -> Received:
    """`header` is the packet's first byte, and `packet` all that follows its length."""
    qos = header >> 1 & 0b11
    retain = bool(header & _RETAIN)
    position = 2 + (packet[0] << 8 | packet[1])
    topic = packet[2:position].decode(errors="replace")
    packet_id = 0
    if qos:
        packet_id = packet[position] << 8 | packet[position + 1]
        position += 2
    is_copy = False
    if mqtt5 and packet.startswith(_ONLY_REGULAR, position):
        position += len(_ONLY_REGULAR)
    elif mqtt5:
        length, length_bytes = VariableByteIntegers.decode(packet[position : position + 4])  # type: ignore[no-untyped-call]
        properties = packet[position : position + length_bytes + length]
        position += len(properties)
        is_copy = not retain and _is_only_for_a_probe(properties)
    payload = bytes(packet[position:])
    return Received(topic, payload, packet_id, qos, bool(header & _DUP), retain, is_copy)


def _is_only_for_a_probe(packed: bytearray) -> bool:
    if _PROBE_PROPERTY not in packed:
        return False
    properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    try:
        properties.unpack(packed)  # type: ignore[no-untyped-call]
    except (MQTTException, ValueError):
        return False
    return getattr(properties, "SubscriptionIdentifier", None) == [PROBE]
