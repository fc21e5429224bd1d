import time

import pytest

from tests.live import until
from tests.unflapd.notify.bench import alert, table
from tests.unflapd.notify.targets import Alertmanager, Webhook
from unflapd.engine import Availability, Forgotten, State
from unflapd.notify import alertmanager as module


def target(server, *lines):
    return table(server.url, 'kind = "alertmanager"', *lines)


def regions(server):
    return sorted(each["labels"].get("region", "") for each in server.firing())


@pytest.fixture(autouse=True)
def little_slack(monkeypatch):
    monkeypatch.setattr(module, "_SLACK", 1.0)


async def test_an_episode_is_one_alert_from_onset_to_clearing(bench, alertmanager):
    onset = alert("washer", "washing", reason="over 8 W")
    labels = {"alertname": "unflap", "region": "washer", "episode": onset.id}
    async with bench.running(target(alertmanager)):
        bench.tell(onset)
        await until(lambda: alertmanager.passed_on("firing") == [labels])
        await until(lambda: not bench.status.waiting)
        (firing,) = alertmanager.firing()
        assert firing["annotations"]["description"] == "washer is washing: over 8 W."
        bench.tell(alert("washer", "spinning", onset.id))
        await until(lambda: alertmanager.firing()[0]["annotations"]["state"] == "spinning")
        assert len(alertmanager.firing()) == 1
    async with bench.running(target(alertmanager)):
        bench.tell(alert("washer", "idle", onset.id))
        await until(lambda: alertmanager.passed_on("resolved") == [labels] and not bench.kept)


async def test_an_episode_that_ends_right_after_a_restart_is_resolved(bench, alertmanager):
    onset = alert()
    async with bench.running(target(alertmanager)):
        bench.tell(onset)
        await until(lambda: alertmanager.passed_on("firing") and not bench.status.waiting)
        bench.commit()
    async with bench.running(target(alertmanager)):
        bench.tell(alert("hall", "idle", onset.id))
        await until(lambda: alertmanager.passed_on("resolved"))


async def test_an_alertmanager_that_has_forgotten_hears_it_again(bench, alertmanager, monkeypatch):
    monkeypatch.setattr(module, "RENEWAL", 0.1)
    async with bench.running(target(alertmanager)):
        bench.tell(alert())
        await until(alertmanager.firing)
        alertmanager.stop()
        alertmanager.start()
        await until(lambda: regions(alertmanager) == ["hall"])


async def test_episodes_that_it_missed_still_reach_its_receiver(bench, alertmanager, monkeypatch):
    monkeypatch.setattr(module, "_MOST_UNHEARD", 2)
    async with bench.running(target(alertmanager)):
        for region in "abcde":
            onset = alert(region, time=time.time() - 3600)
            bench.tell(onset, alert(region, "idle", onset.id, time=time.time() - 1800))
        await until(lambda: len(alertmanager.passed_on("resolved")) == 3 and not bench.kept)
    assert {labels.get("region") for labels in alertmanager.passed_on("firing")} == {None, "a", "b"}
    summaries = [each["commonAnnotations"]["summary"] for each in alertmanager.receiver.taken]
    assert "3 more episodes ended while Alertmanager was out of reach" in summaries


async def test_a_muted_episode_fires_once_the_mute_is_over(bench, alertmanager):
    onset = alert("quiet", muted=True)
    async with bench.running(target(alertmanager)):
        bench.tell(onset, alert("loud"))
        await until(lambda: regions(alertmanager) == ["loud"])
        bench.tell(State("quiet", "active", onset.time, onset.id))
        await until(lambda: regions(alertmanager) == ["loud", "quiet"])


@pytest.mark.parametrize("ending", [Availability("hall", True), Forgotten("hall")], ids=repr)
async def test_an_offline_region_is_an_alert_of_its_own(bench, alertmanager, ending):
    async with bench.running(target(alertmanager, 'offline_after = "10ms"')):
        bench.tell(Availability("hall", False))
        (labels,) = await until(lambda: alertmanager.passed_on("firing"))
        assert (labels["alertname"], labels["region"]) == ("unflap_offline", "hall")
        bench.tell(ending)
        await until(lambda: not alertmanager.firing() and not bench.kept)


def test_the_longest_wait_is_read_from_its_config():
    assert module.longest_wait("") == 300
    top = "route:\n  group_wait: 10s\n  group_interval: 1m30s\n"
    assert module.longest_wait(top) == 90
    assert module.longest_wait(top + "  routes:\n  - group_interval: 10m\n") == 600
    assert (
        module.longest_wait("route:\n  routes:\n  - receiver: a\n    group_interval: 1s\n") == 300
    )


async def test_at_its_defaults_a_brief_episode_fires_beyond_its_waits(
    bench, started, tmp_path, monkeypatch
):
    server = started(Alertmanager(tmp_path, started(Webhook()), route={}))
    onset = alert()
    async with bench.running(target(server)):
        bench.tell(onset)
        await until(lambda: server.firing() and not bench.status.waiting)
        bench.tell(alert("hall", "idle", onset.id))
        await until(lambda: "ended" in server.firing()[0]["annotations"])
        (backlog,) = next(iter(bench.notifications.targets.values())).backlogs
        (episode,) = backlog.table_records.read("ended", module.EpisodeAlert).values()
    assert episode.held_until > onset.time + 300


@pytest.mark.slow
async def test_brief_episodes_outlast_group_wait_and_group_interval(bench, started, tmp_path):
    route = {"group_wait": "2s", "group_interval": "3s"}
    server = started(Alertmanager(tmp_path, started(Webhook()), route))
    async with bench.running(target(server)):
        for count, region in enumerate(["first", "second"], start=1):  # which joins its group
            onset = alert(region)
            bench.tell(onset)
            await until(lambda: not bench.status.waiting)
            bench.tell(alert(region, "idle", onset.id))
            await until(lambda count=count: len(server.receiver.taken) >= count)
        await until(lambda: len(server.passed_on("resolved")) >= 2 and not bench.kept)
    assert {labels["region"] for labels in server.passed_on("firing")} == {"first", "second"}


async def test_an_alert_that_is_refused_keeps_no_other_out(bench, hook):
    def names(documents):
        return {document["labels"]["region"] for document in documents}

    hook.answer = lambda documents: 400 if "odd" in names(documents) else 200
    async with bench.running(table(f"http://127.0.0.1:{hook.port}", 'kind = "alertmanager"')):
        bench.tell(*map(alert, ["a", "odd", "b", "c"]))
        await until(lambda: bench.status.error)
        assert bench.status.waiting == 1
    assert set().union(*map(names, hook.taken)) == {"a", "b", "c"}


async def test_an_episode_fires_once_the_hours_begin(bench, alertmanager, clock):
    clock.set("2027-01-10 21:00")
    async with bench.running(target(alertmanager, 'between = "22:00-06:00"')):
        bench.tell(alert())
        assert not bench.kept
        clock.set("2027-01-10 22:00")
        await until(lambda: bench.kept)
