import asyncio
import base64
import contextlib
import io
import os
import re
import signal
import ssl
import time

import numpy as np
import psutil
import trustme
from PIL import Image
from structlog.testing import capture_logs

from tests.live import until
from tests.unflapd.notify.bench import alert, table
from tests.unflapd.notify.targets import Webhook, count_alerts
from unflapd.engine import Appeared, Availability
from unflapd.notify import sender
from unflapd.notify.tables import send_tests


def children():
    """The processes that run Apprise. Any child may end while it is looked at."""
    senders = []
    for process in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):  # ZombieProcess is one too
            if "unflapd.notify.child" in process.cmdline():
                senders.append(process)
    return senders


async def test_an_alert_says_what_and_why_and_carries_its_picture(bench, hook):
    done = alert("washer", "idle", reason="under 10 W for 3 min", lasted=4320)
    async with bench.running(table(hook.url)):
        bench.tell(Appeared("washer", (), "Washing machine"), done, alert(picture=np.eye(8)))
        await until(lambda: len(hook.taken) == 2 and not bench.kept)
    text, footer = hook.taken[0]["message"].splitlines()
    assert hook.titles == ["Washing machine is idle", "hall is active"]
    assert text == "Washing machine is idle: under 10 W for 3 min. It was active for 1 h 12 min."
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d \S+, id {done.id}", footer)
    (picture,) = hook.taken[1]["attachments"]
    assert Image.open(io.BytesIO(base64.b64decode(picture["base64"]))).size == (320, 320)


async def test_a_target_hears_its_regions_and_states_in_its_own_words(bench, hook):
    chosen = 'regions = ["wash*", "[a]"]', 'states = ["idle"]', "picture = false"
    words = 'title = "Done"', 'message = "{region} {{took}} {lasted}"'
    async with bench.running(table(hook.url, *chosen, *words)):
        bench.tell(alert("hall", "idle"), alert("a", "idle"), alert("washer", "active"))
        bench.tell(alert("washer", "idle", muted=True), alert("washer", "idle", lasted=60))
        bench.tell(alert("[a]", "idle", picture=np.eye(2)))
        await until(lambda: not bench.kept)
    lines = [(title, body.splitlines()[0]) for title, body in hook.texts]
    assert lines == [("Done", "washer {took} 1 min"), ("Done", "[a] {took} unknown")]
    assert not hook.taken[1]["attachments"]


async def test_a_devices_text_stays_text(bench, mail):
    region = "<b>{id} @all [a](b)"
    async with bench.running(table(mail.url + "&format=html")):
        bench.tell(alert(region, reason="x\r\nBcc: else@example.org\x1b[2J"))
        await until(lambda: mail.taken)
    (message,) = mail.taken
    html = message.get_body(["html"]).get_content()
    assert message["Subject"] == "<b>{id} @\u200ball [a]\u200b(b) is active"
    assert "&lt;b&gt;{id}" in html
    assert not re.search("<b>|\x1b|\nBcc", html)


async def test_a_storm_becomes_a_summary(bench, hook):
    async with bench.running(table(hook.url, "burst = 2", 'summary_every = "1h"')):
        for count in (1, 2):
            bench.tell(alert())
            await until(lambda count=count: len(hook.taken) == count and not bench.kept)
        for number in range(1500):
            bench.tell(alert(f"room{number % 15}", "idle" if number < 1485 else "active"))
        assert len(bench.kept) == 1 + 15
        await asyncio.sleep(0.1)
        assert len(hook.taken) == 2
        bench.notifications.reload(bench.config(table(hook.url, 'summary_every = "10ms"')))
        await until(lambda: not bench.kept)
    title, body = hook.texts[2]
    assert title == "Summary of 1,500 alerts"
    assert body.splitlines()[0] == "room0 is active (100 alerts)"
    assert body.splitlines()[-3:-1] == [
        "and 300 more alerts",
        "Also still active: room12, room13, room14",
    ]


