"""An alarm reaches its person, whatever the messages before it did."""

import asyncio
import random
import threading
import time

import numpy as np
import pytest

from tests.live import until
from tests.unflapd.notify.bench import alert, table
from tests.unflapd.notify.targets import HANG_UP, Homeserver, Webhook, count_alerts
from tests.unflapd.notify.test_apprise import children
from unflapd.engine import Availability
from unflapd.notify import dispatcher, sender

ROOMY = "burst = 1000"


def end_pause(bench):
    (target,) = bench.notifications.targets.values()
    target.retry_at = 0


def failing_only(region, status):
    return lambda document: status if document["title"].startswith(region) else 200


@pytest.mark.slow
async def test_a_webhook_that_answers_after_five_seconds_gets_each_message_once(bench, hook):
    hook.answer = lambda document: time.sleep(5 * ("hall" in document["title"])) or 200
    async with bench.running(table(hook.url)):
        bench.tell(alert("hall"), alert("smoke"))
        await until(lambda: not bench.kept)
        assert bench.status.failures == 0
    assert hook.titles == ["hall is active", "smoke is active"]


async def test_a_message_passes_one_that_still_awaits_its_answer(bench, hook, monkeypatch):
    monkeypatch.setattr(dispatcher, "_HEAD_START", 0.05)
    release = threading.Event()
    hook.answer = lambda document: ("hall" in document["title"] and release.wait(60) and 0) or 200
    async with bench.running(table(hook.url)):
        bench.tell(alert("hall"), alert("smoke"))
        await until(lambda: hook.taken)
        release.set()
        await until(lambda: not bench.kept)
    assert hook.titles == ["smoke is active", "hall is active"]


async def test_a_refused_message_is_given_up_only_once_another_has_passed(bench, hook):
    hook.answer = failing_only("hall", 400)
    async with bench.running(table(hook.url)):
        bench.tell(alert("hall"))
        await until(lambda: bench.status.failures > 4)
        assert bench.status.error == "it answered with HTTP status 400"
        assert (bench.status.waiting, bench.status.dropped) == (1, 0)
        assert bench.status.failing_since <= time.time()
        bench.tell(alert("smoke"))
        await until(lambda: not bench.kept)
        assert (bench.status.error, bench.status.dropped) == ("", 1)
    assert hook.titles == ["smoke is active"]


@pytest.mark.parametrize("status", [429, 500, 503, HANG_UP])
async def test_a_message_that_fails_alone_is_passed_and_kept(bench, hook, status):
    hook.answer = failing_only("hall", status)
    async with bench.running(table(hook.url)):
        bench.tell(alert("hall"), alert("smoke"))
        await until(lambda: hook.taken and len(hook.failed) > 2)
        hook.answer = lambda _: 200
        await until(lambda: not bench.kept)
    assert hook.titles == ["smoke is active", "hall is active"]


async def test_failing_messages_stay_few_and_none_is_lost(bench, hook):
    hook.answer = failing_only(("hall", "Summary"), 500)
    async with bench.running(table(hook.url, ROOMY)):
        bench.tell(*(alert("hall") for _ in range(30)), alert("smoke"))
        await until(lambda: hook.taken)
        assert len(bench.kept) <= 10
        hook.answer = lambda _: 200
        await until(lambda: not bench.kept)
    assert count_alerts(hook.texts) == 31


async def test_a_message_that_a_crash_left_unanswered_joins_no_summary(bench, hook):
    config = table(hook.url, ROOMY)
    hook.status = None
    async with bench.running(config):
        bench.tell(alert("smoke"))
        (unanswered,) = await until(lambda: hook.failed)

    hook.status = 503
    async with bench.running(config):
        bench.tell(*(alert("hall") for _ in range(15)), alert("porch"))
        await until(lambda: any(tried["title"] == "porch is active" for tried in hook.failed))
        hook.status = 200
        await until(lambda: not bench.kept)
    assert unanswered in hook.taken
    assert count_alerts(hook.texts) == 17


@pytest.mark.parametrize("status", [401, 429, 502, 503])
async def test_after_an_outage_messages_arrive_in_order(bench, hook, monkeypatch, status):
    monkeypatch.setattr("unflapd.notify.target.retry_delay", lambda *_: 3600)
    hook.status = status
    async with bench.running(table(hook.url)):
        bench.tell(alert("a"), alert("b"), alert("c"))
        tries = 1 if status == 401 else 4  # the first in line goes before each of the others
        await until(lambda: bench.status.failures >= tries)
        await asyncio.sleep(0.1)
        assert len(hook.failed) == tries
        hook.status = 200
        end_pause(bench)
        await until(lambda: not bench.kept)
    assert hook.titles == ["a is active", "b is active", "c is active"]


