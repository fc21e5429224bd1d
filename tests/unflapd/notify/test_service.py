"""Notifications as a user meets them: through the command, and from a real daemon."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.live import until
from tests.unflapd.cluster.servers import Cluster
from tests.unflapd.notify.bench import table
from tests.unflapd.notify.targets import count_alerts, fingerprint, reworded
from unflap import InputError, coverage
from unflapd.service import check

SCORES = '[[source]]\nmodel = "score"\n'
WASHER = '[[source]]\nmodel = "score"\ntopic = "washer"\nregion = "washer"\n'
SECRET = "s3cr3tT0ken"
AM = 'kind = "alertmanager"'


def unflap(*arguments, **env):
    command = [sys.executable, "-m", "unflapd", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[[notify]]", "exactly one of url, url_file and url_env"),
        (f'[notify]\nurl = "{SECRET}"', "with two brackets"),
        (f'[[notify]]\nurl = ["{SECRET}"]', "expected text"),
        (f'[[notify]]\nurl_env = "ntfy://{SECRET}"', "name of an environment variable"),
        (f'[[notify]]\nurl_file = "ntfy://{SECRET}"', "path of a file"),
        ('[[notify]]\nurl_env = "NOT_SET"', "url_env NOT_SET of .* found 0 lines"),
        ('[[notify]]\nurl_file = "missing"', "cannot read url_file"),
        (table(f"nonesuch://{SECRET}"), r"notify 1 \(nonesuch\): Apprise does not accept"),
        (table(f"{SECRET}:9093", AM), "must look like http://host:9093"),
        (table(SECRET, 'message = "{name.__class__}"'), "unknown placeholder"),
        (table(SECRET, 'title = "{"'), "unmatched brace"),
        (table(SECRET, "states = []"), "nothing would be sent"),
        (table(SECRET, 'region = "a"'), "nearest valid one is 'regions'"),
        (table(SECRET, 'when = "a"'), "nearest valid one is 'between'"),
        (table(SECRET, 'priority = "a"'), r"'priority' in \[\[notify\]\]$"),
        (table(SECRET, 'kind = "webhook"'), "cannot be 'webhook'; it may be 'apprise', 'alertm"),
        (table(f"https://127.0.0.1/{SECRET}"), "starts with json:// or jsons://"),
        (table(SECRET, "threshold = 1"), r"it belongs in \[\[source\]\]"),
        (table(SECRET, "home_assistant = true"), "it belongs at the top of the file"),
        (table(SECRET, 'between = "10pm-6am"'), 'must look like "22:00-06:00"'),
        (table(SECRET, 'between = "6:00-06:00"'), "starts when it ends"),
        (table(SECRET, 'repeat = "1m"', 'states = ["idle"]'), "while a region is active"),
        (table(SECRET, 'repeat = "1m"', AM), "set repeat_interval there"),
        (table("http://127.0.0.1", AM, 'states = ["on"]'), "'on'; they have active, idle"),
        (table("http://127.0.0.1", AM, 'regions = ["dryer"]'), "'dryer'; there are washer"),
    ],
)
def test_a_bad_table_is_refused_without_quoting_its_url(bench, text, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        check(bench.config(WASHER + text))
    assert SECRET not in str(caught.value)


def test_the_examples_in_the_docs_are_valid(bench, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/alerts.md").read_text()
    monkeypatch.setenv("ALERTMANAGER_URL", "http://127.0.0.1:9093")
    examples = [each for each in re.findall(r"```toml\n(.*?)```", page, re.S) if "notify" in each]
    config = bench.config("".join(examples) + SCORES)
    assert len(config.notify) >= 2
    check(config)


def test_check_sends_a_test_only_when_asked_and_says_what_failed(bench, hook, mail, alertmanager):
    hook.status = 401
    from_env = '[[notify]]\nurl_env = "MAIL"\n'
    config = bench.config(table(f"{hook.url}/{SECRET}") + table(alertmanager.url, AM))
    assert SECRET not in repr(config)
    check(config)
    assert not hook.failed

    bench.path.write_text(bench.path.read_text() + from_env)
    result = unflap("check", "--notify", "--config", bench.path, MAIL=mail.url)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines()[-3:] == [
        "notify 1 (json): it answered with HTTP status 401",
        "notify 2 (alertmanager): sent",
        "notify 3 (mailto): sent",
    ]
    assert mail.taken[0]["Subject"] == "A test from unflap"
    assert alertmanager.firing()[0]["labels"] == {"alertname": "unflap_test"}


def test_a_replay_sends_nothing(bench, hook, tmp_path):
    bench.config(SCORES + table(hook.url))
    (tmp_path / "hall.csv").write_text("score\n" + "0\n" * 5 + "1\n" * 9)
    result = unflap("replay", tmp_path / "hall.csv", "--config", bench.path)
    assert "1 alert" in result.stdout, result.stderr
    assert not hook.taken


async def test_an_outage_and_a_kill_lose_nothing_and_leak_nothing(broker, daemons, peers, hook):
    hook.stop()
    login = hook.url.replace("//", f"//user:{SECRET}@")
    config = table(f"{login}/{SECRET}") + table(f"http://user:{SECRET}@127.0.0.1:{hook.port}", AM)
    daemon, peer = await daemons(broker.url, SCORES + config).start(), await peers(broker.port)
    peer.send("hall", 1, 1, 1)
    (sent,) = await peer.expect("unflap/hall/alert")
    await daemon.expect_log("cannot notify", 2)
    (child,) = psutil.Process(daemon.process.pid).children()
    assert SECRET not in "".join(child.cmdline())
    daemon.stop(signal.SIGKILL)
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)

    hook.start()
    await daemon.start()
    await until(lambda: len(hook.taken) >= 2)
    assert all(sent["id"] in json.dumps(each) for each in hook.taken)
    assert daemon.stop() == 0
    assert not daemon.logged(SECRET)
    files = [each for each in daemon.state.rglob("*") if each.is_file()]
    assert not [each for each in files if SECRET.encode() in each.read_bytes()]


async def test_a_mute_holds_notifications_back_and_a_grid_sends_its_picture(
    broker, daemons, peers, hook
):
    daemon = await daemons(broker.url, table(hook.url, 'states = ["active"]')).start()
    peer, frames = await peers(broker.port), coverage.sequence(41).frames.tolist()
    peer.send("quiet", frames[0])
    peer.publish("unflap/quiet/command", {"mute": "1h"})
    await until(lambda: any(each["muted"] for each in peer.seen["unflap/quiet/state"]))
    daemon.stop(signal.SIGKILL)
    await daemon.start()
    peer.send("quiet", *frames)
    assert (await peer.expect("unflap/quiet/alert"))[0]["muted"]
    peer.send("loud", *frames)
    (message,) = await until(lambda: hook.taken)
    assert message["title"] == "loud is active"
    assert message["attachments"][0]["mimetype"] == "image/png"


async def test_a_reload_adds_a_target_that_hears_of_an_open_episode(
    broker, daemons, peers, alertmanager
):
    daemon, peer = await daemons(broker.url, WASHER).start(), await peers(broker.port)
    peer.publish("washer", {"frames": [{"score": 1}] * 4})
    (onset,) = await peer.expect("unflap/washer/alert")
    daemon.config.write_text(WASHER + 'name = "Washer"\n' + table(alertmanager.url, AM))
    daemon.process.send_signal(signal.SIGHUP)
    (firing,) = await until(alertmanager.firing)
    assert firing["labels"]["episode"] == onset["episode"]
    assert firing["annotations"]["summary"] == "Washer is active"

    daemon.config.write_text(WASHER + table(f"{SECRET}:9093", AM))
    daemon.process.send_signal(signal.SIGHUP)
    await daemon.expect_log("not reloaded")
    peer.publish("washer", {"frames": [{"score": 0}] * 4})
    await until(lambda: not alertmanager.firing())
    assert not daemon.logged(SECRET)


def episode(peer, region):
    peer.send(region, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0)


@pytest.mark.slow
async def test_1000_alerts_come_through_ten_kills_and_targets_that_fail(
    broker, daemons, peers, hook, mail, alertmanager
):
    quick = 'summary_every = "500ms"'
    config = (
        table(hook.url + "?rto=1", quick) + table(mail.url, quick) + table(alertmanager.url, AM)
    )
    daemon, peer = await daemons(broker.url, SCORES + config).start(), await peers(broker.port)

    def alerts():
        topics = [topic for topic in list(peer.seen) if topic.endswith("/alert")]
        return {each["id"]: each for topic in topics for each in peer.seen[topic]}

    def refuse_connections():
        hook.stop()
        mail.stop()
        alertmanager.stop()

    def answer(status):
        hook.status = status
        alertmanager.process.send_signal(signal.SIGCONT if status else signal.SIGSTOP)

    def come_back():
        for server in (hook, mail, alertmanager):
            server.start()

    troubles = {
        0: refuse_connections,
        2: come_back,
        4: lambda: answer(None),
        6: lambda: answer(503),
        8: lambda: answer(200),
    }
    for number in range(10):
        troubles.get(number, lambda: None)()
        tries = len(hook.taken) + len(hook.failed)
        for room in range(50):
            episode(peer, f"room{room}")
            await asyncio.sleep(0.01)
        if number >= 2:  # so that the kill comes while messages are under way
            await until(lambda tries=tries: len(hook.taken) + len(hook.failed) > tries)
        daemon.stop(signal.SIGKILL)
        await daemon.start()

    await until(lambda: len(alerts()) == 1000, "all alerts")
    await until(lambda: count_alerts(hook.texts) >= 1000, "the webhook")
    await until(lambda: count_alerts(mail.texts) >= 1000, "the mail")
    episodes = {
        fingerprint(alertname="unflap", region=each["region"], episode=each["episode"])
        for each in alerts().values()
    }
    await until(lambda: alertmanager.heard() == episodes, "Alertmanager")
    await until(lambda: all("ended" in each["annotations"] for each in alertmanager.firing()))
    assert daemon.stop() == 0
    assert hook.failed
    assert count_alerts(hook.texts) == count_alerts(mail.texts) == 1000
    # Those that failed cannot be counted, since beyond ten they merge and are tried again.
    tried = [(each["title"], each["message"]) for each in hook.taken + hook.failed]
    assert not reworded(tried)


@pytest.mark.slow
@pytest.mark.cluster
async def test_a_workers_successor_sends_what_it_could_not(tmp_path, peers, hook):
    hook.status = 503
    with Cluster(tmp_path, SCORES + table(hook.url), "partitions = 2", size=1) as cluster:
        worker, peer = await cluster.worker().start(), await peers(cluster.servers[0].mqtt_port)
        for room in range(8):
            episode(peer, f"room{room}")
        await until(lambda: hook.failed)
        worker.stop(signal.SIGKILL)
        hook.status = 200
        await cluster.worker().start()
        await until(lambda: count_alerts(hook.texts) == 16)


@pytest.mark.slow
async def test_reminders_outlive_a_kill(broker, daemons, peers, hook):
    door = WASHER.replace("washer", "door") + 'device_class = "door"\non_after = "0s"\n'
    daemon = await daemons(broker.url, door + table(hook.url, 'repeat = "1s"')).start()
    peer = await peers(broker.port)
    peer.publish("door", "ON")
    await until(lambda: "door is open" in hook.titles)
    daemon.stop(signal.SIGKILL)
    hook.taken.clear()
    await daemon.start()
    await until(lambda: hook.titles.count("door is still open") >= 2)