async def test_nothing_is_sent_before_it_is_on_the_disk(bench, hook):
    async with bench.running(table(hook.url)):
        bench.tell(alert())
        await until(lambda: not bench.kept)
        bench.syncs = False
        bench.tell(alert())
        await asyncio.sleep(0.3)
        assert len(hook.taken) == 1
        bench.syncs = True
        await until(lambda: len(hook.taken) == 2)


async def test_a_message_that_may_have_arrived_is_repeated_word_for_word(bench, hook):
    hook.status = None
    async with bench.running(table(hook.url)):
        bench.tell(alert("a"))
        await until(lambda: hook.failed)
        for _ in range(50):
            bench.tell(alert("b"))
    hook.status = 200
    async with bench.running(table(hook.url)):
        await until(lambda: not bench.kept)
    assert hook.taken[0] == hook.failed[0]
    assert count_alerts(hook.texts) == 51


async def test_a_target_that_hangs_holds_up_no_other(bench, hook, started):
    stuck = started(Webhook())
    stuck.status = None
    async with bench.running(table(stuck.url + "?rto=600") + table(hook.url)):
        bench.tell(alert(), alert(), alert())
        await until(lambda: len(hook.taken) == 3 and stuck.failed)
        assert len(stuck.failed) == 1


async def test_a_sender_that_dies_or_sticks_is_replaced_and_an_idle_one_ends(
    bench, hook, monkeypatch
):
    async with bench.running(table(hook.url)):
        for count, how in enumerate([signal.SIGKILL, signal.SIGSTOP], start=1):
            bench.tell(alert())
            await until(lambda count=count: len(hook.taken) == count and not bench.kept)
            (child,) = children()
            os.kill(child.pid, how)
        monkeypatch.setattr(sender, "_PATIENCE", 0.05)
        bench.tell(alert())
        await until(lambda: not child.is_running())
        monkeypatch.setattr(sender, "_PATIENCE", 90)
        monkeypatch.setattr(sender, "_LINGER", 0)
        await until(lambda: len(hook.taken) == 3 and not children())


async def test_a_server_that_takes_no_pictures_gets_the_text(bench, hook):
    hook.answer = lambda document: 400 if document["attachments"] else 200
    async with bench.running(table(hook.url)):
        bench.tell(alert(picture=np.eye(2)))
        await until(lambda: not bench.kept)
    assert hook.titles == ["hall is active"]


async def test_one_wrong_address_neither_blocks_nor_floods_the_others(bench, mail):
    with capture_logs() as logs:
        async with bench.running(table(mail.url + ",nobody@example.org")):
            bench.tell(alert())
            await until(lambda: not bench.kept)
    assert len(mail.taken) == 1
    assert logs[-1]["event"] == "gave up on a notification"
    assert logs[-1]["reason"] == "for some of its recipients, it answered with SMTP status 550"


async def test_a_region_that_stays_offline_is_told_once_and_so_is_its_return(bench, hook):
    config = table(hook.url, "states = []", 'offline_after = "100ms"')
    config += '\n[[source]]\ntopic = "grid/{region}"\nmodel = "presence"\n'

    async with bench.running(config):
        bench.tell(Availability("blip", False), Availability("blip", True), alert())
        bench.publish("grid/quiet", "[[1, 2], [3, 4]]")  # too few frames for a state
        bench.publish("unflap/quiet/command", '{"mute": "1h"}')
        bench.tell(Availability("quiet", False), Availability("hall", False))
        await until(lambda: hook.taken and len(bench.kept) == 2)
        bench.publish("unflap/quiet/command", '{"mute": "off"}')
        await until(lambda: len(hook.taken) == 2 and len(bench.kept) == 2)
    async with bench.running(config):
        bench.tell(Availability("hall", False), Availability("hall", True))
        await until(lambda: len(hook.taken) == 3)
    assert hook.titles == ["hall is offline", "quiet is offline", "hall is back online"]


async def test_one_input_among_several_is_told_of_by_name(bench, hook):
    config = table(hook.url, "states = []", 'offline_after = "100ms"')
    config += """
        [[source]]
        topic = "leak/{sensor}"
        region = "cellar"
        model = "score"
        availability_topic = "leak/{sensor}/up"
    """

    async with bench.running(config):
        bench.publish("leak/north", "OFF")
        bench.publish("leak/south", "OFF")
        bench.publish("leak/south/up", "offline")
        await until(lambda: hook.taken)
        bench.publish("leak/south/up", "online")
        await until(lambda: len(hook.taken) == 2)
    assert hook.titles == ["cellar: leak/south is offline", "cellar: leak/south is back online"]