async def test_an_alarm_that_met_an_outage_passes_those_that_still_fail(bench, hook, monkeypatch):
    monkeypatch.setattr("unflapd.notify.target.retry_delay", lambda *_: 3600)
    hook.status = 503
    async with bench.running(table(hook.url)):
        bench.tell(alert("hall"), alert("hall"), alert("smoke"))
        await until(lambda: bench.status.failures == 4)
        hook.answer = failing_only("hall", 503)
        end_pause(bench)
        await until(
            lambda: bench.status.failures == 6
        )  # two tries between pauses, however many wait
        end_pause(bench)
        await until(lambda: hook.taken)
    assert hook.titles == ["smoke is active"]


async def test_a_regions_news_follows_its_earlier_message(bench, hook, monkeypatch):
    monkeypatch.setattr("unflapd.notify.target.retry_delay", lambda *_: 3600)
    hook.status = 500
    async with bench.running(table(hook.url)):
        bench.tell(alert("door"))
        await until(lambda: bench.status.failures)
        hook.status = 200
        bench.tell(alert("door", "idle"))
        await until(lambda: not bench.kept)
    assert hook.titles == ["door is active", "door is idle"]


def failing_with(words):
    return lambda document: 500 if words in document["message"] else 200


async def test_a_message_that_its_regions_news_has_passed_leads_with_that_news(bench, hook):
    hook.answer = failing_with("is idle")
    dry = alert("cellar", "idle")
    async with bench.running(table(hook.url)):
        bench.tell(dry, alert("cellar"))
        await until(lambda: bench.status.waiting == 1)
        bench.commit()
    hook.answer = lambda _: 200
    async with bench.running(table(hook.url)):
        await until(lambda: not bench.kept)
    assert hook.titles == ["cellar is active", "cellar is active"]
    latest, earlier, footer = hook.taken[-1]["message"].splitlines()
    assert latest == "cellar is active. This earlier message was held up, and is out of date:"
    assert earlier == "cellar is idle."
    assert footer.endswith(f"id {dry.id}~1")


async def test_a_message_that_was_passed_on_its_way_is_put_right(bench, hook, monkeypatch):
    monkeypatch.setattr(dispatcher, "_HEAD_START", 0.05)
    release = threading.Event()

    def answer(document):
        if document["title"] == "cellar is idle":
            release.wait(60)
        return 200

    hook.answer = answer
    async with bench.running(table(hook.url)):
        bench.tell(alert("cellar", "idle"), alert("cellar"))
        await until(lambda: bench.status.waiting == 1)
        release.set()
        await until(lambda: not bench.kept)
    assert hook.titles == ["cellar is active", "cellar is idle", "cellar is active"]


async def test_a_retry_does_not_contradict_news_that_awaits_its_answer(bench, hook, monkeypatch):
    monkeypatch.setattr(dispatcher, "_HEAD_START", 0.05)
    has_news = threading.Event()
    release = threading.Event()

    def answer(document):
        if "is idle" in document["message"]:
            # The first try may be passed on its way, while Apprise's process starts.
            return 200 if hook.failed and has_news.is_set() else 500
        has_news.set()
        release.wait(60)
        return 200

    hook.answer = answer
    async with bench.running(table(hook.url)):
        bench.tell(alert("cellar", "idle"), alert("cellar"))
        await until(lambda: hook.taken)
        release.set()
        await until(lambda: not bench.kept)
    assert hook.titles[-2:] == ["cellar is active", "cellar is active"]


async def test_a_summary_that_was_passed_has_the_later_state(bench, hook):
    hook.answer = failing_with("hall")
    async with bench.running(table(hook.url, "burst = 1", 'summary_every = "10ms"')):
        bench.tell(alert("hall"), alert("cellar", "idle"))
        await until(lambda: hook.failed)
        bench.tell(alert("cellar"))
        await until(lambda: bench.status.waiting == 2)
        tries = len(hook.failed)
        await until(lambda: len(hook.failed) > tries)
        hook.answer = lambda _: 200
        await until(lambda: not bench.kept)
    title, body = hook.texts[-1]
    assert title == "Summary of 2 alerts"
    assert body.splitlines()[:2] == ["hall is active (1 alert)", "cellar is active (1 alert)"]


async def test_a_clock_that_is_set_back_does_not_make_old_news_the_latest(bench, hook, clock):
    hook.answer = failing_with("is idle")
    async with bench.running(table(hook.url)):
        bench.tell(alert("cellar", "idle"))
    clock.advance(-3600)
    async with bench.running(table(hook.url)):
        bench.tell(alert("cellar"))
        await until(lambda: bench.status.waiting == 1)
        hook.answer = lambda _: 200
        await until(lambda: not bench.kept)
    assert hook.titles == ["cellar is active", "cellar is active"]


