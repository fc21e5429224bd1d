import asyncio
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.live import PATIENCE, until
from tests.unflapd.recordings.reading import recording
from unflap import InputError
from unflapd.payloads.messages import Message, Time
from unflapd.recordings.capture import capture_line, opening_line

OPENING = opening_line(100.0)


def messages(path):
    return [item for item in recording(path) if isinstance(item, Message)]


@given(
    topic=st.text(min_size=1), payload=st.binary() | st.text().map(str.encode), kept=st.booleans()
)
def test_any_message_comes_back_byte_for_byte(tmp_path_factory, topic, payload, kept):
    message = Message(topic, payload, 101.25, 1.25, kept)
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes(OPENING + capture_line(message))
    assert list(recording(path)) == [Time(100, 0), message]


def test_a_capture_opens_wherever_its_last_line_is_cut(saved):
    first, last = (Message("tür", "größe".encode(), 100 + n, n) for n in (1.0, 2.0))
    line = capture_line(last)
    for length in range(len(line) - 1):
        assert messages(saved(OPENING + capture_line(first) + line[:length], "x.jsonl")) == [first]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (OPENING.replace(b'"version":1', b'"version":2'), "version 2 capture"),
        (OPENING + capture_line(Time(105, 5)) + OPENING, "line 3: the clock goes back"),
        (OPENING + b'{"time": 1, "clock": 1, "topic": "a"}\n', "line 2: a message needs"),
    ],
)
def test_a_capture_that_would_mislead_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        messages(saved(content, "x.jsonl"))


async def test_record_keeps_payloads_and_the_retain_flag(broker, peers, record):
    peer = await peers(broker.port)
    peer.publish("unflap/a/frame", "ON", retain=True).wait_for_publish(PATIENCE)
    recorder = record(broker.url, "--count", "3")
    peer.publish("elsewhere", "1")
    peer.send("b", b"\xff\x00", "", "one too many")
    assert recorder.wait(PATIENCE) == 0
    assert [(each.topic, each.payload, each.retained) for each in messages(recorder.out)] == [
        ("unflap/a/frame", b"ON", True),
        ("unflap/b/frame", b"\xff\x00", False),
        ("unflap/b/frame", b"", False),
    ]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, None])
async def test_the_silence_before_a_stop_is_kept(broker, record, how):
    recorder = record(broker.url, *([] if how else ["--seconds", "0.4"]))
    if how:
        await asyncio.sleep(0.3)
        recorder.send_signal(how)
    assert recorder.wait(PATIENCE) == 0
    assert list(recording(recorder.out))[-1].clock >= 0.3


async def test_record_reconnects_and_does_not_count_the_outage(broker, peers, record):
    recorder = record(broker.url)
    broker.stop()
    assert "retrying" in recorder.stderr.readline()
    await asyncio.sleep(1)
    broker.start()
    assert any(line.startswith("Recording") for line in recorder.stderr)
    (await peers(broker.port)).send("a", "0.5")
    [message] = await until(lambda: messages(recorder.out))
    began = next(iter(recording(recorder.out))).time
    assert message.time - began - message.clock >= 1


def test_record_neither_overwrites_nor_leaves_a_file_without_a_broker(broker, record):
    broker.stop()
    recorder = record(broker.url)
    assert (recorder.wait(PATIENCE), recorder.out.exists()) == (1, False)
    assert "cannot connect" in recorder.said
    recorder.out.write_text("precious")
    assert record(broker.url).wait(PATIENCE) == 2
    assert recorder.out.read_text() == "precious"