async def test_a_step_of_the_systems_time_does_not_make_an_outage_longer(bench, hook, monkeypatch):
    async with bench.running(table(hook.url, 'offline_after = "1h"')):
        bench.tell(Availability("hall", False))
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + 86400)
        bench.tell(alert("den"))
        await until(lambda: hook.taken)
        bench.tell(alert("attic"))
        await until(lambda: len(hook.taken) >= 2)
    assert hook.titles == ["den is active", "attic is active"]


async def test_a_backlog_follows_its_target_and_never_goes_to_another(
    bench, hook, started, tmp_path
):
    other, secret = started(Webhook()), tmp_path / "url"
    secret.write_text(hook.url + "-old\n")
    from_file = '[[notify]]\nurl_file = "url"\n'
    hook.status = 404
    async with bench.running(from_file + table(hook.url)):
        bench.tell(alert("a", "idle"))
        secret.write_text(other.url)
        hook_removed = table(other.url, 'title = "new"') + from_file
        bench.notifications.reload(bench.config(hook_removed))
        await until(lambda: other.taken and not bench.kept)
        bench.tell(alert("b"))
        await until(lambda: not bench.kept)
    assert sorted(other.titles) == ["a is idle", "b is active", "new"]


async def test_what_was_kept_for_a_removed_target_is_deleted(bench, hook):
    hook.status = 500
    async with bench.running(table(hook.url)):
        bench.tell(alert())
    assert bench.kept
    async with bench.running(""):
        await until(lambda: not bench.kept)


async def test_certificates_are_verified_unless_the_url_says_otherwise(
    bench, started, tmp_path, monkeypatch
):
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))

    def url(authority, name):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(tls)
        return started(Webhook(tls)).url.replace("json:", "jsons:")

    stranger = url(trustme.CA(), "127.0.0.1")
    urls = [url(trusted, "127.0.0.1"), f"{stranger}?verify=no", stranger, url(trusted, "other")]
    troubles = await send_tests(bench.config("".join(map(table, urls))))
    untrusted = "its certificate is not trusted, or is for another name"
    assert list(troubles.values()) == ["", "", untrusted, untrusted]


async def test_a_target_that_cannot_be_reached_is_told_why(bench, hook, mail):
    mail.stop()
    closed = f"json://127.0.0.1:{mail.port}"
    urls = [closed, mail.url, hook.url.replace("json:", "jsons:")]
    troubles = await send_tests(bench.config("".join(map(table, urls))))
    assert list(troubles.values()) == ["it refused the connection"] * 2 + [
        "the TLS handshake failed"
    ]


async def test_busy_sensors_do_not_make_a_danger_wait_and_a_flapping_one_is_limited(bench, hook):
    config = table(hook.url, "burst = 1", 'summary_every = "1h"')
    config += '[[source]]\ntopic = "k"\nregion = "kitchen"\nmodel = "score"\n'
    config += 'device_class = "smoke"\non_after = "0s"\n'
    async with bench.running(config):
        bench.tell(alert())
        await until(lambda: not bench.kept)
        bench.tell(alert(), alert())
        bench.publish("k", "ON")
        await until(lambda: len(hook.taken) == 2)
        bench.tell(alert("kitchen", "idle"), alert("kitchen"))
        await until(lambda: bench.status.waiting == 4)
        await asyncio.sleep(0.1)
    assert hook.titles == ["hall is active", "kitchen detects smoke"]


async def test_with_reminders_lasted_is_the_episodes_length_from_the_first_message(bench, hook):
    config = table(hook.url, 'repeat = "1h"', 'message = "{state} for {lasted}"')
    async with bench.running(config):
        bench.tell(alert(time=time.time() - 1800, lasted=6 * 3600))
        await until(lambda: hook.taken)
    assert re.match(r"active for 3\d min", hook.taken[0]["message"])
