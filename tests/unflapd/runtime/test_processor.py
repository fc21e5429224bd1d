import gc
import time
import weakref

import pytest
from structlog.testing import capture_logs

from unflapd.config import Config, Source
from unflapd.engine import Alert, Engine, Rejected
from unflapd.payloads.messages import Message
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics

CONFIG = Config(sources=(Source(model="score"),))


def restored(records=None):
    processor = Processor(Engine(CONFIG), Topics.of(CONFIG))
    processor.restore(records or {}, [], time.time())
    return processor


def feed(processor, region, *payloads):
    topic = f"unflap/{region}/frame"
    processor.process([Message(topic, each, 1e9, 0.0) for each in payloads], 1e9)


def topics(changes):
    return [publication.topic for publication in changes.outgoing]


def test_a_listeners_record_is_in_the_commit_of_its_alert():
    processor = restored()

    def listener(events):
        for event in events:
            if type(event) is Alert:
                processor.keep("#mine", event.state.encode())

    processor.listeners.append(listener)
    feed(processor, "a", *[b"1"] * 5)
    changes = processor.checkpoint()
    assert changes.records["#mine"] == b"active"
    assert "unflap/a/alert" in topics(changes)


def test_a_sync_releases_only_what_was_committed_before_it_began():
    processor, released = restored(), []
    processor.when_durable(lambda: released.append("first"))
    assert processor.urgent
    processor.committed(processor.checkpoint())
    assert processor.needs_sync
    covered = processor.sync_point
    processor.when_durable(lambda: released.append("second"))
    processor.committed(processor.checkpoint())
    processor.mark_durable(covered)
    assert released == ["first"]
    processor.mark_durable()
    assert released == ["first", "second"]
    assert not processor.needs_sync


def test_a_failing_listener_is_reported_and_harms_nothing_else():
    processor, heard = restored(), []
    processor.listeners += [lambda events: 1 / 0, heard.extend]
    with capture_logs() as logs:
        feed(processor, "a", *[b"1"] * 5)
    assert "ZeroDivisionError" in logs[0]["error"]
    assert Alert in map(type, heard)
    assert "unflap/a/alert" in topics(processor.checkpoint())


def test_an_event_that_cannot_be_rendered_does_not_take_its_batch_along():
    processor = restored()
    unencodable = Rejected("lone \ud800 surrogate", "why")
    with capture_logs() as logs:
        processor.announce([unencodable, Rejected("plain", "why")])
    assert logs[0]["during"] == "publishing Rejected"
    assert topics(processor.checkpoint()) == ["unflap/rejected"]


def test_a_flood_of_refusals_is_cut_short_without_hiding_another_topics():
    processor = restored()
    feed(processor, "a", *[b"junk"] * 500)
    feed(processor, "b", b"junk")
    *flood, other = processor.checkpoint().outgoing
    assert len(flood) == 20
    assert b"unflap/b/frame" in other.payload


def test_a_submitted_message_joins_the_next_batch():
    processor = restored()
    processor.submit("unflap/a/frame", b"1")
    processor.process([], 1e9)
    assert "a" in processor.engine.regions


def test_the_wait_of_a_backlog_includes_the_time_between_two_runs(monkeypatch):
    records = restored().checkpoint().records
    del records["#note boot"]  # or it could tell that the time was only set
    an_hour_later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: an_hour_later)
    uptime = restored(records).uptime
    assert uptime.waited == pytest.approx(3600, abs=60)
    uptime.tick(time.monotonic(), live=True)
    assert uptime.waited == 0


def test_a_reload_lets_go_of_the_old_engine():
    processor = restored()
    feed(processor, "a", b"1", b"1")
    pipeline = weakref.ref(processor.engine.regions["a"].pipeline)
    processor.refresh()
    processor.reload(Engine(CONFIG), processor.topics)
    gc.collect()
    assert pipeline() is None