async def test_news_of_an_outage_does_not_put_an_alarm_out_of_date(bench, hook):
    hook.answer = failing_with("is active")
    async with bench.running(table(hook.url, 'offline_after = "10ms"')):
        bench.tell(alert("cellar"), Availability("cellar", False))
        await until(lambda: hook.taken)
        hook.answer = lambda _: 200
        await until(lambda: not bench.status.waiting)
    assert hook.titles == ["cellar is offline", "cellar is active"]


def leading_lines(body):
    """Without the earlier message that a revised one quotes."""
    return body.partition("This earlier message")[0].splitlines()


async def test_a_target_that_fails_at_random_gets_everything_once(bench, hook, monkeypatch):
    monkeypatch.setattr(dispatcher, "_LONGEST_DELAY", 0.1)
    dice = random.Random(1)
    hook.answer = lambda _: dice.choice([200, 200, 429, 500, 502, 503, HANG_UP])
    alerts = [alert(f"room{dice.randrange(4)}", dice.choice(["active", "idle"])) for _ in range(18)]
    async with bench.running(table(hook.url, ROOMY)):
        bench.tell(*alerts)
        await until(lambda: not bench.kept)
    assert count_alerts(hook.texts) == 18
    for region, state in {event.region: event.state for event in alerts}.items():
        lines = [line for _, body in hook.texts for line in leading_lines(body)]
        news = [line for line in lines if line.startswith(region)]
        assert news[-1].startswith(f"{region} is {state}")


async def test_twenty_targets_share_one_process_while_half_of_them_hang(bench, hook, started):
    stuck = started(Webhook())
    stuck.status = None
    urls = [f"{server.url}/{number}" for server in (stuck, hook) for number in range(10)]
    async with bench.running("".join(map(table, urls))):
        bench.tell(alert())
        await until(lambda: len(stuck.failed) == len(hook.taken) == 10)
        assert len(children()) == 1


async def test_a_reload_checks_its_urls_in_the_process_that_is_sending(bench, hook, monkeypatch):
    async with bench.running(table(hook.url)):
        bench.tell(alert())
        await until(lambda: hook.taken)
        monkeypatch.setattr(sender.subprocess, "Popen", None)
        faults = await asyncio.to_thread(sender.check_urls, (f"{hook.url}/new", "nfty://topic"))
    assert [bool(fault) for fault in faults] == [False, True]


async def test_a_recipient_who_is_put_off_gets_it_later_and_the_others_once(bench, mail):
    mail.put_off.add("late@example.org")
    config = table(mail.url + ",late@example.org")
    async with bench.running(config):
        bench.tell(alert())
        await until(lambda: bench.status.failures > 3)
        bench.commit()
    mail.put_off.clear()
    async with bench.running(config):
        await until(lambda: not bench.kept)
    assert [message["To"] for message in mail.taken] == ["you@example.org", "late@example.org"]


async def test_a_split_message_goes_on_from_the_piece_that_failed(bench, hook):
    answers = iter([200, 503, 200])
    hook.answer = lambda _: next(answers)
    async with bench.running(table(hook.url + "?overflow=split", f'message = "{"x " * 20_000}"')):
        bench.tell(alert())
        await until(lambda: not bench.kept)
    assert hook.titles == ["hall is active [1/2]", "hall is active [2/2]"]


@pytest.fixture
def matrix(started):
    return started(Homeserver())


@pytest.mark.slow
async def test_matrix_logs_in_once_and_again_only_when_it_must(bench, matrix, monkeypatch):
    monkeypatch.setattr(sender, "_LINGER", 0)
    for count in (1, 2):
        async with bench.running(table(matrix.url)):
            bench.tell(alert(), alert(), alert())
            await until(lambda: not bench.kept)
        assert (matrix.logins, len(matrix.sent("m.text"))) == (1, 3 * count)
    matrix.token = "the old one was revoked"
    async with bench.running(table(matrix.url)):
        bench.tell(alert())
        await until(lambda: not bench.kept)
    assert matrix.logins == 2
    storage = bench.path.parent / "bench-state/apprise"
    assert not any(path.stat().st_mode & 0o077 for path in storage.rglob("*"))
    async with bench.running(table(f"{matrix.url}?image=no")):
        assert any(storage.iterdir())
        bench.notifications.reload(bench.config(""))
        assert not any(storage.iterdir())


async def test_a_picture_that_arrived_does_not_stand_for_its_text(bench, matrix):
    matrix.fails_texts = True
    async with bench.running(table(matrix.url)):
        bench.tell(alert(picture=np.eye(2)))
        await until(lambda: bench.status.failures > 3)
        matrix.fails_texts = False
        await until(lambda: not bench.kept)
    assert (len(matrix.sent("m.image")), len(matrix.sent("m.text"))) == (1, 1)
