"""A partition's state, on a real server."""

import asyncio
import contextlib
import os
import time

import msgspec
import nats.errors
import pytest

from tests.live import until
from tests.unflapd.cluster.servers import Cluster
from unflap import InputError
from unflapd.cluster.journal import LEASE, Journal, Replaced
from unflapd.cluster.link import NatsLink, open_link
from unflapd.runtime.processor import Changes
from unflapd.runtime.publications import Publication

pytestmark = pytest.mark.cluster


@pytest.fixture
async def link(tmp_path):
    with Cluster(tmp_path, size=1) as cluster:
        async with open_link(cluster.plan, link := NatsLink()):
            await link.js.add_stream(name="state", subjects=["state.*"])
            yield link


async def claimed(link, subject="state.0"):
    journal = Journal(link, "state", subject)
    return journal, await journal.claim()


async def test_a_tap_gets_messages_straight_from_the_parser(link):
    """It rests on two private names of nats-py."""
    tapped = []
    await link.tap("tapped.*", lambda *message: tapped.append(message))
    await link.publish("tapped.a", b"data", "answer", {"Key": "value"})
    await until(lambda: tapped)
    assert tapped == [(b"tapped.a", b"answer", b"data", b"NATS/1.0\r\nKey: value\r\n\r\n")]


async def test_a_successor_finds_the_records_and_what_was_not_delivered(link):
    journal, _ = await claimed(link)
    sent, unsent = Publication("a", b"1"), Publication("a", b"2")
    await journal.commit(Changes({"kept": b"old", "gone": b"x"}, [sent]))
    await journal.commit(Changes({"kept": b"new", "gone": None}, [unsent], delivered=1))
    assert (await claimed(link))[1] == Changes({"kept": b"new"}, [unsent])


async def test_state_may_outgrow_a_message_and_its_log_stays_bounded(link):
    neighbour, _ = await claimed(link, "state.1")
    await neighbour.commit(Changes({"theirs": b"1"}))
    journal, _ = await claimed(link)
    size = link.max_payload + 1
    for _ in range(12):
        records = {"large": os.urandom(size)}
        await journal.commit(Changes(dict(records)))
        assert (await link.js.stream_info("state")).state.bytes < 7 * size
    assert (await claimed(link))[1].records == records
    assert (await claimed(link, "state.1"))[1].records == {"theirs": b"1"}


async def test_a_replaced_owner_cannot_commit_and_never_shares_the_lease(link):
    old, _ = await claimed(link)
    await old.commit(Changes({"by": b"old"}))
    new, _ = await claimed(link)
    await new.commit(Changes())
    with pytest.raises(Replaced):
        await old.commit(Changes({"by": b"stale"}))
    now = time.monotonic()
    assert old.leased(now) and not new.leased(now)
    assert not any(old.leased(now + t / 100) and new.leased(now + t / 100) for t in range(600))
    assert not old.leased(now + LEASE)
    assert (await claimed(link))[1].records == {"by": b"old"}


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_commit_whose_answer_is_lost_counts_once(link, monkeypatch, arrives):
    publish, calls = link.js.publish, []

    async def every_other_times_out(*args, **options):
        calls.append(args)
        if len(calls) % 2 == 0:
            return await publish(*args, **options)
        if arrives:
            await publish(*args, **options)
        raise nats.errors.TimeoutError

    journal, _ = await claimed(link)
    monkeypatch.setattr(link.js, "publish", every_other_times_out)
    alerts = [Publication("alert", bytes([number])) for number in range(3)]
    for alert in alerts:
        await journal.commit(Changes(outgoing=[alert]))
    monkeypatch.undo()
    assert (await claimed(link))[1].outgoing == alerts


async def test_a_late_copy_of_its_own_claim_does_not_fence_a_worker(link):
    journal, _ = await claimed(link)
    await link.js.publish("state.0", (await link.js.get_last_msg("state", "state.0")).data)
    await journal.commit(Changes({"a": b"1"}))
    assert (await claimed(link))[1].records == {"a": b"1"}


async def test_half_a_commit_does_not_count(link):
    journal, _ = await claimed(link)
    await journal.commit(Changes({"a": b"1"}))
    await journal.commit(Changes({"a": bytes(2**20)}))
    await link.js.delete_msg("state", (await link.js.get_last_msg("state", "state.0")).seq)
    assert (await claimed(link))[1].records == {"a": b"1"}


async def test_a_missing_entry_is_refused(link):
    journal, _ = await claimed(link)
    for value in (b"1", b"2", b"3"):
        await journal.commit(Changes({"a": value}))
    await link.js.delete_msg("state", (await link.js.get_last_msg("state", "state.0")).seq - 1)
    with pytest.raises(InputError, match="an entry is missing"):
        await claimed(link)


async def test_a_newer_format_is_refused_and_left_alone(link):
    await link.js.publish("state.0", msgspec.msgpack.encode([4, {"anything": "else"}]))
    with pytest.raises(InputError, match="format 4; upgrade"):
        await claimed(link)
    assert (await link.js.stream_info("state")).state.messages == 1


@pytest.mark.slow
async def test_a_takeover_from_a_busy_owner_misses_no_commit(tmp_path):
    """On a 2.9 cluster, a conditional write can slip past one that is still being replicated."""

    async def count(journal, number):
        deadline = time.monotonic() + 10
        with contextlib.suppress(Replaced):
            while True:
                assert time.monotonic() < deadline, "it was never fenced off"
                await journal.commit(Changes({"count": str(number + 1).encode()}))
                number += 1
        return number

    with Cluster(tmp_path) as cluster:
        async with open_link(cluster.plan, link := NatsLink()):
            await link.retry(
                lambda: link.js.add_stream(name="state", subjects=["state.*"], num_replicas=3)
            )
            journal, number = (await claimed(link))[0], 0
            for _ in range(12):
                counting = asyncio.create_task(count(journal, number))
                await asyncio.sleep(0.05)
                journal, found = await claimed(link)
                number = await counting
                assert found.records == {"count": str(number).encode()}


async def test_an_entry_that_was_stored_twice_counts_once(link):
    journal, _ = await claimed(link)
    alerts = [Publication("alert", bytes([number])) for number in range(3)]
    for alert in alerts:
        await journal.commit(Changes(outgoing=[alert]))
        await link.js.publish("state.0", (await link.js.get_last_msg("state", "state.0")).data)
    assert (await claimed(link))[1].outgoing == alerts
